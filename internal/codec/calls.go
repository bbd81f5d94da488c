package codec

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const (
	// Call and Result number their fields alike.
	canCommitTag = 10<<3 | delimited
	commitTag    = 11<<3 | delimited

	requestJobTag        = 1<<3 | delimited
	requestStageTag      = 2<<3 | delimited
	requestPartitionTag  = 3<<3 | varint
	requestAttemptTag    = 4<<3 | delimited
	requestHostTag       = 5<<3 | delimited
	requestManifestTag   = 6<<3 | delimited
	requestGenerationTag = 7<<3 | varint

	attemptEpochTag        = 1<<3 | varint
	attemptStageAttemptTag = 2<<3 | varint
	attemptNumberTag       = 3<<3 | varint

	// numbersBytes is about what a commit or its result takes beside its names and its manifest.
	numbersBytes = 40
)

// commitCall is all of a Call that holds a Commit, as one allocation.
type commitCall struct {
	call    gavelv1.Call
	choice  gavelv1.Call_Commit
	request gavelv1.CommitRequest
	attempt gavelv1.Attempt
}

func (c *commitCall) linked() *gavelv1.Call {
	c.choice.Commit, c.call.Request = &c.request, &c.choice
	return &c.call
}

// CopyCommit gives a call that shares nothing with a request. It gives nil for one that has no attempt, or has unknown fields.
func CopyCommit(r *gavelv1.CommitRequest) *gavelv1.Call {
	if r.GetAttempt() == nil || HasUnknown(r) || HasUnknown(r.Attempt) {
		return nil
	}
	c := &commitCall{attempt: gavelv1.Attempt{Epoch: r.Attempt.Epoch, StageAttempt: r.Attempt.StageAttempt, Number: r.Attempt.Number}}
	c.request = gavelv1.CommitRequest{
		Job: r.Job, Stage: r.Stage, Partition: r.Partition, Attempt: &c.attempt, Host: r.Host, Manifest: bytes.Clone(r.Manifest), HostGeneration: r.HostGeneration,
	}
	return c.linked()
}

// CallSize estimates a call's encoded size, closely enough to enforce a limit.
func CallSize(call *gavelv1.Call) int {
	if r := call.GetCommit(); r != nil {
		return numbersBytes + len(r.Job) + len(r.Stage) + len(r.Host) + len(r.Manifest)
	}
	return proto.Size(call)
}

// CallsSize is the sum of CallSize.
func CallsSize(calls []*gavelv1.Call) (size int) {
	for _, call := range calls {
		size += CallSize(call)
	}
	return size
}

// AppendCalls encodes valid calls as a repeated field.
func AppendCalls(to []byte, tag uint64, calls []*gavelv1.Call) (_ []byte, err error) {
	to = slices.Grow(to, CallsSize(calls))
	for _, call := range calls {
		if r := call.GetCommit(); r != nil {
			to = appendCommit(to, tag, r)
		} else if to, err = appendMessage(to, tag, call); err != nil {
			return nil, err
		}
	}
	return to, nil
}

func appendCommit(to []byte, tag uint64, r *gavelv1.CommitRequest) []byte {
	to, call := begin(to, tag)
	to, request := begin(to, commitTag)
	to = appendText(to, requestJobTag, r.Job)
	to = appendText(to, requestStageTag, r.Stage)
	to = appendNumber(to, requestPartitionTag, r.Partition)
	to = appendAttempt(to, requestAttemptTag, r.Attempt)
	to = appendText(to, requestHostTag, r.Host)
	to = appendText(to, requestManifestTag, r.Manifest)
	to = appendNumber(to, requestGenerationTag, r.HostGeneration)
	return end(end(to, request), call)
}

func appendAttempt(to []byte, tag uint64, a *gavelv1.Attempt) []byte {
	if a == nil {
		return to
	}
	to, start := begin(to, tag)
	to = appendNumber(to, attemptEpochTag, a.Epoch)
	to = appendNumber(to, attemptStageAttemptTag, a.StageAttempt)
	to = appendNumber(to, attemptNumberTag, a.Number)
	return end(to, start)
}

// CallDecoder does not check that a commit's names are UTF-8, and leaves its manifest pointing into the data.
type CallDecoder struct {
	job, stage, host string

	// These hold what Peek gives.
	commit      commitCall
	asCanCommit gavelv1.Call_CanCommit
	canCommit   gavelv1.CanCommitRequest
}

// Decode reads any call.
func (d *CallDecoder) Decode(data []byte) (*gavelv1.Call, error) {
	if tag, _, content, size := nextField(data); size == len(data) && tag == commitTag {
		if c := (&commitCall{}); d.decodeRequest(content, c) {
			return c.linked(), nil
		}
	}
	call := &gavelv1.Call{}
	return call, proto.Unmarshal(data, call)
}

// Peek reads a Commit or a CanCommit that Gavel wrote, without allocating. The call is valid until the next Peek.
// For any other call, or a field not listed above, it gives nil.
func (d *CallDecoder) Peek(data []byte) *gavelv1.Call {
	tag, _, content, size := nextField(data)
	if size != len(data) || tag != commitTag && tag != canCommitTag {
		return nil
	} else if d.commit = (commitCall{}); !d.decodeRequest(content, &d.commit) {
		return nil
	} else if tag == commitTag {
		return d.commit.linked()
	}
	from := &d.commit.request
	d.canCommit = gavelv1.CanCommitRequest{
		Job: from.Job, Stage: from.Stage, Partition: from.Partition, Attempt: from.Attempt, Host: from.Host, HostGeneration: from.HostGeneration,
	}
	d.asCanCommit.CanCommit, d.commit.call.Request = &d.canCommit, &d.asCanCommit
	return &d.commit.call
}

func (d *CallDecoder) decodeRequest(data []byte, into *commitCall) bool {
	for r := &into.request; len(data) > 0; {
		tag, number, content, size := nextField(data)
		switch tag {
		case requestJobTag:
			r.Job = reuse(&d.job, content)
		case requestStageTag:
			r.Stage = reuse(&d.stage, content)
		case requestPartitionTag:
			r.Partition = int32(number)
		case requestAttemptTag:
			if r.Attempt = &into.attempt; !decodeAttempt(content, r.Attempt) {
				return false
			}
		case requestHostTag:
			r.Host = reuse(&d.host, content)
		case requestManifestTag:
			r.Manifest = content
		case requestGenerationTag:
			r.HostGeneration = number
		default:
			return false
		}
		data = data[size:]
	}
	return true
}

func decodeAttempt(data []byte, into *gavelv1.Attempt) bool {
	for len(data) > 0 {
		tag, number, _, size := nextField(data)
		switch tag {
		case attemptEpochTag:
			into.Epoch = number
		case attemptStageAttemptTag:
			into.StageAttempt = int32(number)
		case attemptNumberTag:
			into.Number = int32(number)
		default:
			return false
		}
		data = data[size:]
	}
	return true
}

// reuse returns text as a string: the same one as last time, if it is equal.
func reuse(last *string, text []byte) string {
	if *last != string(text) {
		*last = string(text)
	}
	return *last
}

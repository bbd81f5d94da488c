package fsm

import (
	"google.golang.org/protobuf/encoding/protowire"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// Protobuf tags: a field's number in the schema, then its wire type.
const (
	varint    = uint64(protowire.VarintType)
	delimited = uint64(protowire.BytesType)

	entryCallsTag = 3<<3 | delimited

	callCanCommitTag = 10<<3 | delimited
	callCommitTag    = 11<<3 | delimited

	claimJobTag        = 1<<3 | delimited
	claimStageTag      = 2<<3 | delimited
	claimPartitionTag  = 3<<3 | varint
	claimAttemptTag    = 4<<3 | delimited
	claimHostTag       = 5<<3 | delimited
	claimManifestTag   = 6<<3 | delimited
	claimGenerationTag = 7<<3 | varint

	attemptEpochTag        = 1<<3 | varint
	attemptStageAttemptTag = 2<<3 | varint
	attemptNumberTag       = 3<<3 | varint
)

// callDecoder decodes Commit and CanCommit, which are nearly all of the log, without allocating: proto.Unmarshal
// takes longer over one than the rest of Apply. Every other call, and any field not listed above, goes to
// proto.Unmarshal. A decoded call is good until the next one, and its manifest points into the entry.
type callDecoder struct {
	call             gavelv1.Call
	asCommit         gavelv1.Call_Commit
	asCanCommit      gavelv1.Call_CanCommit
	commit           gavelv1.CommitRequest
	canCommit        gavelv1.CanCommitRequest
	attempt          gavelv1.Attempt
	job, stage, host string
}

func (d *callDecoder) decode(data []byte) (*gavelv1.Call, error) {
	tag, _, content, size := nextField(data)
	switch {
	case size == len(data) && tag == callCommitTag && d.decodeClaim(content):
		d.asCommit.Commit, d.call.Request = &d.commit, &d.asCommit
		return &d.call, nil
	case size == len(data) && tag == callCanCommitTag && d.decodeClaim(content):
		from, to := &d.commit, &d.canCommit
		to.Job, to.Stage, to.Partition, to.Attempt, to.Host = from.Job, from.Stage, from.Partition, from.Attempt, from.Host
		to.HostGeneration = from.HostGeneration
		d.asCanCommit.CanCommit, d.call.Request = to, &d.asCanCommit
		return &d.call, nil
	}
	call := &gavelv1.Call{}
	return call, unmarshalStored(data, call)
}

func (d *callDecoder) decodeClaim(data []byte) bool {
	r := &d.commit
	r.Job, r.Stage, r.Partition, r.Attempt, r.Host, r.Manifest, r.HostGeneration = "", "", 0, nil, "", nil, 0
	d.attempt.Epoch, d.attempt.StageAttempt, d.attempt.Number = 0, 0, 0
	for len(data) > 0 {
		tag, number, content, size := nextField(data)
		switch tag {
		case claimJobTag:
			r.Job = reuse(&d.job, content)
		case claimStageTag:
			r.Stage = reuse(&d.stage, content)
		case claimPartitionTag:
			r.Partition = int32(number)
		case claimAttemptTag:
			if r.Attempt = &d.attempt; !d.decodeAttempt(content) {
				return false
			}
		case claimHostTag:
			r.Host = reuse(&d.host, content)
		case claimManifestTag:
			r.Manifest = content
		case claimGenerationTag:
			r.HostGeneration = number
		default:
			return false
		}
		data = data[size:]
	}
	return true
}

func (d *callDecoder) decodeAttempt(data []byte) bool {
	for len(data) > 0 {
		tag, number, _, size := nextField(data)
		switch tag {
		case attemptEpochTag:
			d.attempt.Epoch = number
		case attemptStageAttemptTag:
			d.attempt.StageAttempt = int32(number)
		case attemptNumberTag:
			d.attempt.Number = int32(number)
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

// nextField reads a varint field's number or a delimited field's content. For anything else it gives tag 0 and size -1.
func nextField(data []byte) (tag, number uint64, content []byte, size int) {
	tag, tagSize := protowire.ConsumeVarint(data)
	if size = -1; tagSize > 0 {
		switch tag & 7 {
		case varint:
			number, size = protowire.ConsumeVarint(data[tagSize:])
		case delimited:
			content, size = protowire.ConsumeBytes(data[tagSize:])
		}
	}
	if size < 0 {
		return 0, 0, nil, -1
	}
	return tag, number, content, tagSize + size
}

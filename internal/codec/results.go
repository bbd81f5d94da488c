package codec

import (
	"bytes"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const (
	responseVerdictTag = 1<<3 | varint
	responseSlotTag    = 2<<3 | delimited

	slotPartitionTag = 1<<3 | varint
	slotCommittedTag = 2<<3 | varint
	slotAttemptTag   = 3<<3 | delimited
	slotTokenTag     = 4<<3 | varint
	slotHostTag      = 5<<3 | delimited
	slotManifestTag  = 6<<3 | delimited
)

// ResultSize estimates a result's encoded size, closely enough to enforce a limit.
func ResultSize(result *gavelv1.Result) int {
	if r := result.GetCommit(); r != nil {
		return numbersBytes + len(r.Slot.GetHost()) + len(r.Slot.GetManifest())
	}
	return proto.Size(result)
}

// AppendResults encodes results as a repeated field. In a commit's result, it drops any field that this version lacks.
func AppendResults(to []byte, tag uint64, results []*gavelv1.Result) (_ []byte, err error) {
	for _, result := range results {
		if r := result.GetCommit(); r != nil {
			to = appendVerdict(to, tag, r)
		} else if to, err = appendMessage(to, tag, result); err != nil {
			return nil, err
		}
	}
	return to, nil
}

func appendVerdict(to []byte, tag uint64, r *gavelv1.CommitResponse) []byte {
	to, result := begin(to, tag)
	to, response := begin(to, commitTag)
	if to = appendNumber(to, responseVerdictTag, r.Verdict); r.Slot != nil {
		to = appendSlot(to, responseSlotTag, r.Slot)
	}
	return end(end(to, response), result)
}

func appendSlot(to []byte, tag uint64, slot *gavelv1.Slot) []byte {
	to, start := begin(to, tag)
	if to = appendNumber(to, slotPartitionTag, slot.Partition); slot.Committed {
		to = appendNumber(to, slotCommittedTag, uint64(1))
	}
	to = appendAttempt(to, slotAttemptTag, slot.Attempt)
	to = appendNumber(to, slotTokenTag, slot.FencingToken)
	to = appendText(to, slotHostTag, slot.Host)
	to = appendText(to, slotManifestTag, slot.Manifest)
	return end(to, start)
}

// commitResult is all of a Result that holds a CommitResponse, as one allocation.
type commitResult struct {
	result   gavelv1.Result
	choice   gavelv1.Result_Commit
	response gavelv1.CommitResponse
	slot     gavelv1.Slot
	attempt  gavelv1.Attempt
}

// DecodeResult reads any result. It shares nothing with the data.
func DecodeResult(data []byte) (*gavelv1.Result, error) {
	if tag, _, content, size := nextField(data); size == len(data) && tag == commitTag {
		if c := (&commitResult{}); c.decodeResponse(content) {
			c.choice.Commit, c.result.Response = &c.response, &c.choice
			return &c.result, nil
		}
	}
	result := &gavelv1.Result{}
	return result, proto.Unmarshal(data, result)
}

func (c *commitResult) decodeResponse(data []byte) bool {
	for len(data) > 0 {
		tag, number, content, size := nextField(data)
		switch tag {
		case responseVerdictTag:
			c.response.Verdict = gavelv1.Verdict(number)
		case responseSlotTag:
			if c.response.Slot = &c.slot; !decodeSlot(content, &c.slot, &c.attempt, new(string)) {
				return false
			}
			c.slot.Manifest = bytes.Clone(c.slot.Manifest)
		default:
			return false
		}
		data = data[size:]
	}
	return true
}

// decodeSlot leaves the manifest pointing into the data.
func decodeSlot(data []byte, slot *gavelv1.Slot, attempt *gavelv1.Attempt, lastHost *string) bool {
	for len(data) > 0 {
		tag, number, content, size := nextField(data)
		switch tag {
		case slotPartitionTag:
			slot.Partition = int32(number)
		case slotCommittedTag:
			slot.Committed = number != 0
		case slotAttemptTag:
			if slot.Attempt = attempt; !decodeAttempt(content, slot.Attempt) {
				return false
			}
		case slotTokenTag:
			slot.FencingToken = number
		case slotHostTag:
			slot.Host = reuse(lastHost, content)
		case slotManifestTag:
			slot.Manifest = content
		default:
			return false
		}
		data = data[size:]
	}
	return true
}

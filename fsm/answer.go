package fsm

import (
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

// Answer is the outcome of a call. Building the reply to a commit costs more than deciding it, so the reply is left to
// [Answer.Result]. Only the leader calls that, and may do so while the State applies later entries.
type Answer struct {
	// message is the response or the error, except for a verdict.
	message proto.Message

	verdict gavelv1.Verdict
	// asked is the state that the call asked for: held for CanCommit, and committed for Commit.
	asked slotState
	slot  slot
}

func answer(response proto.Message, err *gavelv1.Error) Answer {
	if err != nil {
		return Answer{message: err}
	}
	return Answer{message: response}
}

// Result is the answer as it goes to the caller.
func (a *Answer) Result() *gavelv1.Result {
	if a.message != nil {
		return protocol.NewResult(a.message)
	}
	m := &struct { // One allocation.
		result   gavelv1.Result
		choice   gavelv1.Result_Commit
		response gavelv1.CommitResponse
		slotMessage
	}{}
	if m.response.Verdict = a.verdict; a.verdict != gavelv1.Verdict_VERDICT_CLOSED && a.verdict != gavelv1.Verdict_VERDICT_FENCED {
		m.response.Slot = a.slot.describeIn(&m.slotMessage)
	}
	if m.choice.Commit, m.result.Response = &m.response, &m.choice; a.asked == held {
		m.result.Response = &gavelv1.Result_CanCommit{CanCommit: &gavelv1.CanCommitResponse{Verdict: a.verdict, Slot: m.response.Slot}}
	}
	return &m.result
}

package replica

import (
	"context"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/codec"
	"github.com/gavel/gavel/internal/protocol"
)

// A reply takes no more answers once it is this large. Small calls can have large answers.
const replyBytes = 32 << 20

// Execute runs valid calls on the leader. Reads are not logged, but they wait for an entry that was proposed after
// they arrived. That proves that this server still led then, and has applied every earlier decision.
func (p *Proposer) Execute(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
	arrived := time.Now()
	writes := make([]*gavelv1.Call, 0, len(calls))
	results := make([]*gavelv1.Result, len(calls))
	for i, call := range calls {
		if fsm.IsRead(call) {
			continue
		} else if err := p.State.checkLevel(call); err != nil {
			results[i] = protocol.NewResult(err)
		} else {
			writes = append(writes, call)
		}
	}
	answers, err := p.submit(ctx, &fsm.Entry{Calls: writes})
	if err != nil {
		return nil, err
	}

	size := 0
	for i, call := range calls {
		var answer fsm.Answer
		switch {
		case results[i] != nil:
			if p.State.checkLevel(call) == nil { // A new leader's state may be behind until an entry is applied.
				results[i] = protocol.NewResult(protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_NOT_LEADER, "the feature level has just risen: ask again"))
			}
			continue
		case size > replyBytes:
			results[i] = protocol.NewResult(protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_OVERLOADED,
				"the batch's reply is past %d bytes: ask this call again", replyBytes))
			continue
		case fsm.IsRead(call):
			patience, cancel := context.WithDeadline(ctx, arrived.Add(fsm.Wait(call)))
			answer, err = p.State.read(ctx, patience, call)
			cancel()
			if err != nil {
				return nil, err
			}
		default:
			answer, answers = answers[0], answers[1:]
		}
		results[i] = answer.Result()
		size += codec.ResultSize(results[i])
	}
	return results, nil
}

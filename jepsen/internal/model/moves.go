package model

import (
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// moveOutput follows the table for MoveOutput in the API's docs.
func (s *state) moveOutput(r *gavelv1.MoveOutputRequest) proto.Message {
	copied, st := taskOf(r), s.stages[r.GetStage()]
	current, verdict := s.slots[copied.place], granted
	switch {
	case st.state != open && st.state != sealed:
		verdict = closed
	case !st.shape.shuffle:
		return refuse(gavelv1.ErrorReason_ERROR_REASON_STAGE_NOT_SHUFFLE)
	case s.hasWon(copied):
	case !s.job.isCurrent(copied.attempt.epoch) || copied.attempt.before(st.resetAt):
		verdict = fenced
	case !s.inRange(copied.place):
		return refuse(gavelv1.ErrorReason_ERROR_REASON_PARTITION_OUT_OF_RANGE)
	case current.committed && current.attempt != attemptOf(r.GetOriginal()):
		verdict = gavelv1.Verdict_VERDICT_OTHER_WON
	case !current.committed || s.hasFailed(copied) || s.hasLeft(hostName(r.GetHost()), r.GetHostGeneration()):
		verdict = gavelv1.Verdict_VERDICT_FAILED
		s.fail(copied, false)
	default:
		s.loseOutput(copied.place)
		s.slots.put(copied.place, slot{attempt: copied.attempt, host: r.GetHost()})
		s.win(copied.place, string(r.GetManifest()))
	}
	return &gavelv1.MoveOutputResponse{Verdict: verdict, Slot: s.showSlotWith(verdict, copied.place)}
}

package fsm

import (
	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// moveOutput makes a copy of a shuffle output the winner, with no moment at which the slot is free.
//
// The copy is an attempt of its own, and the original is recorded as failed, as if it had been discarded. So neither a
// late copy of an earlier call nor a failed fetch from the old host can touch the new winner.
func (s *State) moveOutput(entry *Entry, r *gavelv1.MoveOutputRequest) (*gavelv1.MoveOutputResponse, *gavelv1.Error) {
	j, st, unknown := s.findStage(r.GetJob(), r.GetStage())
	if unknown != nil || !st.active() {
		return &gavelv1.MoveOutputResponse{Verdict: gavelv1.Verdict_VERDICT_CLOSED}, nil
	}
	requested := slot{partition: r.GetPartition(), state: committed, attempt: attemptOf(r.GetAttempt()), host: r.GetHost(), manifest: r.GetManifest()}
	verdict, current := gavelv1.Verdict_VERDICT_GRANTED, st.slots.get(requested.partition)
	switch {
	case !st.shuffle:
		return nil, st.errNotShuffle()
	case current.state == committed && current.belongsTo(requested.attempt):
	case requested.attempt.epoch != j.epoch || requested.attempt.round().before(st.resetAt):
		return &gavelv1.MoveOutputResponse{Verdict: gavelv1.Verdict_VERDICT_FENCED}, nil
	case !st.hasPartition(requested.partition):
		return nil, st.errOutOfRange(requested.partition)
	case current.state == committed && !current.belongsTo(attemptOf(r.GetOriginal())):
		verdict = gavelv1.Verdict_VERDICT_OTHER_WON
	case current.state != committed || s.outputIsLost(st, requested, r.GetHostGeneration()):
		// An original that was discarded may have been damaged, and then so is its copy.
		s.markFailed(st, requested)
		verdict = gavelv1.Verdict_VERDICT_FAILED
	default:
		if err := s.checkQuota(entry); err != nil {
			return nil, err
		}
		original := current
		s.markFailed(st, original)
		s.unindexOutput(j, st, &original)
		current = s.grant(j, st, requested)
		s.outputsLeft(j, s.findHost(original.host))
	}
	return &gavelv1.MoveOutputResponse{Verdict: verdict, Slot: current.describe()}, nil
}

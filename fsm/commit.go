package fsm

import (
	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

// canCommit asks to hold a slot, for an attempt that will then write in place.
func (s *State) canCommit(entry *Entry, r *gavelv1.CanCommitRequest) Answer {
	return s.decide(entry, r.GetJob(), r.GetStage(), r.GetHostGeneration(),
		slot{partition: r.GetPartition(), state: held, attempt: attemptOf(r.GetAttempt()), host: r.GetHost()})
}

// commit asks to win a slot, for an attempt whose output is written.
func (s *State) commit(entry *Entry, r *gavelv1.CommitRequest) Answer {
	return s.decide(entry, r.GetJob(), r.GetStage(), r.GetHostGeneration(),
		slot{partition: r.GetPartition(), state: committed, attempt: attemptOf(r.GetAttempt()), host: r.GetHost(), manifest: r.GetManifest()})
}

// decide is the rule of CanCommit and Commit. requested is the slot as it would be if the request were granted. The
// first case that matches gives the verdict.
func (s *State) decide(entry *Entry, jobName, stageName string, hostGeneration uint64, requested slot) Answer {
	var st *stage
	j, ok := s.jobs.Get(jobName)
	if ok {
		st, ok = j.authorizedCommittersByStage.Get(stageName)
	}
	if !ok || !st.active() { // A finished job has no active stage.
		return Answer{verdict: gavelv1.Verdict_VERDICT_CLOSED, asked: requested.state}
	}

	verdict, current := gavelv1.Verdict_VERDICT_GRANTED, st.slots.get(requested.partition)
	switch {
	case current.belongsTo(requested.attempt) && current.state == held && s.outputIsLost(st, current, hostGeneration):
		s.markFailed(st, current)
		verdict = gavelv1.Verdict_VERDICT_FAILED
	case current.belongsTo(requested.attempt):
		suppliesManifest := len(current.manifest) == 0 && len(requested.manifest) > 0
		if requested.state == committed && (current.state == held || suppliesManifest) {
			current.state, current.manifest = committed, requested.manifest
			current = s.setSlot(j, st, current)
		}
	case requested.attempt.epoch != j.epoch || requested.attempt.round().before(st.resetAt):
		verdict = gavelv1.Verdict_VERDICT_FENCED
	case !st.hasPartition(requested.partition):
		return Answer{message: st.errOutOfRange(requested.partition)}
	case current.state == committed:
		verdict = gavelv1.Verdict_VERDICT_OTHER_WON
	case st.failed.has(requested.partition, requested.attempt):
		verdict = gavelv1.Verdict_VERDICT_FAILED
	case s.outputIsLost(st, requested, hostGeneration):
		s.markFailed(st, requested) // Otherwise a late copy of the call could win once the host is back.
		verdict = gavelv1.Verdict_VERDICT_FAILED
	case current.state == held:
		verdict = gavelv1.Verdict_VERDICT_HELD
	default:
		if err := s.checkQuota(entry); err != nil {
			return Answer{message: err}
		}
		current = s.grant(j, st, requested)
	}
	return Answer{verdict: verdict, asked: requested.state, slot: current}
}

// grant gives an attempt the slot that it requested, under a new fencing token.
func (s *State) grant(j *job, st *stage, requested slot) slot {
	if requested.host != s.mentioned && protocol.HostName(requested.host) != "" {
		s.mention(requested.host)
		s.mentioned = requested.host
	}
	s.fencingToken++
	requested.fencingToken = s.fencingToken
	granted := s.setSlot(j, st, requested)
	if st.shuffle && s.draining.Len() > 0 {
		s.outputArrived(j, s.findHost(requested.host))
	}
	return granted
}

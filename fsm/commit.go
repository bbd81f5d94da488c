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

// decide is the rule of CanCommit and Commit. The claim is the slot as the attempt would like it. The first case that
// matches gives the verdict.
func (s *State) decide(entry *Entry, jobName, stageName string, hostGeneration uint64, claim slot) Answer {
	var st *stage
	j, ok := s.jobs.Get(jobName)
	if ok {
		st, ok = j.authorizedCommittersByStage.Get(stageName)
	}
	if !ok || !st.active() { // A finished job has no active stage.
		return Answer{verdict: gavelv1.Verdict_VERDICT_CLOSED, asked: claim.state}
	}

	verdict, current := gavelv1.Verdict_VERDICT_GRANTED, st.slots.get(claim.partition)
	switch {
	case current.belongsTo(claim.attempt) && current.state == held && s.outputIsLost(st, current, hostGeneration):
		s.bar(st, current)
		verdict = gavelv1.Verdict_VERDICT_FAILED
	case current.belongsTo(claim.attempt):
		suppliesManifest := len(current.manifest) == 0 && len(claim.manifest) > 0
		if claim.state == committed && (current.state == held || suppliesManifest) {
			current.state, current.manifest = committed, claim.manifest
			current = s.setSlot(j, st, current)
		}
	case claim.attempt.epoch != j.epoch || claim.attempt.round().before(st.resetAt):
		verdict = gavelv1.Verdict_VERDICT_FENCED
	case !st.hasPartition(claim.partition):
		return Answer{message: st.errOutOfRange(claim.partition)}
	case current.state == committed:
		verdict = gavelv1.Verdict_VERDICT_OTHER_WON
	case st.failed.has(claim.partition, claim.attempt):
		verdict = gavelv1.Verdict_VERDICT_FAILED
	case s.outputIsLost(st, claim, hostGeneration):
		s.bar(st, claim) // Or a late copy could win once the host is back.
		verdict = gavelv1.Verdict_VERDICT_FAILED
	case current.state == held:
		verdict = gavelv1.Verdict_VERDICT_HELD
	default:
		if err := s.checkQuota(entry); err != nil {
			return Answer{message: err}
		}
		current = s.grant(j, st, claim)
	}
	return Answer{verdict: verdict, asked: claim.state, slot: current}
}

// grant gives the claim its slot, under a new fencing token.
func (s *State) grant(j *job, st *stage, claim slot) slot {
	if claim.host != s.mentioned && protocol.HostName(claim.host) != "" {
		s.mention(claim.host)
		s.mentioned = claim.host
	}
	s.fencingToken++
	claim.fencingToken = s.fencingToken
	granted := s.setSlot(j, st, claim)
	if st.shuffle && s.draining.Len() > 0 {
		s.outputArrived(j, s.findHost(claim.host))
	}
	return granted
}

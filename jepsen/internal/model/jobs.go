package model

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const (
	live     = gavelv1.LeaseState_LEASE_STATE_LIVE
	lapsed   = gavelv1.LeaseState_LEASE_STATE_LAPSED
	released = gavelv1.LeaseState_LEASE_STATE_RELEASED

	// A lease with a shorter ttl may lapse at any moment. Any other lapses only after a hang-up.
	longTTL = time.Hour
)

func (j job) exists() bool   { return j.driver != "" }
func (j job) finished() bool { return j.outcome != gavelv1.Outcome_OUTCOME_UNSPECIFIED }

// isCurrent is false while no reply has shown the epoch, since no caller can know it then.
func (j job) isCurrent(epoch uint64) bool { return epoch != 0 && epoch == j.epoch }

// mayLapse holds for any lease once its driver has sent AttendJob. Even if that was answered, a server that forwarded it
// may have hung up on another copy.
func (j job) mayLapse() bool { return j.lease == live && (j.ttl < longTTL || j.attended) }

func (s *state) acquireJob(r *gavelv1.AcquireJobRequest, c *call) proto.Message {
	j, acquired := &s.job, false
	switch {
	case j.finished() || s.retired[r.GetDriver()]:
	case j.driver == r.GetDriver():
		acquired = true
	case j.lease != live || j.isCurrent(r.GetReplaceEpoch()):
		if j.takenOver = j.exists(); j.takenOver {
			s.retired.put(j.driver, true)
		}
		acquired, j.acquiredAfter = true, c.now.from
		j.drainGrace = timeoutOr(r.GetSettings().GetDrainGrace(), defaultDrainGrace)
		j.driver, j.ttl, j.epoch, j.attended = r.GetDriver(), r.GetTtl().AsDuration(), 0, false
		s.counted, s.countsFrom = nil, nil
		s.forgetDriverInDrains()
	}
	if acquired {
		j.resumeLease()
	}
	return &gavelv1.AcquireJobResponse{Acquired: acquired, Epoch: j.epoch, RunId: j.runID, Driver: j.driver, Outcome: j.outcome}
}

func (s *state) renewJob() proto.Message {
	switch {
	case s.job.finished():
		return refuse(gavelv1.ErrorReason_ERROR_REASON_JOB_FINISHED)
	case s.job.lease == released:
		return refuse(gavelv1.ErrorReason_ERROR_REASON_JOB_RELEASED)
	}
	s.job.resumeLease()
	return &gavelv1.RenewJobResponse{}
}

func (s *state) releaseJob(c *call) proto.Message {
	s.job.endLease(released, c.now)
	s.retired.put(s.job.driver, true)
	return &gavelv1.ReleaseJobResponse{}
}

func (s *state) finishJob(r *gavelv1.FinishJobRequest) proto.Message {
	if s.stagesIn(sealed) > 0 {
		return refuse(gavelv1.ErrorReason_ERROR_REASON_STAGE_SEALED)
	}
	for name, st := range s.stages {
		if st.state == open {
			s.stop(name, st, ended)
		}
	}
	s.job.lease, s.job.grace, s.job.outcome = released, grace{}, cmp.Or(s.job.outcome, r.GetOutcome())
	s.forgetDriverInDrains()
	s.endJobExclusions()
	return &gavelv1.FinishJobResponse{Outcome: s.job.outcome}
}

func (s *state) deleteJob(r *gavelv1.DeleteJobRequest) proto.Message {
	switch {
	case !s.job.exists() || s.job.runID != r.GetRunId():
		return &gavelv1.DeleteJobResponse{}
	case s.job.lease == live:
		return refuse(gavelv1.ErrorReason_ERROR_REASON_LEASE_LIVE)
	case s.stagesIn(sealed) > 0:
		return refuse(gavelv1.ErrorReason_ERROR_REASON_STAGE_SEALED)
	}
	*s = state{job: job{floor: s.job.floor}, hosts: s.hosts, notices: s.notices, withdrawn: s.withdrawn, exclusions: s.exclusions}
	s.endJobExclusions()
	return &gavelv1.DeleteJobResponse{Deleted: true}
}

func (s *state) getJob() proto.Message {
	j := s.job
	if !j.exists() {
		return refuse(gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND)
	}
	reply := &gavelv1.GetJobResponse{
		RunId: j.runID, Epoch: j.epoch, Driver: j.driver, Lease: j.lease, Outcome: j.outcome,
		Stages: int32(len(s.stages)), OpenStages: s.stagesIn(open), SealedStages: s.stagesIn(sealed),
		Empty: s.stagesIn(open)+s.stagesIn(sealed) == 0,
	}
	for name, st := range s.stages {
		held, committed := s.count(name)
		reply.Partitions += int64(st.shape.partitions)
		reply.Held += int64(held)
		reply.Committed += int64(committed)
	}
	return reply
}

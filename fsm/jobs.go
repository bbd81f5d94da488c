package fsm

import (
	"time"

	"github.com/tidwall/btree"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// DefaultTTL is a lease's length when AcquireJob gives none.
const DefaultTTL = 10 * time.Second

type job struct {
	name         string
	runID, epoch uint64
	driver       string
	settings     *gavelv1.JobSettings

	lease gavelv1.LeaseState
	ttl   time.Duration
	// renewal counts renewals, so that the leader can name the one it saw lapse.
	renewal uint64

	// formerDrivers keeps a late copy of an old AcquireJob from bringing its driver back.
	formerDrivers      btree.Set[string]
	formerDriversBytes int64

	authorizedCommittersByStage btree.Map[string, *stage]
	// excludedHosts has every host on which this job has a bar, and perhaps hosts whose bar has ended.
	excludedHosts btree.Set[string]
	// graceDeadline is in Unix nanoseconds, and zero unless the job is in its grace.
	graceDeadline int64
	// These two are derived. drains has every drain with a drainer for this job, and perhaps drains that have ended.
	// awaitedBy has the hosts whose drain.awaited is this job.
	drains    []drainOf
	awaitedBy btree.Map[string, *host]

	outcome                             gavelv1.Outcome
	createdUnixNanos, finishedUnixNanos int64
	idleness                            idleness
	// status is replaced and never changed, so a snapshot can share it.
	status  *storedv1.JobStatus
	history history

	revision     uint64
	chargedBytes int64
}

func (j *job) finished() bool {
	return j.outcome != gavelv1.Outcome_OUTCOME_UNSPECIFIED
}

func (j *job) policy() protocol.Policy {
	return protocol.PolicyOf(j.settings)
}

func (j *job) retire(driver string) {
	if !j.formerDrivers.Contains(driver) {
		j.formerDrivers.Insert(driver)
		j.formerDriversBytes += int64(formerDriverBytes + len(driver))
	}
}

// currentJob is the fence that every call with an epoch passes first.
func (s *State) currentJob(name string, epoch uint64) (*job, *gavelv1.Error) {
	j, ok := s.jobs.Get(name)
	switch {
	case !ok:
		return nil, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_FENCED, "fenced: there is no job %q", name)
	case j.epoch != epoch:
		return nil, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_FENCED,
			"fenced: job %q is at epoch %d under driver %q, not at epoch %d", name, j.epoch, j.driver, epoch)
	}
	return j, nil
}

func (s *State) acquireJob(entry *Entry, r *gavelv1.AcquireJobRequest) (*gavelv1.AcquireJobResponse, *gavelv1.Error) {
	j, known := s.jobs.Get(r.GetJob())
	acquired := true
	switch {
	case !known:
		if err := s.checkQuota(entry); err != nil {
			return nil, err
		}
		j = &job{name: r.GetJob(), createdUnixNanos: entry.GetUnixNanos()}
		s.jobs.Set(j.name, j)
		s.startEpoch(j, r)
		j.runID = j.epoch
	case j.finished() || j.formerDrivers.Contains(r.GetDriver()):
		acquired = false
	case j.driver == r.GetDriver():
		s.renew(j)
	case j.lease != gavelv1.LeaseState_LEASE_STATE_LIVE || r.GetReplaceEpoch() == j.epoch:
		j.retire(j.driver)
		s.startEpoch(j, r)
	default:
		acquired = false
	}
	return &gavelv1.AcquireJobResponse{
		Acquired: acquired, Epoch: j.epoch, RunId: j.runID, Driver: j.driver, Outcome: j.outcome, FeatureLevel: s.Level(),
	}, nil
}

func (s *State) startEpoch(j *job, r *gavelv1.AcquireJobRequest) {
	if !j.policy().Cleanup && protocol.PolicyOf(r.GetSettings()).Cleanup {
		s.discardOutputsOnGoneHosts(j)
	}
	var former *protocol.Policy
	if j.epoch != 0 {
		former = new(j.policy())
	}
	kind, replaced := gavelv1.EventKind_EVENT_KIND_JOB_ACQUIRED, ""
	if j.lease == gavelv1.LeaseState_LEASE_STATE_LIVE {
		kind, replaced = gavelv1.EventKind_EVENT_KIND_JOB_TAKEN_OVER, j.driver
	}
	s.dropDrainers(j)
	s.epoch++
	j.epoch, j.driver, j.settings = s.epoch, r.GetDriver(), r.GetSettings()
	j.lease, j.ttl, j.renewal = gavelv1.LeaseState_LEASE_STATE_LIVE, protocol.DurationOr(r.GetTtl(), DefaultTTL), 0
	s.recordLease(j, kind, replaced)
	s.jobChanged(j)
	s.settingsChanged(j, former)
}

func (s *State) renew(j *job) {
	j.renewal++
	s.setLease(j, gavelv1.LeaseState_LEASE_STATE_LIVE, gavelv1.EventKind_EVENT_KIND_LEASE_REVIVED)
}

func (s *State) setLease(j *job, lease gavelv1.LeaseState, event gavelv1.EventKind) {
	if j.lease != lease {
		j.lease = lease
		s.recordLease(j, event, "")
		s.jobChanged(j)
	}
}

func (s *State) renewJob(r *gavelv1.RenewJobRequest) (*gavelv1.RenewJobResponse, *gavelv1.Error) {
	j, err := s.currentJob(r.GetJob(), r.GetEpoch())
	switch {
	case err != nil:
		return nil, err
	case j.finished():
		return nil, j.errFinished()
	case j.lease == gavelv1.LeaseState_LEASE_STATE_RELEASED:
		return nil, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_JOB_RELEASED, "job %q was released", j.name)
	}
	s.renew(j)
	return &gavelv1.RenewJobResponse{}, nil
}

func (s *State) releaseJob(r *gavelv1.ReleaseJobRequest) (*gavelv1.ReleaseJobResponse, *gavelv1.Error) {
	j, err := s.currentJob(r.GetJob(), r.GetEpoch())
	if err != nil {
		return nil, err
	}
	if !j.finished() {
		j.retire(j.driver)
		s.setLease(j, gavelv1.LeaseState_LEASE_STATE_RELEASED, gavelv1.EventKind_EVENT_KIND_JOB_RELEASED)
	}
	return &gavelv1.ReleaseJobResponse{}, nil
}

func (s *State) finishJob(entry *Entry, r *gavelv1.FinishJobRequest) (*gavelv1.FinishJobResponse, *gavelv1.Error) {
	j, err := s.currentJob(r.GetJob(), r.GetEpoch())
	if err != nil {
		return nil, err
	}
	if j.finished() {
		return &gavelv1.FinishJobResponse{Outcome: j.outcome}, nil
	}
	if err := j.checkNoneSealed(); err != nil {
		return nil, err
	}
	for _, st := range j.authorizedCommittersByStage.Scan {
		if st.state == gavelv1.StageState_STAGE_STATE_OPEN {
			s.stop(j, st, gavelv1.StageState_STAGE_STATE_ENDED)
		}
	}
	j.outcome, j.finishedUnixNanos = r.GetOutcome(), entry.GetUnixNanos()
	j.lease = gavelv1.LeaseState_LEASE_STATE_RELEASED
	j.formerDrivers, j.formerDriversBytes = btree.Set[string]{}, 0
	s.dropDrainers(j)
	if j.outcome == gavelv1.Outcome_OUTCOME_SUCCEEDED {
		s.recordLease(j, gavelv1.EventKind_EVENT_KIND_JOB_SUCCEEDED, "")
	} else {
		s.recordLease(j, gavelv1.EventKind_EVENT_KIND_JOB_FAILED, "")
	}
	s.jobChanged(j)
	s.liftBarsOf(j)
	return &gavelv1.FinishJobResponse{Outcome: j.outcome}, nil
}

func (s *State) deleteJob(r *gavelv1.DeleteJobRequest) (*gavelv1.DeleteJobResponse, *gavelv1.Error) {
	j, ok := s.jobs.Get(r.GetJob())
	if !ok || j.runID != r.GetRunId() {
		return &gavelv1.DeleteJobResponse{}, nil
	}
	if j.lease == gavelv1.LeaseState_LEASE_STATE_LIVE {
		return nil, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_LEASE_LIVE, "job %q is held by driver %q", j.name, j.driver)
	}
	if err := j.checkNoneSealed(); err != nil {
		return nil, err
	}
	s.forget(j)
	return &gavelv1.DeleteJobResponse{Deleted: true}, nil
}

// forget removes a job whose lease is not live.
func (s *State) forget(j *job) {
	for _, st := range j.authorizedCommittersByStage.Scan {
		s.forgetOutputs(j, st)
		s.recharge(&st.chargedBytes, 0)
	}
	s.liftBarsOf(j)
	s.setGrace(j, 0)
	s.dropDrainers(j)
	s.countBlacklistFor(j.policy(), -1)
	s.recharge(&j.chargedBytes, 0)
	s.recharge(&j.history.bytes, 0)
	s.jobs.Delete(j.name)
}

func (j *job) checkNoneSealed() *gavelv1.Error {
	for _, st := range j.authorizedCommittersByStage.Scan {
		if st.state == gavelv1.StageState_STAGE_STATE_SEALED {
			return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_STAGE_SEALED,
				"stage %q of job %q is sealed: finish publishing it, or abort it", st.name, j.name)
		}
	}
	return nil
}

func (j *job) errFinished() *gavelv1.Error {
	return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_JOB_FINISHED, "job %q has finished", j.name)
}

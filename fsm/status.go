package fsm

import (
	"cmp"
	"strings"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// editStatus returns a status that no snapshot shares.
func (j *job) editStatus() *storedv1.JobStatus {
	j.status = cmp.Or(proto.CloneOf(j.status), &storedv1.JobStatus{})
	return j.status
}

// recordLease must be called after a new epoch or a change of the lease, and before jobChanged, which counts the status
// against the quota.
func (s *State) recordLease(j *job, kind gavelv1.EventKind, replacedDriver string) {
	if s.atFirstLevel() {
		return
	}
	s.recordOfJob(j, kind, &gavelv1.Event{Driver: j.driver, Text: replacedDriver})
	if kind == gavelv1.EventKind_EVENT_KIND_JOB_ACQUIRED || kind == gavelv1.EventKind_EVENT_KIND_JOB_TAKEN_OVER {
		j.status = &storedv1.JobStatus{Output: j.status.GetOutput()}
	}
	j.editStatus().LeaseChangedUnixNanos = s.now
}

func (s *State) reportJob(r *gavelv1.ReportJobRequest) (*gavelv1.ReportJobResponse, *gavelv1.Error) {
	j, err := s.currentJob(r.GetJob(), r.GetEpoch())
	if err != nil {
		return nil, err
	} else if j.finished() || r.GetSequence() <= j.status.GetReportSequence() {
		return &gavelv1.ReportJobResponse{}, nil
	}
	status := j.editStatus()
	status.ReportSequence, status.Output = r.GetSequence(), cmp.Or(r.GetOutput(), status.GetOutput())
	for _, f := range r.GetFailures() {
		s.recordOfJob(j, gavelv1.EventKind_EVENT_KIND_ATTEMPT_FAILED, &gavelv1.Event{
			Stage: f.GetStage(), Partition: f.GetPartition(), Attempt: f.GetAttempt(), Host: f.GetHost(), Input: f.GetInput(), Text: f.GetError(),
		})
	}
	for _, note := range r.GetNotes() {
		s.recordOfJob(j, gavelv1.EventKind_EVENT_KIND_NOTE, &gavelv1.Event{Text: note})
	}
	if wait := r.GetWait(); wait != nil {
		status.WaitingFor, status.WaitingSinceUnixNanos = wait.GetText(), s.now-min(int64(wait.GetWaited().AsDuration()), s.now)
	}
	if r.GetFailure() != "" {
		status.Failure = r.GetFailure()
		s.recordOfJob(j, gavelv1.EventKind_EVENT_KIND_RUN_FAILED, &gavelv1.Event{Text: r.GetFailure()})
	}
	s.jobChanged(j)
	return &gavelv1.ReportJobResponse{}, nil
}

func (j *job) describeStatus(m *gavelv1.GetJobResponse) {
	m.Output, m.Failure, m.LeaseChangedAt = j.status.GetOutput(), j.status.GetFailure(), dateIfSet(j.status.GetLeaseChangedUnixNanos())
	if j.lease == gavelv1.LeaseState_LEASE_STATE_LIVE && j.status.GetWaitingFor() != "" {
		m.WaitingFor, m.WaitingSince = j.status.GetWaitingFor(), timestamp(j.status.GetWaitingSinceUnixNanos())
	}
}

// startOf cuts a long text to what an event or a list has room for.
func startOf(text string) string {
	if len(text) <= MaxNameBytes {
		return text
	}
	return strings.ToValidUTF8(text[:MaxNameBytes], "") + "…"
}

// nowForPeople gives a timestamp that is only for display. It is zero at the first feature level, whose snapshots have
// no such timestamps.
func (s *State) nowForPeople() int64 {
	if s.atFirstLevel() {
		return 0
	}
	return s.now
}

func (s *State) recordStop(j *job, st *stage) {
	kind := gavelv1.EventKind_EVENT_KIND_STAGE_ENDED
	switch st.state {
	case gavelv1.StageState_STAGE_STATE_PUBLISHED:
		kind = gavelv1.EventKind_EVENT_KIND_STAGE_PUBLISHED
	case gavelv1.StageState_STAGE_STATE_ABORTED:
		kind = gavelv1.EventKind_EVENT_KIND_STAGE_ABORTED
	default:
	}
	s.recordOfJob(j, kind, &gavelv1.Event{Stage: st.name, Count: int64(st.committedAtStop), Total: int64(st.partitions), Text: startOf(st.abortReason)})
}

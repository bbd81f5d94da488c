package fsm

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

const (
	defaultPageSize = 1000
	// A page of slots ends once it is this large, which keeps a reply under gRPC's usual limit of 4 MiB.
	pageBytes = 512 << 10
)

// IsRead tells whether a call changes nothing, and so is for [State.Read].
func IsRead(call *gavelv1.Call) bool {
	switch call.GetRequest().(type) {
	case *gavelv1.Call_AttendJob, *gavelv1.Call_GetJob, *gavelv1.Call_ListJobs, *gavelv1.Call_GetStage, *gavelv1.Call_GetStageMap, *gavelv1.Call_ListStages,
		*gavelv1.Call_ListHosts, *gavelv1.Call_GetHistory:
		return true
	}
	return false
}

// Wait is how long a call is willing to block while [State.Unchanged] holds.
func Wait(call *gavelv1.Call) time.Duration {
	if r := call.GetGetStage(); r.GetPageToken() == "" && r.GetWait() != nil {
		return r.GetWait().AsDuration()
	}
	if r := call.GetListHosts(); r.GetPageToken() == "" && r.GetWait() != nil {
		return r.GetWait().AsDuration()
	}
	return cmp.Or(call.GetAttendJob().GetWait(), call.GetGetJob().GetWait()).AsDuration()
}

// Unchanged tells whether a read should go on waiting: what it watches exists, and is not past the revision that it
// names. For AttendJob, that means that the caller's epoch is current.
func (s *State) Unchanged(call *gavelv1.Call) bool {
	switch request := call.GetRequest().(type) {
	case *gavelv1.Call_AttendJob:
		_, err := s.currentJob(request.AttendJob.GetJob(), request.AttendJob.GetEpoch())
		return err == nil
	case *gavelv1.Call_GetJob:
		j, err := s.findJob(request.GetJob.GetJob())
		return err == nil && j.revision <= request.GetJob.GetAfterRevision()
	case *gavelv1.Call_GetStage:
		_, st, err := s.findStage(request.GetStage.GetJob(), request.GetStage.GetStage())
		return err == nil && st.revision <= request.GetStage.GetAfterRevision()
	case *gavelv1.Call_ListHosts:
		_, err := s.optionalJob(request.ListHosts.GetJob(), 0)
		return err == nil && s.hostsUnchanged(request.ListHosts)
	}
	return false
}

// Read answers a read that has passed [Validate], at once.
func (s *State) Read(call *gavelv1.Call) Answer {
	switch request := call.GetRequest().(type) {
	case *gavelv1.Call_AttendJob:
		_, err := s.currentJob(request.AttendJob.GetJob(), request.AttendJob.GetEpoch())
		return answer(&gavelv1.AttendJobResponse{}, err)
	case *gavelv1.Call_GetJob:
		return answer(s.getJob(request.GetJob))
	case *gavelv1.Call_ListJobs:
		return answer(s.listJobs(request.ListJobs))
	case *gavelv1.Call_GetStage:
		return answer(s.getStage(request.GetStage))
	case *gavelv1.Call_GetStageMap:
		return answer(s.getStageMap(request.GetStageMap))
	case *gavelv1.Call_ListStages:
		return answer(s.listStages(request.ListStages))
	case *gavelv1.Call_ListHosts:
		return answer(s.listHosts(request.ListHosts))
	case *gavelv1.Call_GetHistory:
		return answer(s.getHistory(request.GetHistory))
	}
	return Answer{message: badRequest("the call is not a read")}
}

func (s *State) findJob(name string) (*job, *gavelv1.Error) {
	j, ok := s.jobs.Get(name)
	if !ok {
		return nil, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND, "there is no job %q", name)
	}
	return j, nil
}

func (s *State) findStage(jobName, stageName string) (*job, *stage, *gavelv1.Error) {
	j, err := s.findJob(jobName)
	if err != nil {
		return nil, nil, err
	}
	st, ok := j.authorizedCommittersByStage.Get(stageName)
	if !ok {
		return nil, nil, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_STAGE_NOT_FOUND, "job %q has no stage %q", jobName, stageName)
	}
	return j, st, nil
}

func (s *State) getJob(r *gavelv1.GetJobRequest) (*gavelv1.GetJobResponse, *gavelv1.Error) {
	j, err := s.findJob(r.GetJob())
	if err != nil {
		return nil, err
	}
	return j.describe(), nil
}

func (j *job) describe() *gavelv1.GetJobResponse {
	m := &gavelv1.GetJobResponse{
		Job: j.name, RunId: j.runID, Epoch: j.epoch, Driver: j.driver, Lease: j.lease, Ttl: durationpb.New(j.ttl),
		Outcome: j.outcome, Settings: j.settings, CreatedAt: timestamppb.New(time.Unix(0, j.createdUnixNanos)), Revision: j.revision,
	}
	if j.finished() {
		m.FinishedAt = timestamppb.New(time.Unix(0, j.finishedUnixNanos))
	}
	for _, st := range j.authorizedCommittersByStage.Scan {
		m.Stages++
		m.Partitions += int64(st.partitions)
		m.Held += int64(st.slots.count[held])
		m.Committed += int64(st.committed())
		switch st.state {
		case gavelv1.StageState_STAGE_STATE_OPEN:
			m.OpenStages++
		case gavelv1.StageState_STAGE_STATE_SEALED:
			m.SealedStages++
		}
	}
	j.describeStatus(m)
	m.Empty = m.OpenStages+m.SealedStages == 0
	return m
}

func (st *stage) committed() int32 {
	return st.slots.count[committed] + st.committedAtStop
}

func (s *State) listStages(r *gavelv1.ListStagesRequest) (*gavelv1.ListStagesResponse, *gavelv1.Error) {
	j, err := s.findJob(r.GetJob())
	if err != nil {
		return nil, err
	}
	from, err := parseNameToken(r.GetPageToken())
	if err != nil {
		return nil, err
	}
	m := &gavelv1.ListStagesResponse{}
	j.authorizedCommittersByStage.Ascend(from, func(name string, st *stage) bool {
		if len(m.Stages) == pageSize(r.GetPageSize()) {
			m.NextPageToken = nameToken(name)
			return false
		}
		m.Stages = append(m.Stages, st.summarize())
		return true
	})
	return m, nil
}

func (st *stage) summarize() *gavelv1.StageSummary {
	return &gavelv1.StageSummary{
		Stage: st.name, State: st.state, Shuffle: st.shuffle, StageAttempt: st.started.stageAttempt,
		Partitions: st.partitions, Held: st.slots.count[held], Committed: st.committed(),
		StartedAt: dateIfSet(st.openedUnixNanos), StoppedAt: dateIfSet(st.stoppedUnixNanos), AbortReason: startOf(st.abortReason),
	}
}

// slotTokenFormat is the next partition, then the revision of the first page.
const slotTokenFormat = "%d-%d"

func (s *State) getStage(r *gavelv1.GetStageRequest) (*gavelv1.GetStageResponse, *gavelv1.Error) {
	j, st, err := s.findStage(r.GetJob(), r.GetStage())
	if err != nil {
		return nil, err
	}
	m := &gavelv1.GetStageResponse{
		RunId: j.runID, State: st.state, Partitions: st.partitions, Fingerprint: st.fingerprint, Shuffle: st.shuffle,
		Epoch: st.started.epoch, StageAttempt: st.started.stageAttempt, Held: st.slots.count[held], Committed: st.committed(),
		Plan: st.plan, Result: st.result, AbortReason: st.abortReason, Revision: st.revision,
	}
	var from int32
	if token := r.GetPageToken(); token != "" {
		if _, err := fmt.Sscanf(token, slotTokenFormat, &from, &m.Revision); err != nil {
			return nil, errBadToken()
		}
	}
	var size int64
	for sl := range st.slots.changedAfter(r.GetAfterRevision(), from) {
		if sl.state == free && r.GetAfterRevision() == 0 {
			continue
		}
		if len(m.Slots) == pageSize(r.GetPageSize()) || size >= pageBytes {
			m.NextPageToken = fmt.Sprintf(slotTokenFormat, sl.partition, m.Revision)
			break
		}
		m.Slots = append(m.Slots, sl.describe())
		size += sl.size()
	}
	return m, nil
}

func pageSize(asked int32) int {
	return int(min(cmp.Or(asked, defaultPageSize), maxPageSize))
}

func nameToken(name string) string {
	return base64.RawURLEncoding.EncodeToString([]byte(name))
}

func parseNameToken(token string) (string, *gavelv1.Error) {
	name, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil {
		return "", errBadToken()
	}
	return string(name), nil
}

func errBadToken() *gavelv1.Error {
	return badRequest("pageToken is not one that this call gave out")
}

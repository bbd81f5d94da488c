package model

import (
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const (
	unknown   = gavelv1.StageState_STAGE_STATE_UNSPECIFIED
	open      = gavelv1.StageState_STAGE_STATE_OPEN
	sealed    = gavelv1.StageState_STAGE_STATE_SEALED
	published = gavelv1.StageState_STAGE_STATE_PUBLISHED
	ended     = gavelv1.StageState_STAGE_STATE_ENDED
	aborted   = gavelv1.StageState_STAGE_STATE_ABORTED
)

func (s *state) startStage(r *gavelv1.StartStageRequest) proto.Message {
	name, st := r.GetStage(), s.stages[r.GetStage()]
	now, asked := start{r.GetEpoch(), r.GetStageAttempt()}, shape{r.GetPartitions(), r.GetFingerprint(), r.GetShuffle()}
	switch {
	case st.state == unknown && s.job.finished():
		return refuse(gavelv1.ErrorReason_ERROR_REASON_JOB_FINISHED)
	case st.state == unknown:
		st = stage{state: open, shape: asked}
	case st.state != open:
		return &gavelv1.StartStageResponse{State: st.state}
	case r.GetReset_() && st.started.before(now):
		if held, _ := s.count(name); held > 0 {
			return refuse(gavelv1.ErrorReason_ERROR_REASON_SLOT_HELD)
		}
		st.shape, st.resetAt = asked, now
		s.empty(name)
	case st.shape != asked:
		return refuse(gavelv1.ErrorReason_ERROR_REASON_SHAPE_CHANGED)
	}
	if st.started.before(now) {
		st.started = now
	}
	s.stages.put(name, st)
	return &gavelv1.StartStageResponse{State: open}
}

func (s *state) sealStage(r *gavelv1.SealStageRequest) proto.Message {
	st := s.stages[r.GetStage()]
	switch {
	case st.state != open && st.state != sealed:
		return refuse(gavelv1.ErrorReason_ERROR_REASON_STAGE_NOT_OPEN)
	case st.shape.shuffle:
		return refuse(gavelv1.ErrorReason_ERROR_REASON_STAGE_IS_SHUFFLE)
	case !s.complete(r.GetStage()):
		return refuse(gavelv1.ErrorReason_ERROR_REASON_STAGE_INCOMPLETE)
	case st.state == open:
		st.state, st.plan = sealed, string(r.GetPlan())
		s.stages.put(r.GetStage(), st)
	}
	return &gavelv1.SealStageResponse{Plan: []byte(st.plan)}
}

func (s *state) endStage(r *gavelv1.EndStageRequest) proto.Message {
	name, st := r.GetStage(), s.stages[r.GetStage()]
	st.result = string(r.GetResult())
	switch {
	case st.state == unknown && s.job.finished():
		return refuse(gavelv1.ErrorReason_ERROR_REASON_JOB_FINISHED)
	case st.state == sealed:
		s.stop(name, st, published)
	case st.state == open || st.state == unknown:
		s.stop(name, st, ended)
	}
	return &gavelv1.EndStageResponse{State: s.stages[name].state}
}

func (s *state) abortStage(r *gavelv1.AbortStageRequest) proto.Message {
	name, st := r.GetStage(), s.stages[r.GetStage()]
	st.abortReason = r.GetReason()
	switch {
	case st.state == unknown && s.job.finished():
		return refuse(gavelv1.ErrorReason_ERROR_REASON_JOB_FINISHED)
	case st.state == open || st.state == sealed || st.state == unknown:
		s.stop(name, st, aborted)
	}
	return &gavelv1.AbortStageResponse{State: s.stages[name].state}
}

func (s *state) getStage(r *gavelv1.GetStageRequest) proto.Message {
	name, st := r.GetStage(), s.stages[r.GetStage()]
	switch {
	case !s.job.exists():
		return refuse(gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND)
	case st.state == unknown:
		return refuse(gavelv1.ErrorReason_ERROR_REASON_STAGE_NOT_FOUND)
	}
	reply := &gavelv1.GetStageResponse{
		State: st.state, Partitions: st.shape.partitions, Fingerprint: st.shape.fingerprint, Shuffle: st.shape.shuffle,
		Epoch: st.started.epoch, StageAttempt: st.started.stageAttempt, RunId: s.job.runID,
		Plan: []byte(st.plan), Result: []byte(st.result), AbortReason: st.abortReason,
	}
	reply.Held, reply.Committed = s.count(name)
	for partition := range st.shape.partitions {
		if slot := s.showSlot(place{name, partition}); slot.GetAttempt() != nil {
			reply.Slots = append(reply.Slots, slot)
		}
	}
	return reply
}

func (s *state) stop(name string, st stage, as gavelv1.StageState) {
	_, st.committedAtStop = s.count(name)
	st.state, st.plan = as, ""
	s.stages.put(name, st)
	s.empty(name)
}

func (s *state) empty(stage string) {
	s.slots.dropIf(func(at place, _ slot) bool { return at.stage == stage })
}

func (s *state) count(stage string) (held, committed int32) {
	for at, slot := range s.slots {
		if at.stage == stage && slot.committed {
			committed++
		} else if at.stage == stage {
			held++
		}
	}
	return held, committed + s.stages[stage].committedAtStop
}

func (s *state) complete(stage string) bool {
	_, committed := s.count(stage)
	return committed == s.stages[stage].shape.partitions
}

func (s *state) stagesIn(state gavelv1.StageState) (n int32) {
	for _, st := range s.stages {
		if st.state == state {
			n++
		}
	}
	return n
}

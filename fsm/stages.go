package fsm

import (
	"fmt"
	"strings"

	"github.com/tidwall/btree"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

type shape struct {
	partitions  int32
	fingerprint string
	shuffle     bool
}

type stage struct {
	name  string
	state gavelv1.StageState
	shape
	// started is the latest round that started the stage. Attempts from before resetAt are fenced.
	started, resetAt round

	slots  slotTable
	failed failures
	// partitionsByHost is derived from a shuffle stage's slots. See shuffle.
	partitionsByHost btree.Map[string, *btree.Set[int32]]
	fetchFailures    fetchFailures

	plan, result    []byte
	abortReason     string
	committedAtStop int32
	// These two are for people, and zero at the first feature level.
	openedUnixNanos, stoppedUnixNanos int64

	revision     uint64
	chargedBytes int64
}

func (st *stage) active() bool {
	return st.state == gavelv1.StageState_STAGE_STATE_OPEN || st.state == gavelv1.StageState_STAGE_STATE_SEALED
}

func (st *stage) hasPartition(partition int32) bool {
	return partition >= 0 && partition < st.partitions
}

// driverCall is a request that a job's driver makes about one stage.
type driverCall interface {
	GetJob() string
	GetEpoch() uint64
	GetStage() string
}

// currentStage checks the call's epoch and finds the stage, which is nil if unknown.
func (s *State) currentStage(r driverCall) (*job, *stage, *gavelv1.Error) {
	j, err := s.currentJob(r.GetJob(), r.GetEpoch())
	if err != nil {
		return nil, nil, err
	}
	st, _ := j.authorizedCommittersByStage.Get(r.GetStage())
	return j, st, nil
}

// stageOrNew is currentStage for the calls that add the stage, as open, if it is unknown.
func (s *State) stageOrNew(entry *Entry, r driverCall) (j *job, st *stage, added bool, err *gavelv1.Error) {
	j, st, err = s.currentStage(r)
	if err != nil || st != nil {
		return j, st, false, err
	}
	if j.finished() {
		return nil, nil, false, j.errFinished()
	}
	if err := s.checkQuota(entry); err != nil {
		return nil, nil, false, err
	}
	st = &stage{name: r.GetStage(), state: gavelv1.StageState_STAGE_STATE_OPEN, openedUnixNanos: s.nowForPeople()}
	j.authorizedCommittersByStage.Set(st.name, st)
	return j, st, true, nil
}

func (s *State) startStage(entry *Entry, r *gavelv1.StartStageRequest) (*gavelv1.StartStageResponse, *gavelv1.Error) {
	j, st, added, err := s.stageOrNew(entry, r)
	if err != nil {
		return nil, err
	}
	wanted := shape{partitions: r.GetPartitions(), fingerprint: r.GetFingerprint(), shuffle: r.GetShuffle()}
	this := round{epoch: r.GetEpoch(), stageAttempt: r.GetStageAttempt()}
	kind, commits := gavelv1.EventKind_EVENT_KIND_STAGE_RESUMED, st.committed()
	switch {
	case added:
		st.shape, kind = wanted, gavelv1.EventKind_EVENT_KIND_STAGE_STARTED
	case st.state != gavelv1.StageState_STAGE_STATE_OPEN:
		return &gavelv1.StartStageResponse{State: st.state}, nil
	case r.GetReset_() && st.started.before(this):
		if holders := st.slots.count[held]; holders > 0 {
			return nil, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_SLOT_HELD,
				"stage %q cannot be reset while %d of its slots are held: report their holders failed first", st.name, holders)
		}
		kind = gavelv1.EventKind_EVENT_KIND_STAGE_RESET
		s.forgetOutputs(j, st)
		st.shape, st.resetAt, st.slots = wanted, this, st.slots.emptied(s.revision+1)
	case st.shape != wanted:
		return nil, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_SHAPE_CHANGED,
			"stage %q was started with %s", st.name, st.difference(wanted))
	}
	if st.started.before(this) {
		st.started = this
		s.recordOfJob(j, kind, &gavelv1.Event{Stage: st.name, Count: int64(commits), Total: int64(st.partitions)})
		s.stageChanged(j, st)
	}
	return &gavelv1.StartStageResponse{State: st.state}, nil
}

func (s shape) difference(other shape) string {
	var parts []string
	if s.partitions != other.partitions {
		parts = append(parts, fmt.Sprintf("%d partitions, not %d", s.partitions, other.partitions))
	}
	if s.fingerprint != other.fingerprint {
		parts = append(parts, fmt.Sprintf("fingerprint %.200q, not %.200q", s.fingerprint, other.fingerprint))
	}
	if s.shuffle != other.shuffle {
		parts = append(parts, fmt.Sprintf("shuffle %t, not %t", s.shuffle, other.shuffle))
	}
	return strings.Join(parts, "; ")
}

func (s *State) taskCompleted(r *gavelv1.TaskCompletedRequest) (*gavelv1.TaskCompletedResponse, *gavelv1.Error) {
	j, st, err := s.currentStage(r)
	switch {
	case err != nil:
		return nil, err
	case st == nil || st.state != gavelv1.StageState_STAGE_STATE_OPEN:
		return &gavelv1.TaskCompletedResponse{}, nil
	case !st.hasPartition(r.GetPartition()):
		return nil, st.errOutOfRange(r.GetPartition())
	}
	current, reported := st.slots.get(r.GetPartition()), attemptOf(r.GetAttempt())
	switch {
	case r.GetReason() == gavelv1.Reason_REASON_COMMIT_DENIED:
	case current.state == committed && current.belongsTo(reported):
	case r.GetReason() != gavelv1.Reason_REASON_SUCCESS || current.belongsTo(reported) && s.outputIsLost(st, current, 0):
		current = s.fail(j, st, current, reported)
	case current.belongsTo(reported):
		current.state = committed
		s.setSlot(j, st, current)
	}
	return &gavelv1.TaskCompletedResponse{Slot: current.describe()}, nil
}

func (s *State) discardOutput(r *gavelv1.DiscardOutputRequest) (*gavelv1.DiscardOutputResponse, *gavelv1.Error) {
	j, st, err := s.currentStage(r)
	switch {
	case err != nil:
		return nil, err
	case st == nil || st.state != gavelv1.StageState_STAGE_STATE_OPEN:
		return nil, errNotOpen(r.GetStage(), st)
	case !st.hasPartition(r.GetPartition()):
		return nil, st.errOutOfRange(r.GetPartition())
	}
	current, reported := st.slots.get(r.GetPartition()), attemptOf(r.GetAttempt())
	if current.state == committed && current.belongsTo(reported) {
		s.recordOfJob(j, gavelv1.EventKind_EVENT_KIND_OUTPUT_DISCARDED, &gavelv1.Event{Stage: st.name, Partition: current.partition, Attempt: reported.describe()})
		current = s.fail(j, st, current, reported)
	}
	return &gavelv1.DiscardOutputResponse{Slot: current.describe()}, nil
}

// fail records an attempt as failed, frees the slot if that attempt has it, and returns the slot.
func (s *State) fail(j *job, st *stage, current slot, a attempt) slot {
	if !current.belongsTo(a) {
		s.markFailed(st, slot{partition: current.partition, attempt: a})
		return current
	}
	s.evict(j, st, current)
	if st.shuffle {
		s.outputsLeft(j, s.findHost(current.host))
	}
	return st.slots.get(current.partition)
}

// evict frees a slot, and records the attempt that had it as failed.
func (s *State) evict(j *job, st *stage, sl slot) {
	s.markFailed(st, sl)
	s.unindexOutput(j, st, &sl)
	s.setSlot(j, st, slot{partition: sl.partition})
}

// markFailed keeps an attempt from ever winning. In a shuffle stage it also records the attempt's host, and whether
// that host had given notice, which decides whether a later fetch failure is excused.
func (s *State) markFailed(st *stage, sl slot) {
	f := failure{partition: sl.partition, attempt: sl.attempt}
	if h := s.findHost(sl.host); st.shuffle && h != nil {
		f.host, f.planned = h.name, h.gaveNotice()
	}
	st.failed.add(f)
	s.recharge(&st.chargedBytes, st.size())
}

func (s *State) sealStage(r *gavelv1.SealStageRequest) (*gavelv1.SealStageResponse, *gavelv1.Error) {
	j, st, err := s.currentStage(r)
	switch {
	case err != nil:
		return nil, err
	case st == nil || !st.active():
		return nil, errNotOpen(r.GetStage(), st)
	case st.shuffle:
		return nil, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_STAGE_IS_SHUFFLE, "stage %q is a shuffle: end it instead", st.name)
	case st.slots.count[committed] != st.partitions:
		return nil, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_STAGE_INCOMPLETE,
			"only %d of the %d partitions of stage %q are committed", st.slots.count[committed], st.partitions, st.name)
	case st.state == gavelv1.StageState_STAGE_STATE_OPEN:
		st.state, st.plan = gavelv1.StageState_STAGE_STATE_SEALED, r.GetPlan()
		s.recordOfJob(j, gavelv1.EventKind_EVENT_KIND_STAGE_SEALED, &gavelv1.Event{Stage: st.name})
		s.stageChanged(j, st)
	}
	return &gavelv1.SealStageResponse{Plan: st.plan}, nil
}

func (s *State) endStage(entry *Entry, r *gavelv1.EndStageRequest) (*gavelv1.EndStageResponse, *gavelv1.Error) {
	j, st, _, err := s.stageOrNew(entry, r)
	if err != nil {
		return nil, err
	}
	if st.active() {
		final := gavelv1.StageState_STAGE_STATE_ENDED
		if st.state == gavelv1.StageState_STAGE_STATE_SEALED {
			final = gavelv1.StageState_STAGE_STATE_PUBLISHED
		}
		st.result = r.GetResult()
		s.stop(j, st, final)
	}
	return &gavelv1.EndStageResponse{State: st.state}, nil
}

func (s *State) abortStage(entry *Entry, r *gavelv1.AbortStageRequest) (*gavelv1.AbortStageResponse, *gavelv1.Error) {
	j, st, _, err := s.stageOrNew(entry, r)
	if err != nil {
		return nil, err
	}
	if st.active() {
		st.abortReason = r.GetReason()
		s.stop(j, st, gavelv1.StageState_STAGE_STATE_ABORTED)
	}
	return &gavelv1.AbortStageResponse{State: st.state}, nil
}

func (s *State) stop(j *job, st *stage, final gavelv1.StageState) {
	s.forgetOutputs(j, st)
	st.state, st.committedAtStop, st.stoppedUnixNanos = final, st.slots.count[committed], s.nowForPeople()
	s.recordStop(j, st)
	st.slots, st.failed, st.fetchFailures, st.plan = slotTable{}, failures{}, fetchFailures{}, nil
	s.stageChanged(j, st)
}

func (st *stage) errOutOfRange(partition int32) *gavelv1.Error {
	return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_PARTITION_OUT_OF_RANGE,
		"partition %d is out of range: stage %q has %d partitions, numbered from 0", partition, st.name, st.partitions)
}

func (st *stage) errNotShuffle() *gavelv1.Error {
	return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_STAGE_NOT_SHUFFLE, "stage %q is not a shuffle", st.name)
}

func errNotOpen(name string, st *stage) *gavelv1.Error {
	if st == nil {
		return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_STAGE_NOT_OPEN, "stage %q was never started", name)
	}
	return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_STAGE_NOT_OPEN, "stage %q is not open: it is %s", name, st.state)
}

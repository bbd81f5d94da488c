package model

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const (
	granted = gavelv1.Verdict_VERDICT_GRANTED
	closed  = gavelv1.Verdict_VERDICT_CLOSED
	fenced  = gavelv1.Verdict_VERDICT_FENCED
	// outOfRange stands for the one row of the table that is an error.
	outOfRange = gavelv1.Verdict_VERDICT_UNSPECIFIED
)

// aboutTask is a request that names an attempt.
type aboutTask interface {
	GetStage() string
	GetPartition() int32
	GetAttempt() *gavelv1.Attempt
}

func taskOf(r aboutTask) task {
	return task{place{r.GetStage(), r.GetPartition()}, attemptOf(r.GetAttempt())}
}

// verdict is the design's table for CanCommit and Commit. hostLeft is for shuffles only.
func (s *state) verdict(t task, hostLeft bool) gavelv1.Verdict {
	st := s.stages[t.stage]
	slot, taken := s.slots[t.place]
	failed := s.hasFailed(t) || hostLeft
	switch {
	case st.state != open && st.state != sealed: // An unknown or finished job has no such stage.
		return closed
	case taken && slot.attempt == t.attempt && !slot.committed && failed:
		// Beyond the docs: a holder whose host has left would win with an output that is gone.
		return gavelv1.Verdict_VERDICT_FAILED
	case taken && slot.attempt == t.attempt:
		return granted
	case !s.job.isCurrent(t.attempt.epoch) || t.attempt.before(st.resetAt):
		return fenced
	case !s.inRange(t.place):
		return outOfRange
	case slot.committed:
		return gavelv1.Verdict_VERDICT_OTHER_WON
	case failed:
		return gavelv1.Verdict_VERDICT_FAILED
	case taken:
		return gavelv1.Verdict_VERDICT_HELD
	default:
		return granted
	}
}

// ask is CanCommit, and the first half of Commit.
func (s *state) ask(t task, host string, hostGeneration uint64) gavelv1.Verdict {
	verdict := s.verdict(t, s.stages[t.stage].shape.shuffle && s.hasLeft(hostName(host), hostGeneration))
	if _, taken := s.slots[t.place]; verdict == granted && !taken {
		s.slots.put(t.place, slot{attempt: t.attempt, host: host})
	} else if verdict == gavelv1.Verdict_VERDICT_FAILED {
		s.fail(t, false) // Beyond the docs: the verdict stays, even if the host returns.
	}
	return verdict
}

func (s *state) canCommit(r *gavelv1.CanCommitRequest) proto.Message {
	t := taskOf(r)
	verdict := s.ask(t, r.GetHost(), r.GetHostGeneration())
	if verdict == outOfRange {
		return refuse(gavelv1.ErrorReason_ERROR_REASON_PARTITION_OUT_OF_RANGE)
	}
	return &gavelv1.CanCommitResponse{Verdict: verdict, Slot: s.showSlotWith(verdict, t.place)}
}

func (s *state) commit(r *gavelv1.CommitRequest) proto.Message {
	t := taskOf(r)
	verdict := s.ask(t, r.GetHost(), r.GetHostGeneration())
	switch verdict {
	case outOfRange:
		return refuse(gavelv1.ErrorReason_ERROR_REASON_PARTITION_OUT_OF_RANGE)
	case granted:
		s.win(t.place, string(r.GetManifest()))
	}
	return &gavelv1.CommitResponse{Verdict: verdict, Slot: s.showSlotWith(verdict, t.place)}
}

func (s *state) taskCompleted(r *gavelv1.TaskCompletedRequest) proto.Message {
	t := taskOf(r)
	slot, taken := s.slots[t.place]
	its := taken && slot.attempt == t.attempt
	switch reason := r.GetReason(); {
	case s.stages[t.stage].state != open:
		return &gavelv1.TaskCompletedResponse{}
	case !s.inRange(t.place):
		return refuse(gavelv1.ErrorReason_ERROR_REASON_PARTITION_OUT_OF_RANGE)
	case reason == gavelv1.Reason_REASON_SUCCESS && its && s.hasFailed(t):
		s.slots.drop(t.place) // Beyond the docs: the holder's output went with its host.
	case reason == gavelv1.Reason_REASON_SUCCESS && its:
		s.win(t.place, "")
	case reason == gavelv1.Reason_REASON_SUCCESS, reason == gavelv1.Reason_REASON_COMMIT_DENIED, its && slot.committed:
	default:
		if s.fail(t, false); its {
			s.slots.drop(t.place)
		}
	}
	return &gavelv1.TaskCompletedResponse{Slot: s.showSlot(t.place)}
}

func (s *state) discardOutput(r *gavelv1.DiscardOutputRequest) proto.Message {
	t := taskOf(r)
	switch {
	case s.stages[t.stage].state != open:
		return refuse(gavelv1.ErrorReason_ERROR_REASON_STAGE_NOT_OPEN)
	case !s.inRange(t.place):
		return refuse(gavelv1.ErrorReason_ERROR_REASON_PARTITION_OUT_OF_RANGE)
	case s.hasWon(t):
		s.loseOutput(t.place)
	}
	return &gavelv1.DiscardOutputResponse{Slot: s.showSlot(t.place)}
}

func (s *state) inRange(at place) bool {
	return at.partition >= 0 && at.partition < s.stages[at.stage].shape.partitions
}

func (s *state) hasWon(t task) bool {
	return s.slots[t.place].committed && s.slots[t.place].attempt == t.attempt
}

func (s *state) hasFailed(t task) bool {
	_, failed := s.failed[t]
	return failed
}

// fail keeps the first cause.
func (s *state) fail(t task, planned bool) {
	if !s.hasFailed(t) {
		s.failed.put(t, failure{planned})
	}
}

// win makes the holder the winner.
func (s *state) win(at place, manifest string) {
	slot, before := s.slots[at], s.slots[at]
	slot.committed, slot.manifest = true, cmp.Or(slot.manifest, manifest)
	// Beyond the docs: a winner's late manifest clears the count of fetch failures again.
	if s.slots.put(at, slot); slot != before && s.complete(at.stage) {
		s.clearFetchFailures(at.stage)
	}
}

// loseOutput frees a winner's slot. An attempt that only holds a slot keeps it, since only the driver frees a held slot.
func (s *state) loseOutput(at place) {
	slot := s.slots[at]
	if s.fail(task{at, slot.attempt}, s.hostState(hostName(slot.host)) != active); slot.committed {
		s.slots.drop(at)
	}
}

func (s *state) showSlotWith(verdict gavelv1.Verdict, at place) *gavelv1.Slot {
	if verdict == closed || verdict == fenced {
		return nil
	}
	return s.showSlot(at)
}

func (s *state) showSlot(at place) *gavelv1.Slot {
	slot, taken := s.slots[at]
	if !taken {
		return &gavelv1.Slot{Partition: at.partition}
	}
	return &gavelv1.Slot{
		Partition: at.partition, Committed: slot.committed, FencingToken: slot.token, Host: slot.host, Manifest: []byte(slot.manifest),
		Attempt: &gavelv1.Attempt{Epoch: slot.attempt.epoch, StageAttempt: slot.attempt.stageAttempt, Number: slot.attempt.number},
	}
}

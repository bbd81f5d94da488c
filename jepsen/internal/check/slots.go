package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/jepsen/internal/history"
)

// sighting is a slot as one reply showed it.
type sighting struct {
	*gavelv1.Slot
	op    *history.Op
	stage string
}

func (s sighting) place() string {
	return fmt.Sprintf("%s, partition %d of stage %s", s.op.Key, s.GetPartition(), s.stage)
}

// sameGrant ignores what a holder adds when it commits.
func (s sighting) sameGrant(other sighting) bool {
	return s.GetFencingToken() == other.GetFencingToken() && proto.Equal(s.GetAttempt(), other.GetAttempt())
}

// sightings has a list for each partition of each stage.
func sightings(key keyOps) (lists [][]sighting) {
	type place struct {
		stage     string
		partition int32
	}
	byPlace := map[place][]sighting{}
	for i := range key.ops {
		op := &key.ops[i]
		request, _ := protocol.Unwrap(op.Call).(interface{ GetStage() string })
		if op.Result == nil || request == nil {
			continue
		}
		for _, slot := range append(freeSlots(op.Result.GetGetStage()), history.Slots(protocol.Unwrap(op.Result))...) {
			at := place{request.GetStage(), slot.GetPartition()}
			byPlace[at] = append(byPlace[at], sighting{slot, op, at.stage})
		}
	}
	for _, at := range slices.SortedFunc(maps.Keys(byPlace), func(a, b place) int {
		return cmp.Or(cmp.Compare(a.stage, b.stage), cmp.Compare(a.partition, b.partition))
	}) {
		lists = append(lists, byPlace[at])
	}
	return lists
}

// freeSlots gives the slots that a read shows by leaving them out.
func freeSlots(stage *gavelv1.GetStageResponse) (free []*gavelv1.Slot) {
	if stage.GetState() != gavelv1.StageState_STAGE_STATE_OPEN && stage.GetState() != gavelv1.StageState_STAGE_STATE_SEALED {
		return nil
	}
	for partition := range stage.GetPartitions() {
		if !slices.ContainsFunc(stage.GetSlots(), func(s *gavelv1.Slot) bool { return s.GetPartition() == partition }) {
			free = append(free, &gavelv1.Slot{Partition: partition})
		}
	}
	return free
}

// freedBetween tells whether some call can have freed a slot after one sighting of it and before another.
func freedBetween(key keyOps, first, second sighting) bool {
	for i := range key.ops {
		op := &key.ops[i]
		inTime := mayApplyBetween(op, first.op, second.op) || setsDeadline(op) && op.Start <= second.op.End
		if inTime && frees(key, op, first) {
			return true
		}
	}
	return false
}

// setsDeadline tells whether an op can have given a notice that decommissions its host at some later time.
func setsDeadline(op *history.Op) bool {
	r := op.Call.GetDecommissionHost()
	return r != nil && mayApply(op) && (r.GetTimeout() == nil || r.GetTimeout().AsDuration() > 0)
}

// frees lists every call that the design lets take a slot from an attempt, which may have committed since it was seen.
func frees(key keyOps, op *history.Op, s sighting) bool {
	names := func(stage string, partition int32, attempt *gavelv1.Attempt) bool {
		return stage == s.stage && partition == s.GetPartition() && proto.Equal(attempt, s.GetAttempt())
	}
	switch r := protocol.Unwrap(op.Call).(type) {
	case *gavelv1.TaskCompletedRequest:
		// Success frees a shuffle's holder if its output went with its host.
		harmless := r.GetReason() == gavelv1.Reason_REASON_COMMIT_DENIED || r.GetReason() == gavelv1.Reason_REASON_SUCCESS && !isShuffle(key, s.stage)
		return !harmless && !s.GetCommitted() && names(r.GetStage(), r.GetPartition(), r.GetAttempt())
	case *gavelv1.DiscardOutputRequest:
		return names(r.GetStage(), r.GetPartition(), r.GetAttempt())
	case *gavelv1.MoveOutputRequest:
		return (op.Result == nil || grantIn(op) != nil) && names(r.GetStage(), r.GetPartition(), r.GetOriginal())
	case *gavelv1.StartStageRequest:
		return r.GetReset_() && r.GetStage() == s.stage
	case *gavelv1.DecommissionHostRequest:
		return r.GetTimeout().AsDuration() >= 0 && protocol.HostName(r.GetHost()) == protocol.HostName(s.GetHost()) && isShuffle(key, s.stage)
	case *gavelv1.ReportFetchFailureRequest:
		return isShuffle(key, s.stage)
	default:
		return deletes(op)
	}
}

func deletes(op *history.Op) bool {
	return op.Call.GetDeleteJob() != nil && (op.Result == nil || op.Result.GetDeleteJob().GetDeleted())
}

func isShuffle(key keyOps, stage string) bool {
	return slices.ContainsFunc(key.ops, func(op history.Op) bool {
		start := op.Call.GetStartStage()
		return start.GetShuffle() && start.GetStage() == stage
	})
}

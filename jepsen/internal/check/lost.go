package check

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/jepsen/internal/history"
)

// nothingLost demands that what one reply showed is in every reply to a later call, unless some call can have undone it.
func nothingLost(keys []keyOps) history.Finding {
	finding := history.Finding{Check: "no answered decision lost"}
	var slots, others int
	lost := func(what string, before, after *history.Op) {
		finding.Violations = append(finding.Violations, fmt.Sprintf("%s went back: %v, and then %v", what, before, after))
	}
	for _, key := range keys {
		for _, seen := range sightings(key) {
			slots += len(seen)
			if a, b, found := findPair(seen, func(a, b sighting) bool {
				return a.op.End < b.op.Start && !keeps(a, b) && !freedBetween(key, a, b)
			}); found {
				lost(a.place(), a.op, b.op)
			}
		}
		marks := marksOf(key)
		for _, subject := range slices.Sorted(maps.Keys(marks)) {
			others += len(marks[subject])
			if a, b, found := findPair(marks[subject], func(a, b mark) bool {
				return a.op.End < b.op.Start && (b.level < a.level || a.final && b.level != a.level) && (a.outlivesJob || !deletedBetween(key, a.op, b.op))
			}); found {
				lost(key.name+", "+subject, a.op, b.op)
			}
		}
	}
	finding.Summary = fmt.Sprintf("%d sightings of slots, and %d of jobs, stages and hosts", slots, others)
	return finding
}

func keeps(before, after sighting) bool {
	return before.GetAttempt() == nil || before.sameGrant(after) && (after.GetCommitted() || !before.GetCommitted()) &&
		(len(before.GetManifest()) == 0 || bytes.Equal(before.GetManifest(), after.GetManifest()))
}

func deletedBetween(key keyOps, first, second *history.Op) bool {
	return slices.ContainsFunc(key.ops, func(op history.Op) bool { return deletes(&op) && mayApplyBetween(&op, first, second) })
}

// mark is how far something had come, by one reply. The level never falls, and a final one never changes.
type mark struct {
	op                 *history.Op
	level              uint64
	final, outlivesJob bool
}

// marksOf has a list for each subject.
func marksOf(key keyOps) map[string][]mark {
	marks := map[string][]mark{}
	add := func(subject string, m mark) { marks[subject] = append(marks[subject], m) }
	for i := range key.ops {
		op := &key.ops[i]
		if op.Result == nil {
			continue
		}
		request, reply, refusal := protocol.Unwrap(op.Call), protocol.Unwrap(op.Result), op.Result.GetError().GetReason()
		noJob := refusal == gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND
		if job, ok := reply.(interface {
			GetEpoch() uint64
			GetDriver() string
		}); ok {
			add("the epoch", mark{op: op, level: job.GetEpoch()})
		} else if noJob {
			add("the epoch", mark{op: op})
		}
		if job, ok := reply.(interface{ GetOutcome() gavelv1.Outcome }); ok {
			add("the outcome", mark{op: op, level: uint64(job.GetOutcome()), final: job.GetOutcome() != gavelv1.Outcome_OUTCOME_UNSPECIFIED})
		}
		if state, shown := stageStateIn(op); shown {
			stage := request.(interface{ GetStage() string }).GetStage()
			add("stage "+stage, mark{op: op, level: uint64(state), final: state > gavelv1.StageState_STAGE_STATE_SEALED})
		}
		for _, host := range history.Hosts(reply) {
			add("the generation of "+host.GetHost(), mark{op: op, level: host.GetGeneration(), outlivesJob: true})
		}
	}
	return marks
}

func stageStateIn(op *history.Op) (state gavelv1.StageState, shown bool) {
	switch reply := protocol.Unwrap(op.Result).(type) {
	case interface{ GetState() gavelv1.StageState }:
		return reply.GetState(), true
	case *gavelv1.SealStageResponse:
		return gavelv1.StageState_STAGE_STATE_SEALED, true
	default:
		return state, op.Call.GetGetStage() != nil && op.Result.GetError().GetReason() == gavelv1.ErrorReason_ERROR_REASON_STAGE_NOT_FOUND
	}
}

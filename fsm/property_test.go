package fsm_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

// TestProperties makes random calls, and late copies of earlier ones, on two replicas. One of them restarts from a
// snapshot at random points.
func TestProperties(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(100) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := &world{
				t: t, random: rand.New(rand.NewPCG(seed, 0)), steady: newMachine(t), restarting: newMachine(t),
				watchers: map[stageKey]*watcher{}, retired: map[string]bool{}, seen: seen,
			}
			if seed%10 == 0 {
				w.steady.quota, w.restarting.quota = 2200, 2200
			}
			for range 400 {
				w.step()
			}
		})
	}
	for _, outcome := range []string{
		"VERDICT_GRANTED", "VERDICT_CLOSED", "VERDICT_FENCED", "VERDICT_OTHER_WON", "VERDICT_FAILED", "VERDICT_HELD",
		"STAGE_STATE_SEALED", "STAGE_STATE_PUBLISHED", "ERROR_REASON_SLOT_HELD", "ERROR_REASON_QUOTA_EXCEEDED", "winner removed",
	} {
		require.Greater(t, seen[outcome], 10, "the random calls rarely reach %s", outcome)
	}
}

var (
	jobNames   = []string{"a", "b"}
	stageNames = []string{"s", "t"}
)

type stageKey struct{ job, stage string }

// watcher follows a stage by its changes alone.
type watcher struct {
	runID, revision uint64
	state           gavelv1.StageState
	slots           map[int32]*gavelv1.Slot
}

type world struct {
	t                  *testing.T
	random             *rand.Rand
	steady, restarting *machine
	history            []proto.Message
	drivers            int

	lastEpoch, lastToken uint64
	watchers             map[stageKey]*watcher
	// retired holds the attempts that lost a slot, and may never have it again. It also holds each epoch that was given out.
	retired map[string]bool
	seen    map[string]int
}

func pick[T any](w *world, items ...T) T {
	return items[w.random.IntN(len(items))]
}

func (w *world) step() {
	request, isCopy := w.randomRequest(), len(w.history) > 0 && w.random.IntN(5) == 0
	if isCopy {
		request = pick(w, w.history...)
	}
	w.history = append(w.history, request)

	frozen := w.steady.Snapshot()
	before := save(w.t, frozen)
	result := w.steady.try(request)
	require.True(w.t, proto.Equal(result, w.restarting.try(request)), "replicas disagree on %v", request)
	require.Equal(w.t, before, save(w.t, frozen), "%v changed an earlier snapshot", request)
	if failure := result.GetError(); failure != nil {
		w.seen[failure.GetReason().String()]++
		require.Equal(w.t, before, w.steady.saved(), "%v failed, and changed the state", request)
	}
	w.checkRepeat(request, result)
	w.checkCounters(result)
	for _, job := range jobNames {
		for _, stage := range stageNames {
			w.checkStage(stageKey{job, stage}, request, result)
		}
	}

	if leases := w.steady.Leases(); len(leases) > 0 && w.random.IntN(30) == 0 {
		lapsed := []*fsm.Lease{pick(w, leases...)}
		w.steady.apply(&fsm.Entry{Lapsed: lapsed})
		w.restarting.apply(&fsm.Entry{Lapsed: lapsed})
	}
	if w.random.IntN(8) == 0 {
		w.restarting.restart()
	}
	require.Equal(w.t, w.steady.saved(), w.restarting.saved())
	require.Equal(w.t, w.steady.Bytes(), w.restarting.Bytes())
	require.Len(w.t, w.restarting.Leases(), len(w.steady.Leases()))
}

func (w *world) randomRequest() proto.Message {
	name, stage := pick(w, jobNames...), pick(w, stageNames...)
	job := w.steady.try(&gavelv1.GetJobRequest{Job: name}).GetGetJob()
	epoch := func() uint64 {
		if w.random.IntN(10) == 0 {
			return w.random.Uint64N(w.lastEpoch + 2)
		}
		return job.GetEpoch()
	}
	// 300 is in a second page of slots.
	partition := pick[int32](w, 0, 0, 0, 1, 1, 300, -1)
	attempt := &gavelv1.Attempt{Epoch: epoch(), StageAttempt: pick[int32](w, 0, 0, 1, 2), Number: w.random.Int32N(2)}
	bytes := []byte(pick(w, "", "x", "yy"))
	switch n := w.random.IntN(100); {
	case n < 4 || job == nil:
		w.drivers++
		return &gavelv1.AcquireJobRequest{Job: name, Driver: fmt.Sprint("d", w.drivers), ReplaceEpoch: epoch()}
	case n < 5:
		return &gavelv1.RenewJobRequest{Job: name, Epoch: epoch()}
	case n < 6:
		return &gavelv1.ReleaseJobRequest{Job: name, Epoch: epoch()}
	case n < 8:
		return &gavelv1.FinishJobRequest{Job: name, Epoch: epoch(), Outcome: gavelv1.Outcome_OUTCOME_SUCCEEDED}
	case n < 9 || job.GetOutcome() != gavelv1.Outcome_OUTCOME_UNSPECIFIED && n < 50:
		return &gavelv1.DeleteJobRequest{Job: name, RunId: job.GetRunId()}
	case n < 24:
		return &gavelv1.StartStageRequest{
			Job: name, Epoch: epoch(), Stage: stage, StageAttempt: attempt.GetStageAttempt(),
			Partitions: pick[int32](w, 1, 2, 2, 301), Fingerprint: pick(w, "", "", "f"), Reset_: w.random.IntN(3) == 0,
		}
	case n < 42:
		return &gavelv1.CanCommitRequest{Job: name, Stage: stage, Partition: partition, Attempt: attempt, Host: pick(w, "", "h")}
	case n < 62:
		return &gavelv1.CommitRequest{Job: name, Stage: stage, Partition: partition, Attempt: attempt, Host: pick(w, "", "h"), Manifest: bytes}
	case n < 80:
		return &gavelv1.TaskCompletedRequest{Job: name, Epoch: epoch(), Stage: stage, Partition: partition, Attempt: attempt, Reason: gavelv1.Reason(1 + w.random.Int32N(5))}
	case n < 92:
		return &gavelv1.DiscardOutputRequest{Job: name, Epoch: epoch(), Stage: stage, Partition: partition, Attempt: attempt}
	case n < 97:
		return &gavelv1.SealStageRequest{Job: name, Epoch: epoch(), Stage: stage, Plan: bytes}
	case n < 99:
		return &gavelv1.EndStageRequest{Job: name, Epoch: epoch(), Stage: stage, Result: bytes}
	default:
		return &gavelv1.AbortStageRequest{Job: name, Epoch: epoch(), Stage: stage}
	}
}

// checkRepeat asks again at once, as a caller whose reply was lost.
func (w *world) checkRepeat(request proto.Message, first *gavelv1.Result) {
	again := w.steady.try(request)
	w.restarting.try(request)
	if !first.GetDeleteJob().GetDeleted() {
		require.True(w.t, proto.Equal(first, again), "%v gave %v, then %v", request, first, again)
	}
}

func (w *world) checkCounters(result *gavelv1.Result) {
	if acquired := result.GetAcquireJob(); acquired.GetAcquired() {
		key := fmt.Sprint("epoch ", acquired.GetEpoch(), acquired.GetDriver())
		if !w.retired[key] {
			require.Greater(w.t, acquired.GetEpoch(), w.lastEpoch)
			w.lastEpoch, w.retired[key] = acquired.GetEpoch(), true
		}
	}
	if response, ok := protocol.Unwrap(result).(interface{ GetVerdict() gavelv1.Verdict }); ok {
		w.seen[response.GetVerdict().String()]++
	}
}

// checkStage lets a slot change only as the call just made allows.
func (w *world) checkStage(key stageKey, request proto.Message, result *gavelv1.Result) {
	now := w.steady.try(&gavelv1.GetStageRequest{Job: key.job, Stage: key.stage}).GetGetStage()
	view := w.watchers[key]
	if now == nil || view == nil || view.runID != now.GetRunId() {
		require.False(w.t, view != nil && view.state == gavelv1.StageState_STAGE_STATE_SEALED, "a sealed stage vanished")
		view = &watcher{runID: now.GetRunId(), slots: map[int32]*gavelv1.Slot{}}
		if w.watchers[key] = view; now == nil {
			return
		}
	}
	if now.GetState() != view.state {
		w.seen[now.GetState().String()]++
		require.Greater(w.t, now.GetState(), view.state, "a stage went back")
		require.Less(w.t, view.state, gavelv1.StageState_STAGE_STATE_PUBLISHED, "a stopped stage changed")
	}
	before, wasSealed := maps.Clone(view.slots), view.state == gavelv1.StageState_STAGE_STATE_SEALED
	w.follow(key, view)
	if now.GetState() >= gavelv1.StageState_STAGE_STATE_PUBLISHED {
		require.Empty(w.t, now.GetSlots())
		return
	}
	require.Len(w.t, view.slots, len(now.GetSlots()), "a watcher missed a change")
	require.Len(w.t, now.GetSlots(), int(now.GetHeld()+now.GetCommitted()))

	for _, slot := range now.GetSlots() {
		require.True(w.t, proto.Equal(slot, view.slots[slot.GetPartition()]), "a watcher missed a change")
		if old := before[slot.GetPartition()]; old != nil {
			require.True(w.t, proto.Equal(old.GetAttempt(), slot.GetAttempt()), "a slot went straight to another attempt")
			require.Equal(w.t, old.GetFencingToken(), slot.GetFencingToken())
			require.True(w.t, slot.GetCommitted() || !old.GetCommitted())
			require.True(w.t, len(old.GetManifest()) == 0 || string(old.GetManifest()) == string(slot.GetManifest()))
			continue
		}
		granted := result.GetCommit().GetVerdict() | result.GetCanCommit().GetVerdict()
		require.Equal(w.t, gavelv1.Verdict_VERDICT_GRANTED, granted, "a slot was taken without a grant")
		require.Greater(w.t, slot.GetFencingToken(), w.lastToken)
		w.lastToken = slot.GetFencingToken()
		require.False(w.t, w.retired[fmt.Sprint(key, slot.GetPartition(), slot.GetAttempt())], "an attempt got back a slot that it lost")
		require.Equal(w.t, w.steady.try(&gavelv1.GetJobRequest{Job: key.job}).GetGetJob().GetEpoch(), slot.GetAttempt().GetEpoch())
	}
	for partition, old := range before {
		if view.slots[partition] == nil {
			require.False(w.t, wasSealed, "a sealed slot was freed")
			w.checkFreed(key, old, request)
		}
	}
}

func (w *world) checkFreed(key stageKey, old *gavelv1.Slot, request proto.Message) {
	if old.GetCommitted() {
		w.seen["winner removed"]++
	}
	var named *gavelv1.Attempt
	switch r := request.(type) {
	case *gavelv1.StartStageRequest:
		require.True(w.t, r.GetReset_() && old.GetCommitted())
		return
	case *gavelv1.DiscardOutputRequest:
		require.True(w.t, old.GetCommitted())
		named = r.GetAttempt()
	case *gavelv1.TaskCompletedRequest:
		require.False(w.t, old.GetCommitted())
		named = r.GetAttempt()
	}
	require.True(w.t, proto.Equal(named, old.GetAttempt()), "%v freed the slot of %v", request, old)
	w.retired[fmt.Sprint(key, old.GetPartition(), old.GetAttempt())] = true
}

func (w *world) follow(key stageKey, view *watcher) {
	request := &gavelv1.GetStageRequest{Job: key.job, Stage: key.stage, AfterRevision: view.revision, PageSize: 1}
	for {
		page := w.steady.must(request).GetGetStage()
		for _, slot := range page.GetSlots() {
			if view.slots[slot.GetPartition()] = slot; slot.GetAttempt() == nil {
				delete(view.slots, slot.GetPartition())
			}
		}
		view.revision, view.state = page.GetRevision(), page.GetState()
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			return
		}
	}
}

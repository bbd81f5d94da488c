package model_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/jepsen/internal/history"
	"github.com/gavel/gavel/jepsen/internal/model"
)

const (
	randomHistories = 150
	randomCalls     = 80
	// maxUnknown is the same as a workload's.
	maxUnknown = 6
)

func TestTheModelAcceptsWhatTheStateMachineAnswers(t *testing.T) {
	for seed := range uint64(randomHistories) {
		trueClocks := seed%3 == 0
		ops := randomHistory(t, seed, trueClocks)
		accepts := func(ops []history.Op) bool {
			return porcupine.CheckOperations(model.New(), model.Operations(ops, trueClocks))
		}
		if !accepts(ops) {
			for i := 0; accepts(ops[:i]); i++ {
				t.Log(ops[i])
			}
			require.Fail(t, "the model rejects the last reply", "seed %d", seed)
		}
	}
}

// randomHistory makes calls one at a time. Unless the clocks are true, the date jumps, also for entries with no call.
func randomHistory(t *testing.T, seed uint64, trueClocks bool) (ops []history.Op) {
	c := &caller{Rand: rand.New(rand.NewPCG(seed, 0)), drainIDs: []uint64{0}}
	var (
		state       fsm.State
		now, offset time.Duration
		unknown     int
	)
	origin := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	applyEntry := func(entry *fsm.Entry) []fsm.Answer {
		entry.UnixNanos, entry.QuotaBytes = origin.Add(now+offset).UnixNano(), 1<<30
		data, err := fsm.EncodeEntry(entry)
		require.NoError(t, err)
		answers, err := state.Apply(data)
		require.NoError(t, err)
		return answers
	}
	apply := func(calls ...*gavelv1.Call) []fsm.Answer { return applyEntry(&fsm.Entry{Calls: calls}) }
	applyEntry(&fsm.Entry{Level: 2})
	apply(protocol.NewCall(&gavelv1.AcquireJobRequest{Job: "anchor", Driver: "d"}))
	for i := range randomCalls {
		now += 2*time.Millisecond + oneOf(c, 0, time.Duration(c.Int64N(int64(2*time.Second))))
		for !trueClocks && c.IntN(8) == 0 {
			offset = oneOf(c, 0, 0, time.Second, time.Minute, time.Hour, 400*24*time.Hour) * oneOf[time.Duration](c, -1, 1)
			apply()
		}
		op := history.Op{Start: now, End: now + time.Millisecond, Call: protocol.NewCall(c.next(i)), HostDetails: c.IntN(20) > 0}
		op.EndUnixNanos = origin.Add(op.End).UnixNano()
		result := proto.CloneOf(apply(op.Call)[0].Result())
		if op.Writes() && unknown < maxUnknown && c.IntN(12) == 0 {
			unknown++
		} else {
			op.Result = result
			c.observe(op)
		}
		ops = append(ops, op)
	}
	return ops
}

// caller keeps the promises that the model asks of a workload.
type caller struct {
	*rand.Rand
	epochs, drainIDs []uint64
	runID            uint64
	hasStage         bool
	occupants        [3]*gavelv1.Attempt
}

func oneOf[T any](c *caller, choices ...T) T {
	return choices[c.IntN(len(choices))]
}

func (c *caller) observe(op history.Op) {
	if r := op.Result.GetAcquireJob(); r != nil {
		c.epochs, c.runID = append(c.epochs, r.GetEpoch()), r.GetRunId()
	}
	for _, slot := range history.Slots(protocol.Unwrap(op.Result)) {
		c.occupants[slot.GetPartition()] = slot.GetAttempt()
	}
	c.hasStage = c.hasStage || op.Result.GetStartStage() != nil
	for _, h := range history.Hosts(protocol.Unwrap(op.Result)) {
		h.WaitingFor = slices.DeleteFunc(h.WaitingFor, func(wait *gavelv1.DrainWait) bool { return wait.GetJob() != "j" })
		if op.HostDetails {
			c.drainIDs = append(c.drainIDs, h.GetDrainId())
		}
	}
}

func (c *caller) next(i int) proto.Message {
	acquire := &gavelv1.AcquireJobRequest{Job: "j", Driver: fmt.Sprint("d", i), Ttl: durationpb.New(24 * time.Hour)}
	acquire.Settings = &gavelv1.JobSettings{DrainGrace: oneOf(c, nil, durationpb.New(oneOf[time.Duration](c, 0, 2, 10)*time.Second))}
	if len(c.epochs) == 0 {
		return acquire
	}
	newest := slices.Max(c.epochs)
	epoch, host, job, executor := oneOf(c, newest, newest, oneOf(c, c.epochs...)), oneOf(c, "x", "X.", "y"), oneOf(c, "", "j"), oneOf(c, "", "e")
	source, id, reason := oneOf(c, "", "yarn"), oneOf(c, "", "", fmt.Sprint(i/8), fmt.Sprint(i)), oneOf(c, "", "", "r")
	timeout := oneOf(c, nil, durationpb.New(oneOf[time.Duration](c, -5, -1, 0, 1, 3, 20, 21, 25)*time.Second), durationpb.New(time.Duration(c.Int64N(int64(30*time.Second)))))
	var jobsEpoch uint64
	if job != "" {
		jobsEpoch = oneOf(c, 0, epoch)
	}
	acquire.ReplaceEpoch = epoch
	if !c.hasStage {
		return &gavelv1.StartStageRequest{Job: "j", Epoch: newest, Stage: "m", Partitions: 3, Shuffle: true}
	} else if i > randomCalls*3/4 && c.IntN(5) == 0 {
		return oneOf[proto.Message](c, &gavelv1.ReleaseJobRequest{Job: "j", Epoch: epoch}, &gavelv1.DeleteJobRequest{Job: "j", RunId: c.runID},
			&gavelv1.FinishJobRequest{Job: "j", Epoch: epoch, Outcome: gavelv1.Outcome_OUTCOME_FAILED})
	}
	attempt := &gavelv1.Attempt{Epoch: epoch, Number: int32(i)}
	decommission := &gavelv1.DecommissionHostRequest{Host: host, Source: source, NoticeId: id, Reason: reason, Timeout: timeout}
	exclude := &gavelv1.ExcludeHostRequest{Host: host, Job: job, Epoch: jobsEpoch, Executor: executor, Reason: reason, Timeout: timeout}
	release := &gavelv1.ReleaseHostRequest{
		Job: "j", Epoch: epoch, Host: host, KeepOutputs: c.IntN(2) == 0, DrainId: oneOf(c, 0, slices.Max(c.drainIDs), oneOf(c, c.drainIDs...)),
	}
	partition, other := c.Int32N(3), &gavelv1.Attempt{Epoch: epoch, StageAttempt: 1}
	move := &gavelv1.MoveOutputRequest{
		Job: "j", Stage: "m", Partition: partition, Original: cmp.Or(c.occupants[oneOf(c, partition, partition, 0)], other),
		Attempt: oneOf(c, attempt, attempt, cmp.Or(c.occupants[oneOf(c, partition, 1)], attempt)), Host: host, Manifest: []byte(id),
	}
	if proto.Equal(move.GetOriginal(), move.GetAttempt()) {
		move.Original = other
	}
	commit := &gavelv1.CommitRequest{Job: "j", Stage: "m", Partition: partition, Attempt: attempt, Host: host}
	return oneOf[proto.Message](c, acquire, move, move, commit, commit, decommission, decommission, decommission, exclude, exclude, release, release,
		&gavelv1.RecommissionHostRequest{Host: host},
		&gavelv1.RecommissionHostRequest{Host: host, Source: source, NoticeId: id},
		&gavelv1.IncludeHostRequest{Host: host, Job: job, Epoch: jobsEpoch, Executor: executor},
		&gavelv1.ListHostsRequest{Job: job},
		&gavelv1.AttendJobRequest{Job: "j", Epoch: epoch},
		&gavelv1.ListHostsRequest{Job: job, OwnWaitOnly: c.IntN(2) == 0, Hosts: []string{host, oneOf(c, "x", "z")}},
		&gavelv1.ReleaseJobRequest{Job: "j", Epoch: epoch},
		&gavelv1.CanCommitRequest{Job: "j", Stage: "m", Partition: c.Int32N(2), Attempt: attempt, Host: host},
		&gavelv1.GetStageRequest{Job: "j", Stage: "m"},
	)
}

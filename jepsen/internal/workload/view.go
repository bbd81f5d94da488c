package workload

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/jepsen/internal/history"
)

const (
	// longLease outlasts any run. shortLease lapses in most rests.
	longLease  = 365 * 24 * time.Hour
	shortLease = 40 * time.Millisecond

	// never is the timeout that does not end.
	never = -time.Second

	// stalePercent of calls come from a driver or an attempt that is probably deposed.
	stalePercent = 15
	// attemptNumbers is how many attempts of one stage attempt race for a partition.
	attemptNumbers = 4
)

var stageNames = []string{"a", "b", "c"}

// jobView is what a round's clients have heard of their job. It aims their calls, and may be out of date.
type jobView struct {
	name string
	dice dice
	// names counts the drivers, manifests and the like that were made up.
	names int
	runID uint64
	// epochs has every epoch that a reply gave, in rising order.
	epochs []uint64
	stages map[string]*stageView
}

type stageView struct {
	// start is the last StartStage that was accepted.
	start *gavelv1.StartStageRequest
	slots map[int32]*gavelv1.Slot
	// winners has every slot that was seen committed.
	winners []*gavelv1.Slot
}

func newJobView(name string, d dice) *jobView {
	j := &jobView{name: name, dice: d, stages: map[string]*stageView{}}
	for _, stage := range append(slices.Clip(stageNames), keptStage) {
		j.stages[stage] = &stageView{slots: map[int32]*gavelv1.Slot{}}
	}
	return j
}

func (j *jobView) observe(request, reply proto.Message) {
	switch r := reply.(type) {
	case *gavelv1.AcquireJobResponse:
		j.observeEpoch(r.GetEpoch(), r.GetRunId())
	case *gavelv1.GetJobResponse:
		j.observeEpoch(r.GetEpoch(), r.GetRunId())
	case *gavelv1.StartStageResponse:
		start := request.(*gavelv1.StartStageRequest)
		j.stages[start.GetStage()].start = start
	case *gavelv1.GetStageResponse:
		clear(j.stages[request.(*gavelv1.GetStageRequest).GetStage()].slots)
	}
	for _, slot := range history.Slots(reply) {
		stage := j.stages[request.(interface{ GetStage() string }).GetStage()]
		if stage.slots[slot.GetPartition()] = slot; slot.GetCommitted() {
			stage.winners = append(stage.winners, slot)
		}
	}
}

func (j *jobView) observeEpoch(epoch, runID uint64) {
	if at, known := slices.BinarySearch(j.epochs, epoch); !known {
		j.epochs, j.runID = slices.Insert(j.epochs, at, epoch), max(j.runID, runID)
	}
}

// epoch is the newest, or zero.
func (j *jobView) epoch() uint64 {
	if len(j.epochs) == 0 {
		return 0
	}
	return j.epochs[len(j.epochs)-1]
}

// someEpoch is mostly the newest.
func (j *jobView) someEpoch() uint64 {
	if j.dice.percent(stalePercent) {
		return oneOf(j.dice, j.epochs...)
	}
	return j.epoch()
}

// newName makes up a name that the round has not used.
func (j *jobView) newName(prefix string) string {
	j.names++
	return fmt.Sprint(prefix, j.names)
}

func (j *jobView) acquisition(ttl time.Duration, replaceEpoch uint64) *gavelv1.AcquireJobRequest {
	return &gavelv1.AcquireJobRequest{Job: j.name, Driver: j.newName("d"), Ttl: durationpb.New(ttl), ReplaceEpoch: replaceEpoch}
}

func (j *jobView) somePartition(stage string) int32 {
	return j.dice.Int32N(max(j.stages[stage].start.GetPartitions(), 1))
}

// someAttempt is, with the given chance, the one last seen in the slot. The others are few, so that they meet again.
func (j *jobView) someAttempt(stage string, partition int32, occupantPercent int) *gavelv1.Attempt {
	other := &gavelv1.Attempt{Epoch: j.someEpoch(), StageAttempt: j.stages[stage].start.GetStageAttempt(), Number: j.dice.Int32N(attemptNumbers)}
	if j.dice.percent(stalePercent) {
		other.StageAttempt = j.dice.Int32N(other.GetStageAttempt() + 1)
	}
	if j.dice.percent(occupantPercent) {
		return cmp.Or(j.stages[stage].slots[partition].GetAttempt(), other)
	}
	return other
}

func (j *jobView) commit(stage string, partition int32, attempt *gavelv1.Attempt, host string, generation uint64) *gavelv1.CommitRequest {
	return &gavelv1.CommitRequest{
		Job: j.name, Stage: stage, Partition: partition, Attempt: attempt, Host: host, HostGeneration: generation, Manifest: []byte(j.newName("m")),
	}
}

func (j *jobView) canCommit(stage string, partition int32, attempt *gavelv1.Attempt, host string, generation uint64) *gavelv1.CanCommitRequest {
	return &gavelv1.CanCommitRequest{Job: j.name, Stage: stage, Partition: partition, Attempt: attempt, Host: host, HostGeneration: generation}
}

func (j *jobView) taskCompleted(stage string, partition int32) *gavelv1.TaskCompletedRequest {
	return &gavelv1.TaskCompletedRequest{
		Job: j.name, Epoch: j.someEpoch(), Stage: stage, Partition: partition, Attempt: j.someAttempt(stage, partition, 60),
		Reason: oneOf(j.dice, gavelv1.Reason_REASON_SUCCESS, gavelv1.Reason_REASON_COMMIT_DENIED,
			gavelv1.Reason_REASON_FAILED, gavelv1.Reason_REASON_KILLED, gavelv1.Reason_REASON_HOST_LOST),
	}
}

func (j *jobView) discardOutput(stage string, partition int32) *gavelv1.DiscardOutputRequest {
	return &gavelv1.DiscardOutputRequest{Job: j.name, Epoch: j.someEpoch(), Stage: stage, Partition: partition, Attempt: j.someAttempt(stage, partition, 80)}
}

// someTimeout is unset, never, zero, or a delay.
func (j *jobView) someTimeout() *durationpb.Duration {
	return oneOf(j.dice, nil, durationpb.New(never), durationpb.New(never), durationpb.New(0), j.someDelay(), j.someDelay(), j.someDelay())
}

// someDelay mostly ends within a round. The longest are past the threshold up to which a notice discards outputs.
func (j *jobView) someDelay() *durationpb.Duration {
	most := oneOf(j.dice, time.Second, 5*time.Second, 10*time.Second, 40*time.Second)
	return durationpb.New(1 + time.Duration(j.dice.Int64N(int64(most))))
}

// excludeHost and includeHost take the round's job, or none for every job.
func (j *jobView) excludeHost(host, job string) *gavelv1.ExcludeHostRequest {
	of := j.includeHost(host, job)
	return &gavelv1.ExcludeHostRequest{
		Host: host, Job: job, Epoch: of.GetEpoch(), Executor: of.GetExecutor(), Timeout: j.someTimeout(), Reason: j.newName("r"),
	}
}

func (j *jobView) includeHost(host, job string) *gavelv1.IncludeHostRequest {
	request := &gavelv1.IncludeHostRequest{Host: host, Job: job, Executor: oneOf(j.dice, "", "", "e")}
	if job != "" {
		request.Epoch = oneOf(j.dice, 0, j.someEpoch())
	}
	return request
}

func (j *jobView) getStage(stage string) *gavelv1.GetStageRequest {
	return &gavelv1.GetStageRequest{Job: j.name, Stage: stage}
}

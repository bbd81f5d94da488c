package workload

import (
	"context"
	"iter"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/jepsen/internal/history"
)

// Commits races attempts for a few partitions, while drivers take the job from each other and deposed drivers keep calling. Its keys
// begin with "commits/".
func Commits(ctx context.Context, env Env) error {
	l := newLanes(env, "commits")
	return l.run(ctx, func(j *jobView) script { return commitScript{j} })
}

type commitScript struct{ *jobView }

func (c commitScript) opening() iter.Seq[proto.Message] {
	return func(yield func(proto.Message) bool) {
		_ = yield(c.acquisition(c.someTTL(), 0)) && yield(c.excludeHost(c.host(), c.name))
	}
}

func (c commitScript) next(last bool) proto.Message {
	// Stage b gets few calls, so that they often find it unknown.
	stage := "a"
	if c.dice.percent(8) {
		stage = "b"
	}
	switch {
	case c.epoch() == 0:
		return c.acquisition(c.someTTL(), 0)
	case c.stages["a"].start == nil:
		return c.startStage("a")
	case last && c.dice.percent(70):
		return c.closing(stage)
	}
	partition := c.somePartition(stage)
	if c.dice.percent(2) {
		partition += 2 // Often out of range.
	}
	switch roll := c.dice.roll(); {
	case roll.within(18):
		return c.canCommit(stage, partition, c.someAttempt(stage, partition, 15), "", 0)
	case roll.within(14):
		return c.commit(stage, partition, c.someAttempt(stage, partition, 35), "", 0)
	case roll.within(12):
		return c.taskCompleted(stage, partition)
	case roll.within(10):
		return c.discardOutput(stage, partition)
	case roll.within(7):
		return c.startStage(stage)
	case roll.within(7):
		return c.acquisition(c.someTTL(), oneOf(c.dice, 0, c.someEpoch()))
	case roll.within(2):
		return &gavelv1.RenewJobRequest{Job: c.name, Epoch: c.someEpoch()}
	case roll.within(2):
		return &gavelv1.ReleaseJobRequest{Job: c.name, Epoch: c.someEpoch()}
	case roll.within(4):
		return c.attendJob()
	case roll.within(3):
		return c.changeBlacklist()
	case roll.within(5):
		return &gavelv1.GetJobRequest{Job: c.name}
	default:
		return c.getStage(stage)
	}
}

// attendJob often comes from a deposed driver. Its wait is short, since it holds up the spurt.
func (c commitScript) attendJob() proto.Message {
	wait := oneOf(c.dice, 0, 20*time.Millisecond)
	return &gavelv1.AttendJobRequest{Job: c.name, Epoch: oneOf(c.dice, c.epoch(), oneOf(c.dice, c.epochs...)), Wait: durationpb.New(wait)}
}

// host sorts after the hosts of the "hosts" workload, so that it takes no room in their pages.
func (c commitScript) host() string {
	return "worker-" + strings.ReplaceAll(c.name, "/", "-")
}

// changeBlacklist is for the job's own exclusions, which must outlive a lapse and a takeover, and end with the job.
func (c commitScript) changeBlacklist() proto.Message {
	if c.dice.percent(30) {
		return c.includeHost(c.host(), c.name)
	}
	return c.excludeHost(c.host(), c.name)
}

// closing mostly works towards publishing, and sometimes cuts it short.
func (c commitScript) closing(stage string) proto.Message {
	epoch := c.someEpoch()
	switch roll := c.dice.roll(); {
	case roll.within(5):
		return c.changeBlacklist()
	case roll.within(60):
		for partition := range c.stages[stage].start.GetPartitions() {
			if !c.stages[stage].slots[partition].GetCommitted() && c.dice.percent(90) {
				return c.commit(stage, partition, c.someAttempt(stage, partition, 100), "", 0)
			}
		}
		return &gavelv1.SealStageRequest{Job: c.name, Epoch: epoch, Stage: stage, Plan: []byte(c.newName("p"))}
	case roll.within(10):
		return &gavelv1.EndStageRequest{Job: c.name, Epoch: epoch, Stage: stage, Result: []byte(c.newName("r"))}
	case roll.within(6):
		return &gavelv1.AbortStageRequest{Job: c.name, Epoch: epoch, Stage: stage, Reason: c.newName("r")}
	case roll.within(11):
		return &gavelv1.FinishJobRequest{Job: c.name, Epoch: epoch, Outcome: oneOf(c.dice, gavelv1.Outcome_OUTCOME_SUCCEEDED, gavelv1.Outcome_OUTCOME_FAILED)}
	default:
		return &gavelv1.DeleteJobRequest{Job: c.name, RunId: oneOf(c.dice, c.runID, epoch)}
	}
}

// startStage mostly keeps the shape.
func (c commitScript) startStage(stage string) proto.Message {
	last := c.stages[stage].start
	start := &gavelv1.StartStageRequest{
		Job: c.name, Epoch: c.someEpoch(), Stage: stage, StageAttempt: last.GetStageAttempt() + c.dice.Int32N(2),
		Partitions: last.GetPartitions(), Fingerprint: last.GetFingerprint(), Reset_: c.dice.percent(40),
	}
	if last == nil || c.dice.percent(30) {
		start.Partitions, start.Fingerprint = 2+c.dice.Int32N(2), oneOf(c.dice, "f", "g")
	}
	return start
}

func (c commitScript) someTTL() time.Duration {
	return oneOf(c.dice, shortLease, longLease)
}

func (c commitScript) reads() []proto.Message {
	return []proto.Message{c.getStage("a"), &gavelv1.GetJobRequest{Job: c.name}}
}

// undo lifts no exclusion. Its reply shows whether the job's exclusions were deleted with the job.
func (c commitScript) undo() []proto.Message {
	return []proto.Message{&gavelv1.IncludeHostRequest{Host: c.host()}}
}

func (commitScript) trim(_, response proto.Message) (hostDetails bool, err error) {
	return len(history.Hosts(response)) > 0, nil
}

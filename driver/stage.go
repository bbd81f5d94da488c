package driver

import (
	"errors"
	"fmt"
	"slices"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/fsm"
)

// DefaultMaxAttempts is how many times a task may fail when [Stage.MaxAttempts] is zero.
const DefaultMaxAttempts = 3

// Stage is a set of tasks, one for each partition, and how to run them.
type Stage struct {
	// Name distinguishes the stage from the job's others.
	Name       string
	Partitions int
	// Fingerprint stands for the code, the inputs, and how they are split into partitions. A driver that resumes the stage
	// with a different fingerprint gets [ErrChanged], so old and new output are never mixed. Drivers with the same
	// fingerprint must give each partition the same input.
	Fingerprint string

	// Sources are the shuffles that the tasks read. No task starts until all of those are complete.
	Sources []*Shuffle
	// OnExecutors gives each task one of the executors added to [Job.Hosts], on a host that may take tasks. While there is
	// no such executor, the stage waits. Without OnExecutors, tasks run in the driver, whatever the state of its host.
	OnExecutors bool

	// Parallel is how many tasks run at once. The default is the number of CPUs, or all the executors' slots.
	Parallel int
	// MaxAttempts is how many times one task may fail in one stage attempt. After that no new task starts, and those that
	// are running finish and commit.
	MaxAttempts int
	// KeepGoing starts the other tasks even after one has failed for good. The stage then fails with the first such error.
	KeepGoing bool
	// Speculate gives a slow task a second attempt once no other task is waiting. The first to commit wins.
	Speculate bool

	// OnProgress is told how many partitions are committed: once at the start, and then after each commit. OnFailure is
	// told of each failed attempt. The two are called from one goroutine, and may be nil.
	OnProgress func(committed int)
	OnFailure  func(*TaskError)

	shuffle bool
	// input may be nil.
	input func(partition int) string
}

// inputOf describes a partition's input, or is empty.
func (s *Stage) inputOf(partition int) string {
	if s.input == nil {
		return ""
	}
	return s.input(partition)
}

// Run runs the partitions that have no winner, and returns every winner, in order.
// Run leaves the stage open, for the caller to seal or end through the client.
func (j *Job) Run(stage Stage, task TaskFunc) (_ []*gavelv1.Slot, err error) {
	defer func() { j.reporter.stageEnded(&stage, err) }()
	found, stageAttempt, err := j.start(stage)
	if err != nil {
		return nil, j.explain(err)
	}
	if state := found.GetState(); state != gavelv1.StageState_STAGE_STATE_OPEN && state != gavelv1.StageState_STAGE_STATE_SEALED {
		return nil, errStopped(stage.Name, found)
	}
	err = j.runRounds(stage, stageAttempt, found.GetSlots(), task.work)
	if err == nil {
		found, err = j.read(stage)
	}
	if err != nil {
		return nil, j.explain(err)
	}
	return found.GetSlots(), nil
}

// start opens or resumes a stage, under a stage attempt that this driver has not used, and reads it.
func (j *Job) start(stage Stage) (found *gavelv1.GetStageResponse, stageAttempt int, err error) {
	if stage.Partitions < 0 || stage.Partitions > fsm.MaxPartitions {
		return nil, 0, fmt.Errorf("a stage has 0 to %d partitions, not %d", fsm.MaxPartitions, stage.Partitions)
	}
	if stage.Parallel < 0 || stage.MaxAttempts < 0 {
		return nil, 0, errors.New("a stage's Parallel and MaxAttempts cannot be negative")
	}
	if slices.ContainsFunc(stage.Sources, func(source *Shuffle) bool { return source == nil || source.job != j }) {
		return nil, 0, errors.New("a stage's Sources must be shuffles of the same Job")
	}
	j.mu.Lock()
	next := j.nextStageAttempts[stage.Name]
	j.nextStageAttempts[stage.Name]++
	j.mu.Unlock()

	_, err = j.client.StartStage(j.ctx, &gavelv1.StartStageRequest{
		Job: j.name, Epoch: j.epoch, Stage: stage.Name, StageAttempt: next, Partitions: int32(stage.Partitions), Fingerprint: stage.Fingerprint,
		Shuffle: stage.shuffle,
	})
	if client.Reason(err) == gavelv1.ErrorReason_ERROR_REASON_SHAPE_CHANGED {
		return nil, 0, fmt.Errorf("%w: %w", ErrChanged, err)
	} else if err != nil {
		return nil, 0, err
	}
	if found, err = j.read(stage); err != nil {
		return nil, 0, err
	}
	return found, int(next), stage.checkSame(found)
}

// read gives the stage with all its slots. It fails if this driver has lost the job.
func (j *Job) read(stage Stage) (*gavelv1.GetStageResponse, error) {
	found, err := j.client.GetWholeStage(j.ctx, &gavelv1.GetStageRequest{Job: j.name, Stage: stage.Name})
	if err != nil {
		return nil, err
	}
	// Reads carry no epoch, so renew the lease afterwards. If that succeeds, no other driver changed the stage between pages.
	return found, j.renew()
}

// checkSame fails if the stage on the servers differs from this one, or has stopped. StartStage makes the same comparison,
// but only while the stage is open.
func (s Stage) checkSame(found *gavelv1.GetStageResponse) error {
	switch {
	case found.GetState() == gavelv1.StageState_STAGE_STATE_ENDED || found.GetState() == gavelv1.StageState_STAGE_STATE_ABORTED:
		return errStopped(s.Name, found)
	case int(found.GetPartitions()) != s.Partitions:
		return fmt.Errorf("%w: %q has %d partitions, not %d", ErrChanged, s.Name, found.GetPartitions(), s.Partitions)
	case found.GetShuffle() != s.shuffle:
		return fmt.Errorf("%w: %q has shuffle %t, not %t", ErrChanged, s.Name, found.GetShuffle(), s.shuffle)
	case found.GetFingerprint() != s.Fingerprint:
		return fmt.Errorf("%w: %q has fingerprint %.200q, not %.200q", ErrChanged, s.Name, found.GetFingerprint(), s.Fingerprint)
	}
	return nil
}

func errStopped(name string, found *gavelv1.GetStageResponse) error {
	if found.GetState() == gavelv1.StageState_STAGE_STATE_ABORTED {
		return fmt.Errorf("%w: %q was aborted: %q", ErrStageStopped, name, found.GetAbortReason())
	}
	return fmt.Errorf("%w: %q has ended", ErrStageStopped, name)
}

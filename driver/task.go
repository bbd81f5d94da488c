package driver

import (
	"context"
	"fmt"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// Task is what an attempt is given.
type Task struct {
	Attempt
	// Dir is set by [Job.Write]: an empty directory of the attempt's own, as an absolute path. If the attempt wins, each
	// file under it is published at the same relative path. Files must be complete when the task returns.
	Dir string
	// Executor is where to run the task, in a stage that is [Stage.OnExecutors].
	Executor Executor
	// Inputs has the winners of each of [Stage.Sources], in order of partition. They are shared: do not change them.
	Inputs [][]*gavelv1.Slot

	fetched func()
}

// TempPath is an unused path beside Dir, for this attempt alone. Whatever is left there is not published, and is removed.
func (t Task) TempPath() string {
	return t.Dir + ".tmp"
}

// Fetched says that the task has read all that it needs from its Inputs. Until then, the loss of any input ends the task's
// context.
func (t Task) Fetched() {
	if t.fetched != nil {
		t.fetched()
	}
}

// TaskFunc writes its output to a place that no other attempt uses, makes it durable, and returns a manifest that names it.
// It must never delete that output afterwards.
type TaskFunc func(ctx context.Context, task Task) (manifest []byte, err error)

func (f TaskFunc) work(ctx context.Context, task Task, _ func()) ([]byte, error) {
	return f(ctx, task)
}

// Attempt is one run of a partition's task. No two attempts of a job's stage are equal.
type Attempt struct {
	Partition int
	Epoch     uint64
	// StageAttempt and Number count from 0.
	StageAttempt, Number int
}

// String is a name for the attempt that is safe in a path.
func (a Attempt) String() string {
	return fmt.Sprintf("p%d-e%d-s%d-n%d", a.Partition, a.Epoch, a.StageAttempt, a.Number)
}

func (a Attempt) message() *gavelv1.Attempt {
	return &gavelv1.Attempt{Epoch: a.Epoch, StageAttempt: int32(a.StageAttempt), Number: int32(a.Number)}
}

// AttemptOf is the attempt that holds or has won a slot.
func AttemptOf(slot *gavelv1.Slot) Attempt {
	a := slot.GetAttempt()
	return Attempt{Partition: int(slot.GetPartition()), Epoch: a.GetEpoch(), StageAttempt: int(a.GetStageAttempt()), Number: int(a.GetNumber())}
}

// TaskError is the failure of an attempt.
type TaskError struct {
	Attempt Attempt
	// Failures counts the task's failed attempts so far. Final is set if the task gets no further attempt.
	Failures int
	Final    bool
	Err      error
}

func (e *TaskError) Error() string {
	return fmt.Sprintf("partition %d failed on attempt %d: %v", e.Attempt.Partition, e.Failures, e.Err)
}

func (e *TaskError) Unwrap() error { return e.Err }

// Permanent marks a task's error as one that another attempt would only repeat.
func Permanent(err error) error {
	return permanentError{err}
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

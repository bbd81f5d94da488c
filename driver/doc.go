// Package driver is what a program needs to run a job on Gavel with exactly-once output.
//
// [Acquire] waits as a standby until the caller is the job's one driver. [Job.Write] runs the partitions that no earlier
// driver committed, and publishes exactly the winners' files. Any driver can repeat Write from any point, so the way to
// recover from a crash is to run the same program again. [Job.Run] does the same without the files, for output that is kept
// elsewhere.
//
// A task may run many times, and two of its attempts may run at once. It must write only to the place that it is given, and
// should stop when its context ends.
//
// To run tasks on other machines, add executors to [Job.Hosts] and set [Stage.OnExecutors]. Tasks then avoid hosts that are
// leaving or blacklisted. With [Job.Shuffle], a stage reads another stage's outputs, and outputs that are lost with a host
// are rebuilt. With [Options.CopyOutput], the outputs on a host that gives notice are moved instead.
package driver

import (
	"errors"

	"github.com/gavel/gavel/internal/publish"
)

var (
	// ErrAlreadySucceeded means that there is nothing to acquire: the job is done.
	ErrAlreadySucceeded = errors.New("the job has already succeeded")
	// ErrAlreadyFailed means that the job was finished as failed. Delete it to use its name again.
	ErrAlreadyFailed = errors.New("the job was finished as failed")
	// ErrFenced means that another driver has the job now. It is the cause with which the job's context ends.
	ErrFenced = errors.New("another driver has taken over the job")
	// ErrChanged means that the stage was first started with a different number of partitions, or a different fingerprint.
	ErrChanged = errors.New("the stage is not the one that was started")
	// ErrStageStopped means that the stage was ended or aborted, and takes no more commits.
	ErrStageStopped = errors.New("the stage has stopped")
	// ErrOccupied means that the output directory holds something that is not this job's. See [Output.Overwrite].
	ErrOccupied = publish.ErrOccupied
	// ErrOutputMissing means that a file is gone or altered after its stage was sealed, when no task can run again.
	// Put it back, or start anew after [Job.Discard].
	ErrOutputMissing = publish.ErrMissing

	// ErrExecutorLost is for a task to wrap in its error, when it cannot reach its executor. That executor is removed,
	// and the task runs again with no failure counted.
	ErrExecutorLost = errors.New("the executor is lost")
	// ErrHostGone is the cause with which a task's context ends when its host goes.
	ErrHostGone = errors.New("the task's host has gone")
	// ErrInputLost is the cause with which a task's context ends when a shuffle output that it reads is discarded.
	ErrInputLost = errors.New("an input of the task is lost")
	// ErrExhausted means that a stage has reached one of the job's limits on stage attempts, or that one task has lost 100
	// executors. Every commit stays, and the next driver counts from zero.
	ErrExhausted = errors.New("too many attempts have lost their input or their executor")
)

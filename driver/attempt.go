package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const (
	firstRetryDelay = 100 * time.Millisecond
	maxRetryDelay   = 10 * time.Second
)

// work runs an attempt up to, but not including, its commit. It may call worked once it has only to wait for the disk,
// which lets the next task start.
type work func(ctx context.Context, task Task, worked func()) (manifest []byte, err error)

// attemptRun is one attempt, on its own goroutine.
type attemptRun struct {
	job   *Job
	stage *Stage
	round *round
	Attempt
	// placement is nil for a task that runs in the driver.
	placement *Placement
}

// outcome is how an attempt ended. With nothing set, the partition has a winner, whichever attempt that is.
type outcome struct {
	// failed is the task's own failure.
	failed error
	// lost is set if the attempt stopped through no fault of the task. The task runs again, and no failure is counted.
	lost error
	// fatal ends the stage.
	fatal error
}

func retryDelay(failures int) time.Duration {
	return min(firstRetryDelay<<min(failures-1, 10), maxRetryDelay)
}

func (a *attemptRun) host() string {
	if a.placement != nil {
		return a.placement.Host
	}
	return a.job.host
}

func (a *attemptRun) run(ctx context.Context, work work, worked func()) outcome {
	inputs, doneReading := a.job.moves.read(a.round)
	task := Task{Attempt: a.Attempt, Inputs: inputs}
	if a.placement != nil {
		ctx, task.Executor = a.placement.ctx, a.placement.Executor
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	keep := context.AfterFunc(a.round.intact, func() { cancel(context.Cause(a.round.intact)) })
	task.fetched = func() {
		keep()
		doneReading()
	}

	manifest, err := work(ctx, task, func() {
		task.Fetched()
		worked()
	})
	task.Fetched()
	fetch, isFetch := errors.AsType[*FetchError](err)
	switch {
	case ctx.Err() != nil: // A cancelled task may have returned early, or with a misleading error.
		return outcome{lost: context.Cause(ctx)}
	case isFetch: // If it wraps ErrExecutorLost, that is about the executor which serves the output.
		return outcome{lost: err, fatal: a.job.reportFetchFailure(*a.stage, a.round, inputs, fetch)}
	case errors.Is(err, ErrExecutorLost) && a.placement != nil:
		a.job.logger.Warn("an executor is lost", "host", task.Executor.Host, "executor", task.Executor.ID, "error", err)
		a.job.hosts.remove(func(e *executor) bool { return e == a.placement.on && e.offers == a.placement.offers })
		return outcome{lost: err}
	case err != nil:
		return outcome{failed: err}
	}
	worked()
	return a.commit(manifest)
}

func (a *attemptRun) commit(manifest []byte) outcome {
	j := a.job
	request := &gavelv1.CommitRequest{Job: j.name, Stage: a.stage.Name, Partition: int32(a.Partition), Attempt: a.message(), Manifest: manifest}
	if a.placement != nil {
		request.Host, request.HostGeneration = j.hosts.homeOf(a.placement)
	} else if !a.stage.shuffle { // If a shuffle's commit named this host, the output would be discarded when the host goes.
		request.Host = j.host
	}
	reply, err := j.client.Commit(j.ctx, request)
	switch verdict := reply.GetVerdict(); {
	case err != nil:
		return outcome{fatal: fmt.Errorf("committing partition %d: %w", a.Partition, err)}
	case verdict == gavelv1.Verdict_VERDICT_GRANTED || verdict == gavelv1.Verdict_VERDICT_OTHER_WON:
		j.logger.Debug("committed", "partition", a.Partition, "winner", AttemptOf(reply.GetSlot()))
		return outcome{}
	case verdict == gavelv1.Verdict_VERDICT_HELD:
		return outcome{fatal: errHeld(reply.GetSlot())}
	case verdict == gavelv1.Verdict_VERDICT_FAILED && a.stage.shuffle && a.placement != nil:
		// Refresh the view of the hosts first, or the next attempt could go to the same host.
		return outcome{lost: ErrHostGone, fatal: j.hosts.catchUp(0)}
	}
	// Most likely a successor has started, or even finished. If so, report that in place of the verdict.
	return outcome{fatal: cmp.Or(j.explain(j.renew()), fmt.Errorf("attempt %s may not commit: %s", a.Attempt, reply.GetVerdict()))}
}

func errHeld(slot *gavelv1.Slot) error {
	return fmt.Errorf("partition %d is held by attempt %s, which may still be writing in place: "+
		"wait for it, or clean up after it and report it failed", slot.GetPartition(), AttemptOf(slot))
}

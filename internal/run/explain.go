package run

import (
	"context"
	"errors"
	"fmt"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/driver"
)

// conflict tells whether an error is a clash with an earlier run or with other files.
func conflict(err error) bool {
	for _, kind := range []error{driver.ErrChanged, driver.ErrOccupied, driver.ErrOutputMissing, driver.ErrStageStopped, driver.ErrAlreadyFailed} {
		if errors.Is(err, kind) {
			return true
		}
	}
	return false
}

func (r *runner) overwrites(err error) bool {
	return r.Overwrite && conflict(err)
}

// explain adds what the user can do about an error.
func (r *runner) explain(ctx context.Context, err error) error {
	failure, taskFailed := errors.AsType[*driver.TaskError](err)
	switch {
	case taskFailed:
		return fmt.Errorf("the task for %q failed: %w\nFinished tasks stay committed: run the same command again to resume",
			r.Inputs[failure.Attempt.Partition], failure.Err)
	case errors.Is(err, driver.ErrOccupied):
		return fmt.Errorf("%w\nGive another directory, or pass --overwrite: it replaces files of the same names and "+
			"earlier Gavel output, and keeps the rest", err)
	case conflict(err):
		return fmt.Errorf("%s\nPass --overwrite to discard that run and start again", r.cause(ctx, err))
	}
	return err
}

func (r *runner) cause(ctx context.Context, err error) string {
	if errors.Is(err, driver.ErrChanged) {
		if stage, failed := r.client.GetStage(ctx, &gavelv1.GetStageRequest{Job: r.Job, Stage: stageName, PageSize: 1}); failed == nil {
			return r.work.changeSince(stage.GetFingerprint(), loadWork(r.Out))
		}
	}
	return err.Error()
}

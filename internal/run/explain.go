package run

import (
	"context"
	"errors"
	"fmt"
	"slices"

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
		advice := ""
		if _, exited := errors.AsType[*CommandError](err); exited {
			advice = "\nFinished tasks stay committed: run the same command again to resume"
		}
		return fmt.Errorf("the task for %q failed: %w%s", r.inputPath(failure.Attempt.Partition), failure.Err, advice)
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
			return r.work.changeSince(stage.GetFingerprint(), loadWork(r.localDir))
		}
	}
	return err.Error()
}

func parseFingerprint(text string) (f fingerprint, err error) {
	_, err = fmt.Sscanf(text, fingerprintFormat, &f.command, &f.inputs, &f.names, &f.out)
	return f, err
}

// changeSince says how this work differs from that of a run with the given fingerprint.
func (w *work) changeSince(started string, saved *work) string {
	now, _ := parseFingerprint(w.Fingerprint)
	then, err := parseFingerprint(started)
	detailed := saved.Fingerprint == started
	switch {
	case err != nil:
		return "the job was started by another program, or another version of this one"
	case then.out != now.out:
		return "the job was started with another output directory; to write to this one as well, give another --job"
	case then.command != now.command && detailed:
		return fmt.Sprintf("the command has changed since the earlier run: it was %q", saved.Command)
	case then.command != now.command:
		return "the command has changed since the earlier run"
	case then.inputs != now.inputs && detailed:
		return changeOfInputs(saved.Inputs, w.Inputs)
	case then.inputs != now.inputs:
		return "the inputs have changed since the earlier run"
	default:
		return "the output names (--name) have changed since the earlier run"
	}
}

func changeOfInputs(then, now []input) string {
	for i := range max(len(then), len(now)) {
		switch {
		case i < len(then) && i < len(now) && then[i].Path == now[i].Path:
			if then[i].SHA256 != now[i].SHA256 {
				return fmt.Sprintf("the content of input %q has changed since the earlier run", now[i].Path)
			}
		case i < len(now) && !hasPath(then, now[i].Path):
			return fmt.Sprintf("the inputs have changed since the earlier run: %q is new", now[i].Path)
		case i < len(then) && !hasPath(now, then[i].Path):
			return fmt.Sprintf("the inputs have changed since the earlier run: %q is no longer among them", then[i].Path)
		default:
			return "the order or number of the inputs has changed since the earlier run"
		}
	}
	return "the inputs have changed since the earlier run"
}

func hasPath(inputs []input, path string) bool {
	return slices.ContainsFunc(inputs, func(in input) bool { return in.Path == path })
}

package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/publish"
)

// conflict is a clash with an earlier run of the job.
type conflict struct {
	why string
	// updatable is set if --incremental may replace that run: it was for this directory, and its commits can be kept.
	updatable bool
}

func (c conflict) Error() string { return c.why }

// diagnose turns an error into a conflict, if it comes from a clash with an earlier run.
func (r *runner) diagnose(ctx context.Context, err error) error {
	kinds := []error{driver.ErrChanged, driver.ErrOutputMissing, driver.ErrStageStopped, driver.ErrAlreadyFailed}
	if !slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) }) {
		return err
	}
	found := conflict{why: err.Error()}
	stage, failed := r.client.GetStage(ctx, &gavelv1.GetStageRequest{Job: r.Job, Stage: stageName, PageSize: 1})
	if failed != nil {
		found.updatable = !errors.Is(err, driver.ErrChanged)
		return found
	}
	then, _ := parseFingerprint(stage.GetFingerprint())
	saved := loadWork(r.localDir)
	if errors.Is(err, driver.ErrChanged) {
		found.why = r.work.changeSince(stage.GetFingerprint(), saved)
	}
	related := saved.Command != nil || then.command == hashOf(r.Command...) // With neither, checkRelated could not tell.
	unpublished := stage.GetState() == gavelv1.StageState_STAGE_STATE_OPEN && stage.GetCommitted() > 0
	found.updatable = then.out == hashOf(r.work.sharedOut) && related && (!unpublished || r.keptResults(then))
	return found
}

// keptResults tells whether a run left what --incremental needs to keep its unpublished results. The first release kept no
// journal. On S3 only an incremental run keeps local copies, and a pending upload cannot be read back.
func (r *runner) keptResults(f fingerprint) bool {
	return exists(journalDir(r.privateDir())) && (f.scripts != "" || !publish.InBucket(r.Out))
}

// restartFlag gives the flag that allows the earlier run to be discarded after an error, or "".
func (r *runner) restartFlag(err error) string {
	switch clash, isConflict := errors.AsType[conflict](err); {
	case r.Incremental && clash.updatable:
		return "--incremental"
	case r.Overwrite && (isConflict || errors.Is(err, driver.ErrOccupied)):
		return "--overwrite"
	}
	return ""
}

// explain adds what the user can do about an error.
func (r *runner) explain(err error) error {
	if failure, ok := errors.AsType[*driver.TaskError](err); ok {
		return r.explainFailure(failure)
	}
	if damage, ok := errors.AsType[*cluster.DamageError](err); ok {
		return fmt.Errorf("the record of this job's commits is unusable: %s: %w\nRemove %q, and run again with --overwrite. "+
			"With --incremental instead, finished tasks do not run again", damage.File, damage.Cause, r.nodeDir())
	}
	switch clash, isConflict := errors.AsType[conflict](err); {
	case errors.Is(err, driver.ErrOccupied):
		return r.explainOccupied(err)
	case clash.updatable:
		return fmt.Errorf("%w\n%s", err, restartAdvice)
	case isConflict:
		return fmt.Errorf("%w\nPass --overwrite to discard that run and start again", err)
	}
	return err
}

const restartAdvice = "Pass --overwrite to discard that run and start again, or --incremental to keep the results that are still valid"

func (r *runner) explainFailure(failure *driver.TaskError) error {
	advice := ""
	if _, exited := errors.AsType[*CommandError](failure); exited || r.KeepGoing {
		advice = "\nFinished tasks stay committed: run the same command again to resume"
		if !r.Incremental && !publish.InBucket(r.Out) {
			advice += ". If you fix or drop an input, add --incremental"
		}
	}
	if !r.KeepGoing {
		return fmt.Errorf("the task for %q failed: %w%s", r.inputPath(failure.Attempt.Partition), failure.Err, advice)
	}
	slices.SortFunc(r.givenUp, func(a, b *driver.TaskError) int { return cmp.Compare(a.Attempt.Partition, b.Attempt.Partition) })
	var list strings.Builder
	for _, failure := range r.givenUp {
		fmt.Fprintf(&list, "\n  %q: %v", r.inputPath(failure.Attempt.Partition), failure.Err)
	}
	return fmt.Errorf("nothing is published, since the tasks for %d of %d inputs failed:%s%s", len(r.givenUp), len(r.work.Inputs), &list, advice)
}

// explainOccupied adds advice to ErrOccupied. It first checks whether the earlier run kept its commits elsewhere: on
// servers where this run has none, or the other way round.
func (r *runner) explainOccupied(err error) error {
	saved := loadWork(r.localDir)
	switch then, unknown := parseFingerprint(saved.Fingerprint); {
	case unknown != nil:
	case then.embedded() && len(r.Servers) > 0:
		return fmt.Errorf("%w\nThe earlier run there had no servers. To resume it, leave out --servers, and unset GAVEL_SERVERS", err)
	case !then.embedded() && len(r.Servers) == 0:
		return fmt.Errorf("%w\nThe earlier run there had servers. To resume it, give the same --servers or GAVEL_SERVERS", err)
	case saved.Fingerprint != r.work.Fingerprint && !r.Incremental:
		return fmt.Errorf("%w\nAlso, %s\n%s", err, r.work.changeSince(saved.Fingerprint, saved), restartAdvice)
	}
	return fmt.Errorf("%w\nGive another directory, or pass --overwrite: it replaces files of the same names and "+
		"earlier Gavel output, and keeps the rest", err)
}

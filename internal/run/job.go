package run

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/durable"
)

// maxRestarts ends a fight between two copies that each overwrite the other.
const maxRestarts = 3

func jobNotFound(err error) bool {
	return client.Reason(err) == gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND
}

func (r *runner) runJob(ctx context.Context) (Summary, error) {
	if _, err := r.client.GetJob(ctx, &gavelv1.GetJobRequest{Job: r.Job}); jobNotFound(err) { // The servers may have forgotten it.
		if summary := r.finishedEarlier(ctx); summary.AlreadyDone {
			return summary, nil
		}
	}
	if err := r.checkJobIsOurKind(ctx); err != nil {
		return Summary{}, err
	}
	// Check before acquiring: a run that is bound to fail must not wait as a standby, let alone take the job from a healthy
	// driver.
	_, _, err := r.output.Check(ctx, r.client, r.Job, r.stage)
	if err = r.diagnose(ctx, err); err != nil && r.restartFlag(err) == "" {
		return Summary{}, err
	}
	for restarts := 0; ; restarts++ {
		summary, discard, err := r.drive(ctx, restarts == maxRestarts)
		if r.restartFlag(err) == "" || restarts == maxRestarts {
			return summary, err
		}
		r.reporter.Restarting(r.restartFlag(err), err.Error())
		if err := discard(); err != nil {
			return Summary{}, err
		}
	}
}

// drive acquires the job and takes it to its end. After an error that --overwrite or --incremental overrides, it still
// holds the job unless this is the last try, and calling discard frees the job's name.
func (r *runner) drive(ctx context.Context, last bool) (summary Summary, discard func() error, err error) {
	host, _ := os.Hostname() // It is only for people to read.
	job, err := driver.Acquire(ctx, r.client, r.Job, driver.Options{
		Host: strings.ToValidUTF8(host, "?"), TTL: r.TTL, Takeover: r.Takeover, Logger: r.logger,
		OnStandby: func(current string) { r.reporter.Standby(r.Job, current) },
	})
	if errors.Is(err, driver.ErrAlreadySucceeded) || errors.Is(err, driver.ErrAlreadyFailed) {
		return r.checkFinished(ctx, last)
	} else if err != nil {
		return summary, nil, err
	}

	summary, err = r.write(job)
	if err = r.diagnose(ctx, err); last || r.restartFlag(err) == "" {
		if failed := job.Release(); failed != nil {
			r.logger.Warn("cannot release the job, so the next run waits for its lease to lapse", "error", failed)
		}
	}
	return summary, func() error { return job.Discard("gavel run " + r.restartFlag(err)) }, err
}

func (r *runner) write(job *driver.Job) (summary Summary, err error) {
	if err := r.checkBeforeWriting(job.Context()); err != nil {
		return summary, err
	}
	for _, path := range r.work.editedScripts {
		r.logger.Warn("a file that the command names has changed; tasks committed before that do not run again", "file", path)
	}
	if err := errors.Join(durable.MkdirAll(r.privateDir(), r.dirMode()), r.work.save(r.localDir)); err != nil {
		return summary, err
	}
	if r.output.WorkDir == "" {
		r.output.WorkDir = r.findWorkDir()
	}
	t := &tasks{spec: r.Spec, work: r.work, reporter: r.reporter, logger: r.logger, scripts: scriptWatch{scripts: slices.Clone(r.work.Scripts)}}
	if t.guard, err = startGuard(); err != nil {
		return summary, fmt.Errorf("cannot start the process that ends the tasks if this one is killed: %w", err)
	}
	defer t.guard.dismiss()
	if t.results, err = openResults(r.privateDir(), r.published, r.Incremental); err != nil {
		return summary, err
	}
	defer func() { r.warnOfJournal(t.results.journal.close()) }()

	r.givenUp = nil
	if summary.Files, err = job.Write(r.stage, r.output, t.run); err != nil {
		return summary, err
	}
	for range t.results.reused.Range {
		summary.Reused++
	}
	r.warnOfJournal(t.results.forgetAllBut(r.work.partitionsByKey(), summary.Files))
	return summary, job.Finish()
}

func (r *runner) warnOfJournal(err error) {
	if err != nil {
		r.logger.Warn("cannot update the record of results that --incremental uses", "error", err)
	}
}

// checkBeforeWriting repeats the first checks, since a standby may have waited long.
func (r *runner) checkBeforeWriting(ctx context.Context) error {
	if err := r.checkJobIsOurKind(ctx); err != nil {
		return err
	}
	if r.Incremental { // Save the staged files first: a failed check discards the earlier run, and its staging may then be swept.
		staged, err := r.published.StagedFiles()
		if err == nil {
			err = keep(keptDir(r.privateDir()), staged)
		}
		if err != nil {
			return err
		}
	}
	_, _, err := r.checkOutput(ctx)
	return err
}

func (r *runner) checkOutput(ctx context.Context) (files []driver.File, published bool, err error) {
	if files, published, err = r.output.Check(ctx, r.client, r.Job, r.stage); published {
		err = r.checkContent(ctx, files)
	}
	return files, published, err
}

func (r *runner) checkFinished(ctx context.Context, last bool) (summary Summary, discard func() error, err error) {
	// Read the run's id before judging the run, so that discard can never delete a later run of the same name.
	job, err := r.client.GetJob(ctx, &gavelv1.GetJobRequest{Job: r.Job})
	if jobNotFound(err) || err == nil && job.GetOutcome() == gavelv1.Outcome_OUTCOME_UNSPECIFIED {
		return r.drive(ctx, last) // It was deleted just now.
	} else if err != nil {
		return summary, nil, err
	}
	discard = func() error {
		_, err := r.client.DeleteJob(ctx, &gavelv1.DeleteJobRequest{Job: r.Job, RunId: job.GetRunId()})
		return err
	}
	if err := r.checkJobIsOurKind(ctx); err != nil {
		return summary, nil, err
	}
	if job.GetOutcome() != gavelv1.Outcome_OUTCOME_SUCCEEDED {
		return summary, discard, r.diagnose(ctx, driver.ErrAlreadyFailed)
	}
	summary.Files, summary.AlreadyDone, err = r.checkOutput(ctx)
	if err == nil && !summary.AlreadyDone {
		err = fmt.Errorf("%w: it is recorded as succeeded, but published nothing", driver.ErrOutputMissing)
	}
	return summary, discard, r.diagnose(ctx, err)
}

// checkJobIsOurKind keeps a mistyped --job from finishing another program's job, and so dropping its commits.
func (r *runner) checkJobIsOurKind(ctx context.Context) error {
	stages, err := r.client.ListAllStages(ctx, r.Job)
	if jobNotFound(err) {
		return nil
	}
	for _, stage := range stages {
		if stage.GetStage() != stageName {
			return fmt.Errorf("job %q is another program's, with a stage %q: give another --job", r.Job, stage.GetStage())
		}
	}
	return err
}

// Package run is "gavel run": xargs with exactly-once output. It is also the reference example of a driver.
package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/go-hclog"

	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/publish"
)

const stageName = "tasks"

// Reporter is told what happens. Only Stderr is called concurrently.
type Reporter interface {
	Standby(job, driver string)
	// Restarting is told that the earlier run is being discarded, with the flag that allows it.
	Restarting(flag, why string)
	// Watching is told which paths, besides each task's input, the results of an incremental run depend on.
	Watching(paths []string)
	Progress(committed, total int)
	Failed(input string, failure *driver.TaskError)
	// Stderr gets what a successful attempt wrote to its standard error.
	Stderr(text []byte)
}

// Summary describes a run that succeeded.
type Summary struct {
	Tasks int
	// Reused counts the tasks that this invocation committed by copying an earlier result, without running the command.
	Reused int
	Files  []driver.File
	// AlreadyDone is set if this invocation changed nothing.
	AlreadyDone bool
}

type runner struct {
	Spec
	reporter Reporter
	logger   hclog.Logger

	// localDir is the output directory or, for S3, the local directory from BucketDir.
	localDir string
	work     *work
	stage    driver.Stage
	output   driver.Output
	// published reads the output.
	published *publish.Output
	client    *client.Client
	// givenUp has the tasks that failed for good.
	givenUp []*driver.TaskError
}

// Run brings the output directory to its final state, from wherever an earlier run left it.
func Run(ctx context.Context, spec Spec, reporter Reporter, logger hclog.Logger) (summary Summary, err error) {
	if err := spec.check(); err != nil {
		return summary, UsageError{err}
	}
	r := &runner{Spec: spec, reporter: reporter, logger: logger}
	if err := r.prepare(ctx); err != nil {
		return summary, err
	}
	if len(r.Servers) > 0 {
		summary, err = r.runWithServers(ctx)
	} else {
		summary, err = r.runEmbedded(ctx)
	}
	summary.Tasks = len(r.work.Inputs)
	return summary, err
}

// prepare reads the inputs and describes the stage. It changes nothing.
func (r *runner) prepare(ctx context.Context) (err error) {
	if r.Out, err = publish.Resolve(r.Out); err != nil {
		return fmt.Errorf("the output directory: %w", err)
	}
	r.localDir = r.Out
	r.output = driver.Output{
		Dir: r.Out, WorkDir: r.WorkDir, Overwrite: r.Overwrite, Update: r.Incremental, EmptySuccess: r.EmptySuccess, Input: r.inputPath,
	}
	if publish.InBucket(r.Out) {
		if err := r.useBucket(ctx); err != nil {
			return err
		}
	}
	if r.work, err = describeWork(ctx, r.Spec, r.localDir); err != nil {
		return err
	}
	if r.Incremental {
		r.reporter.Watching(r.work.watched(r.Spec))
	}
	r.Job = cmp.Or(r.Job, r.work.defaultJob())
	r.stage = driver.Stage{
		Name: stageName, Partitions: len(r.work.Inputs), Fingerprint: r.work.Fingerprint,
		Parallel: r.Parallel, MaxAttempts: r.Attempts, Speculate: r.Speculate, KeepGoing: r.KeepGoing,
		OnProgress: func(committed int) { r.reporter.Progress(committed, len(r.work.Inputs)) },
		OnFailure:  r.taskFailed,
	}
	r.published, err = publish.Open(ctx, publish.Config{Dir: r.Out, S3: r.output.S3})
	return err
}

func (r *runner) inputPath(partition int) string {
	return r.work.Inputs[partition].Path
}

func (r *runner) taskFailed(failure *driver.TaskError) {
	if failure.Final {
		r.givenUp = append(r.givenUp, failure)
	}
	r.reporter.Failed(r.inputPath(failure.Attempt.Partition), failure)
}

func (r *runner) runWithServers(ctx context.Context) (Summary, error) {
	disconnect, err := r.connectToServers(ctx)
	if err != nil {
		return Summary{}, err
	}
	summary, err := r.runJob(ctx)
	return summary, cmp.Or(disconnect(), r.explain(err))
}

func (r *runner) runEmbedded(ctx context.Context) (summary Summary, err error) {
	closeNode, err := r.openNode()
	if errors.Is(err, cluster.ErrLocked) {
		return summary, fmt.Errorf("another gavel run is using %q; to have a standby, give both --servers", r.Out)
	} else if err != nil { // The output may be read-only, or its node damaged or dropped.
		if summary = r.finishedEarlier(ctx); summary.AlreadyDone {
			return summary, nil
		}
		return summary, r.explain(err)
	}
	if summary, err = r.runJob(ctx); err == nil && !summary.AlreadyDone {
		if err := r.dropLargeNode(); err != nil {
			r.logger.Warn("cannot remove the finished job's commits", "error", err)
		}
	}
	return summary, r.explain(cmp.Or(closeNode(), err)) // If the node failed, that is the cause.
}

// finishedEarlier tells from the output alone whether the work is already done. It ignores errors, since running the job
// then reports them.
func (r *runner) finishedEarlier(ctx context.Context) Summary {
	published, err := r.published.Finished(ctx, r.Job, r.work.Fingerprint)
	files := make([]driver.File, len(published))
	for i, file := range published {
		files[i] = driver.File(file)
	}
	if err != nil || r.checkContent(ctx, files) != nil {
		return Summary{}
	}
	return Summary{Files: files, AlreadyDone: true}
}

// checkContent checks the files' hashes in an incremental run, so that the run repairs a file that was edited but kept its size.
func (r *runner) checkContent(ctx context.Context, files []driver.File) error {
	if !r.Incremental {
		return nil
	}
	published := make([]publish.File, len(files))
	for i, file := range files {
		published[i] = publish.File(file)
	}
	return r.published.CheckContent(ctx, published)
}

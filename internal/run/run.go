// Package run is "gavel run": xargs with exactly-once output, and the reference for a driver.
package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/paths"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/internal/publish"
)

const (
	stageName = "tasks"
	// maxRestarts ends a fight between two copies that each overwrite the other.
	maxRestarts = 3
)

// Spec is one invocation.
type Spec struct {
	Out     string
	Inputs  []string
	Command []string
	// Name is the template for the names of the tasks' standard outputs.
	Name string
	// WorkDir is for an Out on S3. The default is in the user's cache directory.
	WorkDir string

	// Without Servers, a node is embedded in Out, or for S3 in WorkDir.
	Servers     []string
	Credentials string
	Job         string
	TTL         time.Duration
	// ConnectTimeout bounds the wait for the servers' first answer. Later outages are waited out.
	ConnectTimeout time.Duration

	Parallel, Attempts             int
	Speculate, Takeover, Overwrite bool
}

// Reporter is told what happens. Only Stderr is called concurrently.
type Reporter interface {
	Standby(job, driver string)
	Restarting(why string)
	Progress(committed, total int)
	Failed(input string, failure *driver.TaskError)
	// Stderr gets what a successful attempt wrote there.
	Stderr(text []byte)
}

// Summary is how a run ended well.
type Summary struct {
	Tasks int
	Files []driver.File
	// AlreadyDone is set if this invocation changed nothing.
	AlreadyDone bool
}

type runner struct {
	Spec
	reporter Reporter
	logger   hclog.Logger

	// localDir is the output directory or, for S3, the local one that stands in for it.
	localDir string
	work     *work
	stage    driver.Stage
	output   driver.Output
	client   *client.Client
}

// Run brings the output directory to its final state, from wherever an earlier run left it.
func Run(ctx context.Context, spec Spec, reporter Reporter, logger hclog.Logger) (summary Summary, err error) {
	if spec.Out, err = publish.Resolve(spec.Out); err != nil {
		return summary, fmt.Errorf("the output directory: %w", err)
	}
	r := &runner{Spec: spec, reporter: reporter, logger: logger, localDir: spec.Out}
	r.output = driver.Output{Dir: spec.Out, Overwrite: spec.Overwrite, Input: r.inputPath}
	if publish.InBucket(spec.Out) {
		if err := r.useBucket(ctx); err != nil {
			return summary, err
		}
	}
	if r.work, err = describeWork(ctx, spec, r.localDir); err != nil {
		return summary, err
	}
	r.Job = cmp.Or(spec.Job, r.work.defaultJob())
	r.stage = driver.Stage{
		Name: stageName, Partitions: len(r.work.Inputs), Fingerprint: r.work.Fingerprint,
		Parallel: spec.Parallel, MaxAttempts: spec.Attempts, Speculate: spec.Speculate,
		OnProgress: func(committed int) { reporter.Progress(committed, len(r.work.Inputs)) },
		OnFailure:  func(failure *driver.TaskError) { reporter.Failed(r.inputPath(failure.Attempt.Partition), failure) },
	}
	if err := fsm.Validate(&gavelv1.Call{Request: &gavelv1.Call_GetJob{GetJob: &gavelv1.GetJobRequest{Job: r.Job}}}); err != nil {
		return summary, errors.New(err.GetMessage())
	}

	disconnect, err := r.connect(ctx)
	if err != nil {
		return summary, err
	}
	summary, err = r.run(ctx)
	summary.Tasks = len(r.work.Inputs)
	return summary, cmp.Or(disconnect(), err) // If the embedded node failed, that is the cause.
}

func (r *runner) useBucket(ctx context.Context) (err error) {
	if r.WorkDir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return fmt.Errorf("an output on S3 needs a --work-dir: %w", err)
		}
		r.WorkDir = filepath.Join(cache, "gavel")
	}
	if r.localDir, err = paths.Real(filepath.Join(r.WorkDir, hashOf(r.Out))); err != nil {
		return fmt.Errorf("the work directory: %w", err)
	}
	r.output.WorkDir = filepath.Join(r.localDir, driver.PrivateDir)
	r.output.S3, err = publish.NewS3Client(ctx)
	return err
}

func (r *runner) inputPath(partition int) string {
	return r.work.Inputs[partition].Path
}

func (r *runner) connect(ctx context.Context) (disconnect func() error, err error) {
	if len(r.Servers) > 0 {
		if r.client, err = client.New(client.Config{Servers: r.Servers, Credentials: r.Credentials, Logger: r.logger}); err != nil {
			return nil, err
		}
		first, cancel := context.WithTimeout(ctx, r.ConnectTimeout)
		defer cancel()
		if _, err := r.client.ListJobs(first, &gavelv1.ListJobsRequest{Prefix: r.Job, PageSize: 1}); protocol.Refusal(err) != nil {
			return nil, errors.Join(err, r.client.Close())
		} else if err != nil {
			return nil, errors.Join(fmt.Errorf("cannot reach the cluster within %v: %w", r.ConnectTimeout, err), r.client.Close())
		}
		return r.client.Close, nil
	}

	dataDir := filepath.Join(r.localDir, driver.PrivateDir, "node")
	if _, err := os.Stat(dataDir); err != nil { // Leave nothing behind in a directory that will be refused.
		if err := r.output.CheckEmpty(); err != nil {
			return nil, r.explain(ctx, err)
		}
	}
	node, err := cluster.Open(cluster.Config{DataDir: dataDir})
	if errors.Is(err, cluster.ErrLocked) {
		return nil, fmt.Errorf("another gavel run is using %q; to have a standby, give both --servers", r.Out)
	} else if err != nil {
		return nil, err
	}
	r.client = node.Client()
	r.Takeover = true // The last driver held the lock that this one now has, so it is dead.
	return node.Close, nil
}

func (r *runner) run(ctx context.Context) (Summary, error) {
	if err := r.checkJobIsOurKind(ctx); err != nil {
		return Summary{}, err
	}
	// A mistaken command must not wait as a standby, let alone take the job from a healthy driver.
	if _, _, err := r.output.Check(ctx, r.client, r.Job, r.stage); err != nil && !r.overwrites(err) {
		return Summary{}, r.explain(ctx, err)
	}
	for restarts := 0; ; restarts++ {
		summary, discard, err := r.drive(ctx, restarts == maxRestarts)
		if !r.overwrites(err) || restarts == maxRestarts {
			return summary, r.explain(ctx, err)
		}
		r.reporter.Restarting(r.cause(ctx, err))
		if err := discard(); err != nil {
			return Summary{}, err
		}
	}
}

// drive takes the job to its end. After an error that --overwrite overrides, unless this is the last try, it still
// holds the job, and discard frees its name.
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

	summary.Files, err = r.write(job)
	if last || !r.overwrites(err) {
		if failed := job.Release(); failed != nil {
			r.logger.Warn("cannot release the job, so the next run waits for its lease to lapse", "error", failed)
		}
	}
	return summary, func() error { return job.Discard("gavel run --overwrite") }, err
}

func (r *runner) write(job *driver.Job) ([]driver.File, error) {
	// Both again, since a standby may have waited long.
	if err := r.checkJobIsOurKind(job.Context()); err != nil {
		return nil, err
	}
	if _, _, err := r.output.Check(job.Context(), r.client, r.Job, r.stage); err != nil {
		return nil, err
	}
	for _, path := range r.work.editedScripts {
		r.logger.Warn("a file that the command names has changed; tasks committed before that do not run again", "file", path)
	}
	if err := r.work.save(r.localDir); err != nil {
		return nil, err
	}
	files, err := job.Write(r.stage, r.output, r.runTask)
	if err != nil {
		return nil, err
	}
	return files, job.Finish()
}

func (r *runner) checkFinished(ctx context.Context, last bool) (summary Summary, discard func() error, err error) {
	// The run is named before it is judged, so that a later and better one is never the one deleted.
	job, err := r.client.GetJob(ctx, &gavelv1.GetJobRequest{Job: r.Job})
	if client.Reason(err) == gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND || err == nil && job.GetOutcome() == gavelv1.Outcome_OUTCOME_UNSPECIFIED {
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
		return summary, discard, driver.ErrAlreadyFailed
	}
	summary.Files, summary.AlreadyDone, err = r.output.Check(ctx, r.client, r.Job, r.stage)
	if err == nil && !summary.AlreadyDone {
		err = fmt.Errorf("%w: it is recorded as succeeded, but published nothing", driver.ErrOutputMissing)
	}
	return summary, discard, err
}

// checkJobIsOurKind keeps a mistyped --job from finishing another program's job, and so dropping its commits.
func (r *runner) checkJobIsOurKind(ctx context.Context) error {
	stages, err := r.client.ListAllStages(ctx, r.Job)
	if client.Reason(err) == gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND {
		return nil
	}
	for _, stage := range stages {
		if stage.GetStage() != stageName {
			return fmt.Errorf("job %q is another program's, with a stage %q: give another --job", r.Job, stage.GetStage())
		}
	}
	return err
}

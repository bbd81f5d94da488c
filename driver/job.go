package driver

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

const (
	watchFor = time.Minute
	// watchRest is a watcher's pause between reads. Every commit changes the job, and every read takes an entry in the Raft log.
	watchRest = 100 * time.Millisecond
	// releasePatience is short, since a lease that is not released soon lapses anyway.
	releasePatience = 5 * time.Second
)

var errReleased = errors.New("the driver has let go of the job")

// Options are the choices in acquiring a job. The zero value gives the defaults.
type Options struct {
	// TTL is the length of the lease: how long a standby waits after this driver falls silent. If the driver's process
	// ends, the servers notice, and the standby usually waits only half a second. The default is 10 seconds. A lease that
	// lapses by mistake costs a takeover, never a wrong result.
	TTL time.Duration
	// Takeover replaces a live driver at once, instead of waiting as its standby.
	Takeover bool
	// Settings are the job's policy for hosts that leave. Nil means the defaults.
	Settings *gavelv1.JobSettings
	// ExcludeOnFailure is off if nil. It affects only stages that are [Stage.OnExecutors].
	ExcludeOnFailure *ExcludeOnFailure
	// Host is the cluster's name for this machine, where tasks run unless their stage is [Stage.OnExecutors]. If Host is
	// set, the commits of those tasks name it, except in a shuffle.
	Host string
	// CopyOutput, if set, is used to move the job's shuffle outputs off each decommissioning host. The host can then go
	// before the outputs are read, and nothing is recomputed.
	CopyOutput CopyFunc
	// OnStandby is called with the name of each driver that this one waits for.
	OnStandby func(driver string)
	// Logger may be nil, which logs nothing.
	Logger hclog.Logger
}

// Job is a job that this driver holds. Its methods are safe for concurrent use on different stages.
type Job struct {
	client       *client.Client
	name         string
	epoch, runID uint64
	logger       hclog.Logger

	policy           protocol.Policy
	excludeOnFailure *ExcludeOnFailure
	hosts            *Hosts
	// hasSecondLevel tells whether the cluster was at feature level 2 or more when the job was acquired.
	hasSecondLevel bool
	// mover is nil unless outputs are moved.
	mover *mover
	moves moves

	host     string
	reporter *reporter

	ctx     context.Context
	end     context.CancelCauseFunc
	keepers sync.WaitGroup
	// closed is set once there is no lease left to release.
	closed atomic.Bool

	mu                sync.Mutex
	nextStageAttempts map[string]int32
}

// Acquire returns once the caller is the job's driver, which may mean waiting for another driver to die or give up. It
// fails with [ErrAlreadySucceeded] or [ErrAlreadyFailed] if the job finishes first. The context bounds the wait, and is
// also the parent of [Job.Context]. Call [Job.Release] when done.
func Acquire(ctx context.Context, c *client.Client, name string, options Options) (_ *Job, err error) {
	if options.ExcludeOnFailure, err = options.ExcludeOnFailure.withDefaults(); err != nil {
		return nil, err
	}
	options.TTL, options.Logger = cmp.Or(options.TTL, fsm.DefaultTTL), cmp.Or(options.Logger, hclog.NewNullLogger())
	request := &gavelv1.AcquireJobRequest{Job: name, Ttl: durationpb.New(options.TTL), Settings: options.Settings}
	var awaited string
	for {
		request.Driver = newDriverName()
		reply, err := c.AcquireJob(ctx, request)
		switch {
		case err != nil:
			return nil, err
		case reply.GetAcquired():
			return hold(ctx, c, name, reply, options), nil
		case reply.GetOutcome() == gavelv1.Outcome_OUTCOME_SUCCEEDED:
			return nil, ErrAlreadySucceeded
		case reply.GetOutcome() != gavelv1.Outcome_OUTCOME_UNSPECIFIED:
			return nil, ErrAlreadyFailed
		case options.Takeover:
			request.ReplaceEpoch = reply.GetEpoch()
			continue
		}
		if options.OnStandby != nil && reply.GetDriver() != awaited {
			options.OnStandby(reply.GetDriver())
		}
		awaited = reply.GetDriver()
		err = watchJob(ctx, c, name, func(job *gavelv1.GetJobResponse) bool {
			return job.GetLease() != gavelv1.LeaseState_LEASE_STATE_LIVE || job.GetEpoch() != reply.GetEpoch()
		})
		if err != nil {
			return nil, err
		}
	}
}

// newDriverName tells an operator where the driver runs, and is new for each acquisition.
func newDriverName() string {
	host, _ := os.Hostname() // The name is unique without it.
	return fmt.Sprintf("%s/%d/%s", host, os.Getpid(), rand.Text()[:12])
}

// watchJob returns once the job meets a condition, or is deleted.
func watchJob(ctx context.Context, c *client.Client, name string, until func(*gavelv1.GetJobResponse) bool) error {
	request := &gavelv1.GetJobRequest{Job: name, Wait: durationpb.New(watchFor)}
	for {
		job, err := c.GetJob(ctx, request)
		switch {
		case client.Reason(err) == gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND:
			return nil
		case err != nil || until(job):
			return err
		}
		request.AfterRevision = job.GetRevision()
		if err := sleep(ctx, watchRest); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func hold(ctx context.Context, c *client.Client, name string, reply *gavelv1.AcquireJobResponse, options Options) *Job {
	j := &Job{
		client: c, name: name, epoch: reply.GetEpoch(), runID: reply.GetRunId(), logger: options.Logger,
		policy: protocol.PolicyOf(options.Settings), excludeOnFailure: options.ExcludeOnFailure, nextStageAttempts: map[string]int32{},
	}
	j.hosts, j.hasSecondLevel = newHosts(j), reply.GetFeatureLevel() >= 2
	j.host, j.reporter = options.Host, newReporter(j)
	keepers := []func() error{j.hosts.watch, j.hosts.keepReleasing, j.reporter.keepSending}
	if options.CopyOutput != nil && j.hasSecondLevel {
		j.mover = newMover(j, options.CopyOutput)
		keepers = append(keepers, j.mover.run)
	} else if options.CopyOutput != nil {
		j.logger.Warn("this driver will move no outputs, since the cluster's servers are not all upgraded")
	}
	j.ctx, j.end = context.WithCancelCause(ctx)
	j.logger.Debug("acquired the job", "job", name, "epoch", j.epoch, "run", j.runID)
	j.keepers.Go(func() {
		for sleep(j.ctx, options.TTL/3) == nil {
			err := j.renew()
			if client.Reason(err) == gavelv1.ErrorReason_ERROR_REASON_JOB_FINISHED {
				return // This driver's own Finish is still waiting for its reply, so the context must not end.
			} else if err != nil {
				j.end(j.explain(err))
			}
		}
	})
	j.keepers.Go(func() {
		for request := (&gavelv1.AttendJobRequest{Job: name, Epoch: j.epoch, Wait: durationpb.New(watchFor)}); j.ctx.Err() == nil; {
			if _, err := c.AttendJob(j.ctx, request); err != nil {
				j.end(j.explain(err))
			}
		}
	})
	for _, keep := range keepers {
		j.keepers.Go(func() {
			// If the job is not found, it was deleted. AttendJob above then gives the clearer error.
			if err := keep(); client.Reason(err) != gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND {
				j.end(err)
			}
		})
	}
	return j
}

// renew extends the lease. Its success also proves that this driver held the job during all its earlier calls.
func (j *Job) renew() error {
	_, err := j.client.RenewJob(j.ctx, &gavelv1.RenewJobRequest{Job: j.name, Epoch: j.epoch})
	return err
}

// Context ends when the driver is fenced, with [ErrFenced] as its cause, or when the driver releases or finishes the job.
// It survives an outage of the cluster and a lapse of the lease, since neither lets a wrong commit through.
func (j *Job) Context() context.Context { return j.ctx }

// Name is the job's name.
func (j *Job) Name() string { return j.name }

// Epoch is this driver's epoch, for calls that are made directly through the client.
func (j *Job) Epoch() uint64 { return j.epoch }

// RunID is the same for every driver of the job, until the job is deleted.
func (j *Job) RunID() uint64 { return j.runID }

// explain replaces an error with the cause of the end of the job's context, if that has ended, since the error then most
// likely follows from it. An error that says that the driver is fenced ends the context first.
func (j *Job) explain(err error) error {
	if client.Reason(err) == gavelv1.ErrorReason_ERROR_REASON_FENCED {
		j.end(ErrFenced)
	}
	if err != nil && j.ctx.Err() != nil {
		return context.Cause(j.ctx)
	}
	return err
}

// Finish records that the job has succeeded. From then on, [Acquire] says so.
func (j *Job) Finish() error {
	return j.finish(gavelv1.Outcome_OUTCOME_SUCCEEDED)
}

// Fail records that the job has failed for good, and drops its commits. To let a rerun resume, use [Job.Release].
func (j *Job) Fail() error {
	return j.finish(gavelv1.Outcome_OUTCOME_FAILED)
}

func (j *Job) finish(outcome gavelv1.Outcome) error {
	j.reporter.send(j.ctx, outcome == gavelv1.Outcome_OUTCOME_FAILED)
	if _, err := j.client.FinishJob(j.ctx, &gavelv1.FinishJobRequest{Job: j.name, Epoch: j.epoch, Outcome: outcome}); err != nil {
		return j.explain(err)
	}
	j.closed.Store(true)
	return j.Release()
}

// Release lets the next driver in at once, with every commit kept. It makes no call to the servers if the job has finished
// or been taken over, so it can be deferred. If the last stage to end had an error, the job's status shows that error as
// its failure.
func (j *Job) Release() error {
	j.end(errReleased)
	j.keepers.Wait()
	if j.closed.Swap(true) || errors.Is(context.Cause(j.ctx), ErrFenced) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(j.ctx), releasePatience)
	defer cancel()
	j.reporter.send(ctx, true)
	_, err := j.client.ReleaseJob(ctx, &gavelv1.ReleaseJobRequest{Job: j.name, Epoch: j.epoch})
	if client.Reason(err) == gavelv1.ErrorReason_ERROR_REASON_FENCED {
		return nil
	}
	return err
}

// Discard gives up the whole run, even in the middle of publishing, and frees the job's name. It touches no file.
func (j *Job) Discard(reason string) error {
	stages, err := j.client.ListAllStages(j.ctx, j.name)
	if err != nil {
		return j.explain(err)
	}
	for _, stage := range stages {
		if _, err := j.client.AbortStage(j.ctx, &gavelv1.AbortStageRequest{Job: j.name, Epoch: j.epoch, Stage: stage.GetStage(), Reason: reason}); err != nil {
			return j.explain(err)
		}
	}
	// Fail the job and do not release it, so that no standby acquires it before it is deleted.
	if err := j.Fail(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(j.ctx), releasePatience)
	defer cancel()
	_, err = j.client.DeleteJob(ctx, &gavelv1.DeleteJobRequest{Job: j.name, RunId: j.runID})
	return err
}

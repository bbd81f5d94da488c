package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/jepsen/internal/history"
)

// These begin the name of each job of [Drivers] and of [DriversOnS3]. A driver's token allows only names that begin with "run-".
const (
	DriversPrefix     = "run-drivers-"
	DriversOnS3Prefix = "run-s3-drivers-"
)

const (
	// outputDirs are written at once, so that a round which an outage holds up does not hold up the rest.
	outputDirs = 3
	// overwriteInterval is the least time between the starts of two rounds in one directory.
	overwriteInterval = 2 * time.Second
	// Narrow and wide jobs take turns. So a narrow job's plan removes two files whose names the next job uses again,
	// and a removal that comes late shows.
	narrowPartitions, widePartitions = 2, 4
)

// outputStore holds one output: in a directory, or under a prefix on S3.
type outputStore interface {
	// outputFor gives one driver its access to the output.
	outputFor(d *faultyDriver) driver.Output
	// read gives the content of every file outside _gavel.
	read(ctx context.Context) (map[string]string, error)
	// endRound adds to a round's last record what its drivers did to the store. All of them have ended.
	endRound(ctx context.Context, record *history.Output) error
	remove() error
}

// driversWorkload runs drivers of package driver in this process. Jobs overwrite each other's output, while their drivers die, or
// are held and wake after they were deposed.
type driversWorkload struct {
	jobPrefix string
	onS3      bool
	// newsDelay is how long a woken driver's connections to Gavel stay held. They bring the news that it was deposed,
	// and the worst case is a driver that acts first.
	newsDelay time.Duration
	open      func(name string) (outputStore, error)
}

func (w driversWorkload) work(ctx context.Context, env Env) error {
	scenarios := &scenarioDeck{dice: dice{rand.New(rand.NewPCG(env.Seed, 0))}, onS3: w.onS3}
	group, ctx := errgroup.WithContext(ctx)
	for i := range outputDirs {
		out := &outputDir{driversWorkload: w, env: env, name: fmt.Sprint("out", i+1)}
		group.Go(func() (err error) {
			if out.store, err = w.open(out.name); err != nil {
				return err
			}
			return out.overwriteUntilHealed(ctx, scenarios)
		})
	}
	return group.Wait()
}

// outputDir is one output, and the jobs that write it in turn.
type outputDir struct {
	driversWorkload
	env   Env
	name  string
	store outputStore
	jobs  int
	// running has the goroutines of every driver that has not ended.
	running sync.WaitGroup
}

func (o *outputDir) overwriteUntilHealed(ctx context.Context, scenarios *scenarioDeck) error {
	if err := o.play(ctx, o.newJob(widePartitions, jobScenario{})); err != nil {
		return err
	}
	for {
		next := time.After(overwriteInterval * time.Duration(max(1, o.env.Slowdown)))
		narrow, wide := scenarios.deal()
		if err := o.play(ctx, o.newJob(narrowPartitions, narrow), o.newJob(widePartitions, wide)); err != nil {
			return err
		}
		select {
		case <-o.env.Healed:
		case <-next:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		select {
		case <-o.env.Healed:
			// Rounds on S3 are slow, and a short run would miss some kinds.
			if !o.onS3 || scenarios.dealtEveryKind() {
				return o.store.remove()
			}
		default:
		}
	}
}

func (o *outputDir) newJob(partitions int, scenario jobScenario) *drivenJob {
	o.jobs++
	return &drivenJob{
		out: o, name: fmt.Sprintf("%s%s-%d", o.jobPrefix, o.name, o.jobs), partitions: partitions, scenario: scenario,
		winners: map[int][]string{},
	}
}

// play is one round. It runs jobs one after another, and records the directory after each that succeeds. Then it wakes
// the drivers that are still held, and records the directory again once all have ended.
func (o *outputDir) play(ctx context.Context, jobs ...*drivenJob) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	for i, job := range jobs {
		if i > 0 {
			job.earlier = jobs[i-1]
		}
		if job.drive(ctx, fail) {
			if err := o.record(ctx, job, false); err != nil {
				fail(err)
			}
		}
	}
	if ctx.Err() == nil {
		for _, job := range jobs {
			job.reach(replaced, anyEpoch)
		}
	}
	o.running.Wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if first := jobs[0]; len(first.scenario.faults) > 0 && first.faultsArmed == 0 {
		// A driver that loses the reply to an append finds its entry in the log, and skips that step.
		if step := first.scenario.faults[0].step; !o.onS3 || step != stepLogged && step != stepLoggedMark {
			return fmt.Errorf("no driver of %s logged %q, so its fault was never injected", first.name, step)
		}
	}
	return o.record(ctx, jobs[len(jobs)-1], true)
}

func (o *outputDir) record(ctx context.Context, job *drivenJob, roundIsOver bool) (err error) {
	output := &history.Output{Job: job.name, Partitions: job.partitions, End: o.env.Recorder.Now(), Winners: job.winnersHeard(), Constants: job.constants()}
	if output.Files, err = o.store.read(ctx); err == nil && roundIsOver {
		output.Job += ", once every driver had ended"
		err = o.store.endRound(ctx, output)
	}
	if err != nil {
		return fmt.Errorf("the output of %s: %w", job.name, err)
	}
	o.env.Recorder.Add(history.Record{Output: output})
	return nil
}

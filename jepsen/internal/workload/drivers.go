package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gavel/gavel/jepsen/internal/history"
)

// DriversPrefix begins the name of each job of [Drivers]. A driver's token allows only names that begin with "run-".
const DriversPrefix = "run-drivers-"

const (
	// outputDirs are written at once, so that a round which an outage holds up does not hold up the rest.
	outputDirs = 3
	// overwriteInterval is the least time between the starts of two rounds in one directory.
	overwriteInterval = 2 * time.Second
	// Narrow and wide jobs take turns. So a narrow job's plan removes two files whose names the next job uses again,
	// and a removal that comes late shows.
	narrowPartitions, widePartitions = 2, 4
)

// Drivers is the workload of package driver's own drivers, in this process. Jobs overwrite each other's output under a
// directory, while their drivers die, or are held and wake after they were deposed.
func Drivers(dir string) func(context.Context, Env) error {
	return func(ctx context.Context, env Env) error {
		scenarios := &scenarioDeck{dice: dice{rand.New(rand.NewPCG(env.Seed, 0))}}
		group, ctx := errgroup.WithContext(ctx)
		for i := range outputDirs {
			name := fmt.Sprint("out", i+1)
			out := &outputDir{env: env, name: name, path: filepath.Join(dir, name)}
			group.Go(func() error { return out.overwriteUntilHealed(ctx, scenarios) })
		}
		return group.Wait()
	}
}

// outputDir is one directory, and the jobs that write it in turn.
type outputDir struct {
	env        Env
	name, path string
	jobs       int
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
			return os.RemoveAll(o.path)
		default:
		}
	}
}

func (o *outputDir) newJob(partitions int, scenario jobScenario) *drivenJob {
	o.jobs++
	return &drivenJob{
		out: o, name: fmt.Sprintf("%s%s-%d", DriversPrefix, o.name, o.jobs), partitions: partitions, scenario: scenario,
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
			if err := o.record(job, job.name); err != nil {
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
		return fmt.Errorf("no driver of %s logged %q, so its fault was never injected", first.name, first.scenario.faults[0].step)
	}
	last := jobs[len(jobs)-1]
	return o.record(last, last.name+", once every driver had ended")
}

func (o *outputDir) record(job *drivenJob, title string) error {
	files, err := readOutput(o.path)
	if err != nil {
		return fmt.Errorf("the output of %s: %w", job.name, err)
	}
	recorder := o.env.Recorder
	recorder.Add(history.Record{Output: &history.Output{
		Job: title, Partitions: job.partitions, End: recorder.Now(), Winners: job.winnersHeard(), Files: files,
	}})
	return nil
}

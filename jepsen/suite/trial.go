package suite

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/gavel/gavel/jepsen/internal/history"
	"github.com/gavel/gavel/jepsen/internal/workload"
)

// settleTimeout ends a workload that is stuck on a healed cluster. It measures nothing.
const settleTimeout = 2 * time.Minute

type workloads map[string]func(context.Context, workload.Env) error

func inProcessWorkloads(dir string) workloads {
	return workloads{"commits": workload.Commits, "hosts": workload.Hosts, driversWorkload: workload.Drivers(filepath.Join(dir, driversWorkload))}
}

// trial is workloads under faults, on a real cluster or a simulated one.
type trial struct {
	run       history.Run
	env       workload.Env
	workloads workloads
	// inject returns once the cluster is healed.
	inject func(context.Context) error
}

// drive stops at the first problem, so that the logs end near its cause.
func (t trial) drive(ctx context.Context) {
	recorder := t.env.Recorder
	recorder.Add(history.Record{Run: &t.run})
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	healed := make(chan struct{})
	t.env.Healed = healed

	var workers, sampler sync.WaitGroup
	for name, work := range t.workloads {
		if slices.Contains(t.run.Workloads, name) {
			workers.Go(func() {
				if err := work(ctx, t.env); err != nil {
					stop(fmt.Errorf("the workload %s: %w", name, err))
				}
			})
		}
	}
	settled := make(chan struct{})
	sampler.Go(func() { sampleHashes(ctx, t.env, settled) })

	if err := t.inject(ctx); err != nil {
		stop(err)
	} else {
		t.run.Healed = recorder.Now()
		recorder.Add(history.Record{Run: &t.run})
		close(healed)
	}
	timeout := time.AfterFunc(settleTimeout, func() { stop(fmt.Errorf("a workload has not finished %v after healing", settleTimeout)) })
	workers.Wait()
	timeout.Stop()
	close(settled)
	sampler.Wait()
	if ctx.Err() != nil {
		recorder.Problemf("%v", context.Cause(ctx))
	}
}

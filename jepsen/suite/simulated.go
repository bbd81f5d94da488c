package suite

import (
	"context"
	"io"
	"path/filepath"
	"time"

	"github.com/gavel/gavel/internal/wire"
	"github.com/gavel/gavel/jepsen/internal/check"
	"github.com/gavel/gavel/jepsen/internal/history"
	"github.com/gavel/gavel/jepsen/internal/workload"
)

// Simulated describes a run against a cluster in this process, which the caller runs and breaks.
type Simulated struct {
	Dir  string
	Seed uint64
	// Time is how long Inject injects faults.
	Time time.Duration
	// Slowdown divides the workloads' rate of calls.
	Slowdown int
	// Addresses gives the servers' API addresses, always the same number of them.
	Addresses func() []string
	Dial      wire.DialFunc
	// Inject returns once the cluster is healed. Watch then runs until its context ends. An error from either fails the run.
	Inject func(context.Context, Journal) error
	Watch  func(context.Context) error
}

// Journal adds to a run's history.
type Journal struct{ recorder *history.Recorder }

// Fault records a fault that has just been undone. A fault that sets a server's date wrong must be of the kind "clock".
func (j Journal) Fault(kind, detail string, start time.Time) {
	now := j.recorder.Now()
	j.recorder.Add(history.Record{Fault: &history.Fault{Kind: kind, Detail: detail, Start: now - time.Since(start), End: now}})
}

// RunSimulated is [Run] with every workload that needs no process.
func RunSimulated(ctx context.Context, s Simulated) error {
	recorder, err := history.Create(filepath.Join(s.Dir, historyFile))
	if err != nil {
		return err
	}
	remote := wire.NewRemoteVia(s.Dial, nil)
	defer remote.Close()
	watching, stopWatching := context.WithCancel(ctx)
	watched := make(chan error, 1)
	trial{
		run:       history.Run{Seed: s.Seed, Workloads: []string{"commits", "hosts", driversWorkload}, Faulty: s.Time, Slowdown: s.Slowdown},
		env:       workload.Env{Recorder: recorder, Addresses: s.Addresses, Remote: remote, Dial: s.Dial, Slowdown: s.Slowdown, Seed: s.Seed},
		workloads: inProcessWorkloads(s.Dir),
		inject: func(ctx context.Context) error {
			err := s.Inject(ctx, Journal{recorder})
			if err != nil {
				watched <- nil
			} else {
				go func() { watched <- s.Watch(watching) }()
			}
			return err
		},
	}.drive(ctx)
	stopWatching()
	if err := <-watched; err != nil {
		recorder.Problemf("%v", err)
	}
	return recorder.Close()
}

// CountHandovers tells how many outputs were moved in a run, and how many graces held a drain through a fault.
func CountHandovers(dir string) (moves, graces int, err error) {
	h, err := history.Read(filepath.Join(dir, historyFile))
	if err != nil {
		return 0, 0, err
	}
	count := check.CountHandovers(h)
	return count.Moves, count.GracesThroughFaults, nil
}

// CheckSimulated is [Check] for one run of many. It writes a report only of a run that fails, and leaves it to the caller
// to demand enough traffic of them all.
func CheckSimulated(ctx context.Context, dir string, timeout time.Duration, out io.Writer) (passed bool, err error) {
	return judge(ctx, dir, timeout, out, true)
}

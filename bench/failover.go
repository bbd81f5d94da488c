package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gavel/gavel/internal/bench"
)

// fault strikes a leader, and returns a function that undoes the fault.
type fault struct {
	key      string
	cuttable bool
	strike   func(*cluster, *server) (heal func() error, _ error)
}

func faults() []fault {
	return []fault{
		{key: "kill", strike: func(_ *cluster, s *server) (func() error, error) {
			s.kill()
			return s.start, nil
		}},
		{key: "pause", strike: func(_ *cluster, s *server) (func() error, error) {
			return func() error { return s.signal(syscall.SIGCONT) }, s.signal(syscall.SIGSTOP)
		}},
		{key: "cut", cuttable: true, strike: func(c *cluster, s *server) (func() error, error) {
			c.cutter.cut.Store(s)
			return func() error { c.cutter.cut.Store(nil); return nil }, nil
		}},
	}
}

// spread is a set of times, in milliseconds.
type spread struct {
	Samples int     `json:"samples"`
	Median  float64 `json:"medianMillis"`
	Worst   float64 `json:"worstMillis"`
}

func spreadOf(times []time.Duration) spread {
	slices.Sort(times)
	count := len(times)
	return spread{Samples: count, Median: bench.Millis((times[(count-1)/2] + times[count/2]) / 2), Worst: bench.Millis(times[count-1])}
}

type gaps struct {
	Gavel spread `json:"gavel"`
	Etcd  spread `json:"etcd"`
	// TunedEtcd has a heartbeat of 20 ms and an election timeout of 200.
	TunedEtcd spread `json:"tunedEtcd,omitzero"`
}

// failovers is by fault.
type failovers map[string]gaps

func (r run) failOver(ctx context.Context) (_ result, err error) {
	all := failovers{}
	for _, f := range faults() {
		if !r.wants(f.key) {
			continue
		}
		var g gaps
		if g.Gavel, err = r.gavelGaps(ctx, f); err != nil {
			return nil, fmt.Errorf("%s on Gavel: %w", f.key, err)
		}
		if g.Etcd, err = r.etcdGaps(ctx, f); err == nil && f.key == "kill" {
			g.TunedEtcd, err = r.etcdGaps(ctx, f, "--heartbeat-interval", "20", "--election-timeout", "200")
		}
		if err != nil {
			return nil, fmt.Errorf("%s on etcd: %w", f.key, err)
		}
		all[f.key] = g
	}
	return all, nil
}

func (r run) gavelGaps(ctx context.Context, f fault) (spread, error) {
	c, err := r.startGavel(ctx, f.cuttable)
	if err != nil {
		return spread{}, err
	}
	defer c.close()
	return r.gaps(ctx, c, f, func(_ *server, use func(bench.System) error) error { return withJob(ctx, c, 1, use) })
}

func (r run) etcdGaps(ctx context.Context, f fault, flags ...string) (spread, error) {
	c, err := r.startEtcd(ctx, f.cuttable, flags...)
	if err != nil {
		return spread{}, err
	}
	defer c.close()
	return r.gaps(ctx, c, f, func(leader *server, use func(bench.System) error) error {
		followers := slices.DeleteFunc(slices.Clone(c.servers), func(s *server) bool { return s == leader })
		return withEtcd(ctx, followers, func(e *etcd) error { // etcd's client is even told which servers will survive.
			e.send = e.sendToAny
			return use(e)
		})
	})
}

func (r run) repeats() int {
	if r.short {
		return 2
	}
	return 20
}

func (r run) gaps(ctx context.Context, c *cluster, f fault, connect func(leader *server, use func(bench.System) error) error) (spread, error) {
	var times []time.Duration
	for range r.repeats() {
		leader, err := c.leader(ctx)
		if err != nil {
			return spread{}, err
		}
		err = connect(leader, func(system bench.System) error {
			gap, err := timeGap(ctx, system, c, leader, f)
			times = append(times, gap)
			return err
		})
		if err != nil {
			return spread{}, err
		}
	}
	r.logger.Info(f.key, "gaps", times)
	return spreadOf(times), nil
}

// timeGap strikes while one caller commits without a rest, and gives the longest time between two of its answers.
func timeGap(ctx context.Context, system bench.System, c *cluster, leader *server, f fault) (time.Duration, error) {
	const partitions, settling = 1_000_000, 300 * time.Millisecond
	ledger, err := system.NewLedger(ctx, partitions)
	if err != nil {
		return 0, err
	}
	round := bench.NewRound(ledger, partitions)
	stop, cancel := context.WithCancel(ctx)
	defer cancel()
	var sample bench.Sample
	var caller errgroup.Group
	caller.Go(func() (err error) {
		sample, err = round.Run(ctx, stop, 1)
		return err
	})
	sleep(ctx, settling+rand.N(settling)) // At any phase of the servers' timers.
	heal, err := f.strike(c, leader)
	sleep(ctx, settling)
	cancel() // The call under way still gets its answer.
	if err := errors.Join(err, caller.Wait(), round.Check(ctx)); err != nil {
		return 0, err
	}
	// Without this, a fault that did nothing would pass for the fastest failover.
	err = await(ctx, func(ctx context.Context) error {
		for _, s := range c.servers {
			if s == leader {
				continue
			} else if leads, _ := c.leads(ctx, s); leads { // It may also report the missing server.
				return nil
			}
		}
		return errors.New("no other server took the lead")
	})
	return sample.LongestGap(), errors.Join(err, heal())
}

func (f failovers) table() [][]any {
	rows := [][]any{{"FAULT", "GAVEL MS", "WORST", "ETCD MS", "WORST", "TUNED ETCD MS", "WORST"}}
	for _, fault := range faults() {
		if g, ran := f[fault.key]; ran {
			row := []any{fault.key, g.Gavel.Median, g.Gavel.Worst, g.Etcd.Median, g.Etcd.Worst}
			if g.TunedEtcd.Samples > 0 {
				row = append(row, g.TunedEtcd.Median, g.TunedEtcd.Worst)
			}
			rows = append(rows, row)
		}
	}
	return rows
}

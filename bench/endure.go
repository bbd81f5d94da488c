package main

import (
	"context"
	"math"
	"os"
	"os/exec"
	"runtime"
	"time"

	"github.com/gavel/gavel/internal/bench"
)

// period is a tenth of a long run.
type period struct {
	bench.Figures
	LongestGapMillis float64 `json:"longestGapMillis"`
	// DiskMiB is the most that any server took.
	DiskMiB   int64 `json:"diskMiB"`
	Elections int   `json:"elections"`
}

type periods []period

// endure is full load, beside a process that spins for each core.
func (r run) endure(ctx context.Context) (result, error) {
	length := time.Minute
	if r.short {
		length = 3 * time.Second
	}
	c, err := r.startGavel(ctx, false)
	if err != nil {
		return nil, err
	}
	defer c.close()
	shell, err := exec.LookPath("sh")
	if err != nil {
		return nil, err
	}
	for range runtime.NumCPU() {
		spinner := &process{args: []string{shell, "-c", "while :; do :; done"}, log: os.DevNull}
		if err := spinner.start(); err != nil {
			return nil, err
		}
		defer spinner.kill()
	}
	term, err := c.term(ctx)
	if err != nil {
		return nil, err
	}
	var all periods
	err = withJob(ctx, c, 1, func(job bench.System) error {
		for range 10 {
			p, err := c.endureFor(ctx, job, length)
			if err != nil {
				return err
			}
			newest, err := c.term(ctx)
			if err != nil {
				return err
			}
			p.Elections, term = newest-term, newest
			r.logger.Info("a tenth is over", "decisions", p.Decisions, "elections", p.Elections)
			all = append(all, p)
		}
		return nil
	})
	if len(all) == 0 {
		return nil, err
	}
	return all, err
}

func (c *cluster) term(ctx context.Context) (int, error) {
	var newest float64
	for _, s := range c.servers {
		gauges, err := s.gauges(ctx)
		if err != nil {
			return 0, err
		}
		newest = math.Max(newest, gauges[termGauge])
	}
	return int(newest), nil
}

func (c *cluster) endureFor(ctx context.Context, job bench.System, length time.Duration) (period, error) {
	watching, stop := context.WithCancel(ctx)
	peak := make(chan int64)
	go func() {
		var most int64
		for ; watching.Err() == nil; sleep(watching, 10*pollInterval) {
			for _, s := range c.servers {
				most = max(most, s.diskBytes())
			}
		}
		peak <- most
	}()
	var sample, next bench.Sample
	var err error
	for ; err == nil && sample.Elapsed < length; sample.Add(next) {
		next, err = churnOnce(ctx, job)
	}
	stop()
	return period{Figures: sample.Figures(), LongestGapMillis: bench.Millis(sample.LongestGap()), DiskMiB: <-peak >> 20}, err
}

func (all periods) table() [][]any {
	rows := [][]any{{"TENTH", "A SECOND", "P99 MS", "LONGEST GAP MS", "DISK MIB", "ELECTIONS"}}
	for i, p := range all {
		rows = append(rows, []any{i + 1, p.DecisionsPerSecond, p.P99Millis, p.LongestGapMillis, p.DiskMiB, p.Elections})
	}
	return rows
}

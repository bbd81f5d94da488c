package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gavel/gavel/internal/bench"
)

const (
	fullLoadCallers = 1024
	// churnPartitions are committed and dropped again and again, so that the log grows and the state does not.
	churnPartitions = 200_000
	// compactionTime counts as part of a snapshot, since the log is shortened right after it.
	compactionTime = 250 * time.Millisecond
)

// size is how a cluster does with so many committed partitions.
type size struct {
	Partitions int `json:"partitions"`
	// Load is all calls. The two percentiles split them by whether any server was taking a snapshot.
	Load              bench.Figures `json:"load"`
	QuietP99Millis    float64       `json:"quietP99Millis"`
	SnapshotP99Millis float64       `json:"snapshotP99Millis"`
	SnapshotSeconds   float64       `json:"snapshotSeconds"`
	// These are for each partition, beyond its manifest, on a follower. The heap is what survives a collection. Under
	// load, Go holds garbage too, and the resident memory also has the pages of the log that Bolt has mapped.
	HeldBytes     float64 `json:"heldBytes"`
	HeapBytes     float64 `json:"heapBytes"`
	ResidentBytes float64 `json:"residentBytes"`
	// RestartSeconds is from a follower's kill -9 until it has caught up.
	RestartSeconds float64 `json:"restartSeconds"`
	Elections      int     `json:"elections"`
}

type sizes []size

func (r run) scale(ctx context.Context) (result, error) {
	counts := []int{1_000_000, 3_000_000, 10_000_000}
	if r.short {
		counts = counts[:1]
	}
	var all sizes
	for _, partitions := range counts {
		if !r.wants(fmt.Sprint(partitions / 1_000_000)) {
			continue
		}
		s, err := r.measureSize(ctx, partitions)
		if err != nil {
			return nil, fmt.Errorf("with %d partitions: %w", partitions, err)
		}
		r.logger.Info("measured", "size", fmt.Sprintf("%+v", s))
		all = append(all, s)
	}
	return all, nil
}

func (r run) measureSize(ctx context.Context, partitions int) (size, error) {
	s := size{Partitions: partitions}
	c, err := r.startGavel(ctx, false)
	if err != nil {
		return s, err
	}
	defer c.close()
	leader, err := c.leader(ctx)
	if err != nil {
		return s, err
	}
	follower := c.servers[0]
	if follower == leader {
		follower = c.servers[1]
	}
	empty, err := follower.settledGauges(ctx)
	if err != nil {
		return s, err
	}
	err = withJob(ctx, c, 1, func(job bench.System) error {
		kept, err := job.NewLedger(ctx, partitions)
		if err != nil {
			return err
		}
		filling := bench.NewRound(kept, partitions)
		if _, err := filling.Run(ctx, ctx, fullLoadCallers); err != nil {
			return err
		} else if err := new(size).churn(ctx, c, job, 0); err != nil { // This makes the measured churn start just after a snapshot.
			return err
		} else if err := s.churn(ctx, c, job, 30*time.Second); err != nil {
			return err
		}
		busy, err := follower.gauges(ctx)
		if err != nil {
			return err
		}
		full, err := follower.settledGauges(ctx)
		if err != nil {
			return err
		}
		each := func(bytes float64) float64 {
			return math.Round(10*(bytes/float64(partitions)-bench.ManifestBytes)) / 10
		}
		s.HeapBytes, s.Elections = each(full[heapGauge]-empty[heapGauge]), int(full[termGauge]-empty[termGauge])
		s.HeldBytes, s.ResidentBytes = each(heldBytes(busy)-heldBytes(empty)), each(busy[residentGauge]-empty[residentGauge])

		killed := time.Now()
		follower.kill()
		if err := follower.start(); err != nil {
			return err
		}
		err = await(ctx, func(ctx context.Context) error {
			if now, err := follower.gauges(ctx); now["gavel_state_bytes"] != full["gavel_state_bytes"] || now["gavel_applied_index"] < full["gavel_applied_index"] {
				return errors.Join(errors.New("the follower has not caught up"), err)
			}
			return nil
		})
		s.RestartSeconds = seconds(time.Since(killed))
		return errors.Join(err, filling.Check(ctx))
	})
	return s, err
}

const (
	heapGauge     = "go_memstats_heap_alloc_bytes"
	residentGauge = "process_resident_memory_bytes"
	termGauge     = "gavel_term"
)

// heldBytes is what Go has from the system, garbage too.
func heldBytes(gauges map[string]float64) float64 {
	return gauges["go_memstats_sys_bytes"] - gauges["go_memstats_heap_released_bytes"]
}

// settledGauges come after the last entries have been applied, and the garbage collected.
func (s *server) settledGauges(ctx context.Context) (map[string]float64, error) {
	for range 2 { // Pools outlast one collection.
		sleep(ctx, time.Second)
		if _, err := s.get(ctx, "/debug/pprof/heap?gc=1"); err != nil {
			return nil, err
		}
	}
	return s.gauges(ctx)
}

// churn is full load for some time, and until every server has taken a whole snapshot. It stops between two snapshots.
func (s *size) churn(ctx context.Context, c *cluster, job bench.System, least time.Duration) error {
	watch := &snapshotWatch{}
	watching, stop := context.WithCancel(ctx)
	var watcher errgroup.Group
	watcher.Go(func() error { watch.run(watching, c); return nil })
	var samples []bench.Sample
	var err error
	for started := time.Now(); err == nil && (time.Since(started) < least || !watch.allDone.Load()); {
		var sample bench.Sample
		sample, err = churnOnce(ctx, job)
		samples = append(samples, sample)
	}
	stop()
	if err := errors.Join(err, watcher.Wait()); err != nil {
		return err
	}
	var all, quiet, during bench.Sample
	for _, sample := range samples {
		all.Add(sample)
		for _, call := range sample.Calls {
			if watch.covers(sample.Started.Add(call.Ended)) {
				during.Calls = append(during.Calls, call)
			} else {
				quiet.Calls = append(quiet.Calls, call)
			}
		}
	}
	quiet.Elapsed, during.Elapsed = all.Elapsed, all.Elapsed
	s.Load, s.QuietP99Millis, s.SnapshotP99Millis = all.Figures(), quiet.Figures().P99Millis, during.Figures().P99Millis
	s.SnapshotSeconds = watch.medianSeconds()
	return nil
}

// churnOnce does not read its winners back, which would give the servers a rest.
func churnOnce(ctx context.Context, job bench.System) (bench.Sample, error) {
	ledger, err := job.NewLedger(ctx, churnPartitions)
	if err != nil {
		return bench.Sample{}, err
	}
	sample, err := bench.NewRound(ledger, churnPartitions).Run(ctx, ctx, fullLoadCallers)
	return sample, errors.Join(err, ledger.Drop(ctx))
}

type interval struct{ from, to time.Time }

// snapshotWatch sees snapshots by their temporary directories.
type snapshotWatch struct {
	// taken may be read once run has returned.
	taken []interval
	// allDone is set while every server has taken a snapshot, and none is taking another.
	allDone atomic.Bool
}

func (w *snapshotWatch) run(ctx context.Context, c *cluster) {
	since, done := map[*server]time.Time{}, map[*server]bool{}
	for first := time.Now(); ctx.Err() == nil; time.Sleep(pollInterval) {
		for _, s := range c.servers {
			unfinished, _ := filepath.Glob(filepath.Join(s.dir, "snapshots", "*.tmp"))
			if from, began := since[s]; len(unfinished) > 0 && !began {
				since[s] = time.Now()
			} else if len(unfinished) == 0 && began {
				w.taken, done[s] = append(w.taken, interval{from, time.Now()}), done[s] || from.Sub(first) > pollInterval
				delete(since, s)
			}
		}
		w.allDone.Store(len(since) == 0 && !slices.ContainsFunc(c.servers, func(s *server) bool { return !done[s] }))
	}
}

func (w *snapshotWatch) covers(moment time.Time) bool {
	return slices.ContainsFunc(w.taken, func(i interval) bool { return moment.After(i.from) && moment.Before(i.to.Add(compactionTime)) })
}

func (w *snapshotWatch) medianSeconds() float64 {
	var times []time.Duration
	for _, i := range w.taken {
		times = append(times, i.to.Sub(i.from))
	}
	return math.Round(spreadOf(times).Median/10) / 100
}

func seconds(d time.Duration) float64 {
	return math.Round(100*d.Seconds()) / 100
}

func (all sizes) table() [][]any {
	rows := [][]any{{"PARTITIONS", "A SECOND", "QUIET P99 MS", "SNAPSHOT P99 MS", "SNAPSHOT S", "RESTART S", "HEAP B", "HELD B", "RESIDENT B", "ELECTIONS"}}
	for _, s := range all {
		rows = append(rows, []any{
			s.Partitions, s.Load.DecisionsPerSecond, s.QuietP99Millis, s.SnapshotP99Millis, s.SnapshotSeconds, s.RestartSeconds, s.HeapBytes, s.HeldBytes, s.ResidentBytes, s.Elections,
		})
	}
	return rows
}

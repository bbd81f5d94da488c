package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gavel/gavel/internal/bench"
)

// load is one row of the comparison.
type load struct {
	key, title       string
	callers, clients int
	// batched puts etcd behind a client that batches.
	batched bool
	target  float64
}

func loads() []load {
	return []load{
		{key: "callers_1024", title: "1,024 callers", callers: 1024, clients: 1, target: 12},
		{key: "callers_1024_batched", title: "1,024 callers, etcd batching too", callers: 1024, clients: 1, batched: true, target: 3.5},
		{key: "callers_64", title: "64 callers", callers: 64, clients: 1, target: 3},
		{key: "clients_64", title: "64 separate clients", callers: 64, clients: 64, target: 2},
		{key: "callers_1", title: "One caller", callers: 1, clients: 1, target: 1},
	}
}

type comparison struct {
	Machine string `json:"machine"`
	// Gavel and Etcd hold each side's median turn.
	Gavel   map[string]bench.Figures `json:"gavel"`
	Etcd    map[string]bench.Figures `json:"etcd"`
	Ratios  map[string]float64       `json:"ratios"`
	Targets map[string]float64       `json:"targets"`
	// TurnRatios shows the noise: the ratio within each pair of turns.
	TurnRatios map[string][]float64 `json:"turnRatios"`
}

// compare gives the two sides turns, so that a drift of the machine meets both. Only one side runs at a time.
func (r run) compare(ctx context.Context) (result, error) {
	turns, duration := 5, 8*time.Second
	if r.short {
		turns, duration = 1, 3*time.Second
	}
	c := &comparison{
		Machine: machine(), Gavel: map[string]bench.Figures{}, Etcd: map[string]bench.Figures{},
		Ratios: map[string]float64{}, Targets: map[string]float64{}, TurnRatios: map[string][]float64{},
	}
	for _, l := range loads() {
		if !r.wants(l.key) {
			continue
		}
		var gavel, etcd []bench.Figures
		for range turns {
			g, err := r.timeGavel(ctx, l, duration)
			if err != nil {
				return nil, fmt.Errorf("%s on Gavel: %w", l.key, err)
			}
			e, err := r.timeEtcd(ctx, l, duration)
			if err != nil {
				return nil, fmt.Errorf("%s on etcd: %w", l.key, err)
			}
			r.logger.Info(l.key, "gavel", g.DecisionsPerSecond, "etcd", e.DecisionsPerSecond)
			gavel, etcd = append(gavel, g), append(etcd, e)
			c.TurnRatios[l.key] = append(c.TurnRatios[l.key], ratio(g.DecisionsPerSecond, e.DecisionsPerSecond))
		}
		c.Gavel[l.key], c.Etcd[l.key], c.Targets[l.key] = medianTurn(gavel), medianTurn(etcd), l.target
		c.Ratios[l.key] = ratio(c.Gavel[l.key].DecisionsPerSecond, c.Etcd[l.key].DecisionsPerSecond)
	}
	if r.chart != "" {
		return c, c.draw(r.chart)
	}
	return c, nil
}

func medianTurn(turns []bench.Figures) bench.Figures {
	slices.SortFunc(turns, func(a, b bench.Figures) int { return cmp.Compare(a.DecisionsPerSecond, b.DecisionsPerSecond) })
	return turns[len(turns)/2]
}

const (
	// warmUp is not timed. It lets heaps and files grow.
	warmUp = 500 * time.Millisecond
	// turnPartitions outlast a turn, so that neither side gets a rest in it.
	turnPartitions = 10_000_000
)

func timeSystem(ctx context.Context, system bench.System, l load, duration time.Duration) (bench.Figures, error) {
	if _, err := bench.Measure(ctx, system, turnPartitions, l.callers, warmUp); err != nil {
		return bench.Figures{}, err
	}
	sample, err := bench.Measure(ctx, system, turnPartitions, l.callers, duration)
	return sample.Figures(), err
}

func (w workshop) timeGavel(ctx context.Context, l load, duration time.Duration) (figures bench.Figures, _ error) {
	c, err := w.startGavel(ctx, false)
	if err != nil {
		return figures, err
	}
	defer c.close()
	err = withJob(ctx, c, l.clients, func(job bench.System) (err error) {
		figures, err = timeSystem(ctx, job, l, duration)
		return err
	})
	return figures, err
}

func (w workshop) timeEtcd(ctx context.Context, l load, duration time.Duration) (figures bench.Figures, _ error) {
	c, err := w.startEtcd(ctx, false)
	if err != nil {
		return figures, err
	}
	defer c.close()
	leader, err := c.leader(ctx)
	if err != nil {
		return figures, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err = withEtcd(ctx, slices.Repeat([]*server{leader}, l.clients), func(e *etcd) (err error) {
		if l.batched {
			e.send = startBatcher(ctx, e.clients[0], l.callers).send
		}
		figures, err = timeSystem(ctx, e, l, duration)
		return err
	})
	return figures, err
}

func (c *comparison) table() [][]any {
	rows := [][]any{{"WORK", "GAVEL/S", "P50 MS", "P99 MS", "ETCD/S", "P50 MS", "P99 MS", "RATIO", "TARGET"}}
	for _, l := range loads() {
		if g, ran := c.Gavel[l.key]; ran {
			e := c.Etcd[l.key]
			rows = append(rows, []any{l.key, g.DecisionsPerSecond, g.P50Millis, g.P99Millis, e.DecisionsPerSecond, e.P50Millis, e.P99Millis, c.Ratios[l.key], l.target})
		}
	}
	return rows
}

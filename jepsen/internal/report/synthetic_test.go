package report

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/jepsen/internal/history"
)

const ms = time.Millisecond

var (
	answer = &gavelv1.Result{}
	// The first four stop the synthetic cluster for a while.
	kinds = []string{
		"kill-all", "kill-leader", "isolate-leader", "pause-leader", "kill-server", "pause-server", "pause-driver",
		"pause-attempt", "bridge", "one-way", "cut-gossip", "cut-clients", "delay", "lose", "duplicate", "slow-disk",
		"full-disk", "clock", "wipe", "new-addresses",
	}
)

// synthetic is a plausible run, with overlapping faults, outages and every outcome.
func synthetic(faulty time.Duration, ops, faults int) *history.History {
	random := rand.New(rand.NewPCG(1, 2))
	upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
	h := &history.History{Run: history.Run{Seed: 1, Workloads: []string{"commit", "notice", "run"}, Faulty: faulty, Healed: faulty}}
	length := faulty + 3*time.Second
	downUntil := make([]time.Duration, length/ms)
	for i := range faults {
		kind, start := random.IntN(len(kinds)), faulty*time.Duration(i)/time.Duration(faults)+upTo(500*ms)
		h.Faults = append(h.Faults, history.Fault{
			Kind: kinds[kind], Detail: fmt.Sprintf("s%d, the leader in term %d", 1+i%5, i),
			Start: start, End: min(faulty, start+300*ms+upTo(3000*ms)),
		})
		if kind < 4 {
			end := start + 300*ms + upTo(1200*ms)
			for at := start; at < end; at += ms {
				downUntil[at/ms] = end
			}
		}
	}
	for range ops {
		op := history.Op{Start: upTo(length), Result: answer}
		op.End = op.Start + time.Duration(float64(3*ms)*math.Exp(0.7*random.NormFloat64()))
		switch until, luck := downUntil[op.Start/ms], random.IntN(200); {
		case until > 0 && luck < 10:
			op.End = until + upTo(20*ms)
		case until > 0 && luck < 150:
			op.End, op.Result, op.NeverSent = op.Start+100*time.Microsecond+upTo(200*time.Microsecond), nil, true
		case until > 0 || luck == 0:
			op.End, op.Result = op.Start+upTo(2000*ms), nil
		}
		h.Ops = append(h.Ops, op)
	}
	return h
}

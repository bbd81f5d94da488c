// Package nemesis injects faults in episodes: one to three at once, for a while, and then all are healed.
//
// The seed fixes the order of the faults, their sizes and their lengths. It cannot fix which server leads, or which calls are in
// flight.
package nemesis

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/gavel/gavel/internal/wire"
	"github.com/gavel/gavel/jepsen"
	"github.com/gavel/gavel/jepsen/internal/history"
	"github.com/gavel/gavel/jepsen/internal/workload"
)

// recoveryPatience ends a run whose cluster is stuck. It measures nothing.
const recoveryPatience = time.Minute

// Nemesis injects the faults of one run.
type Nemesis struct {
	Cluster  *jepsen.Cluster
	Remote   *wire.Remote
	Runs     *workload.Runs
	Recorder *history.Recorder
	Kinds    []Kind
	Seed     uint64
	// OnEpisode is told of each episode's faults, once they are undone.
	OnEpisode func([]history.Fault)

	dice *rand.Rand
	// deck has the kinds that are still to come. Every kind is used before any is repeated, so that a short run has many kinds.
	deck []Kind
	// These two are set until the members have settled.
	wiped, replacing bool
}

// Run injects faults for about this long, and returns with the cluster whole. It fails if the cluster does not recover.
func (n *Nemesis) Run(ctx context.Context, length time.Duration) error {
	n.dice = rand.New(rand.NewPCG(n.Seed, 0))
	for end := time.Now().Add(length); sleep(ctx, n.between(300, 900)); {
		n.episode(ctx)
		// Some episodes strike a cluster that is still recovering.
		if last := time.Now().After(end); n.dice.IntN(5) > 0 || last {
			if err := n.awaitRecovery(ctx); err != nil || last {
				return err
			}
		}
	}
	return context.Cause(ctx)
}

func (n *Nemesis) between(leastMillis, mostMillis int) time.Duration {
	return time.Duration(leastMillis+n.dice.IntN(mostMillis-leastMillis)) * time.Millisecond
}

func (n *Nemesis) episode(ctx context.Context) {
	var faults []history.Fault
	for range oneOf(n.dice, 1, 1, 2, 2, 3, 3) {
		kind, ok := n.deal()
		if !ok {
			break
		}
		fault := history.Fault{Kind: kind.Name, Start: n.Recorder.Now()}
		// Each fault has its own random source, so that the later faults stay the same however many numbers this one draws.
		fault.Detail = kind.inject(&strike{Nemesis: n, ctx: ctx, dice: rand.New(rand.NewPCG(n.dice.Uint64(), 0))})
		if fault.Detail != "" {
			faults = append(faults, fault)
		}
		sleep(ctx, n.between(0, 200))
	}
	sleep(ctx, n.between(100, 1700))
	n.Cluster.Heal()
	n.note(n.Runs.Heal())
	for i := range faults {
		faults[i].End = n.Recorder.Now()
		n.Recorder.Add(history.Record{Fault: &faults[i]})
	}
	n.OnEpisode(faults)
}

func (n *Nemesis) deal() (kind Kind, ok bool) {
	if len(n.deck) == 0 {
		n.deck = slices.Clone(n.Kinds)
		n.dice.Shuffle(len(n.deck), func(i, j int) { n.deck[i], n.deck[j] = n.deck[j], n.deck[i] })
	}
	if len(n.deck) == 0 {
		return kind, false
	}
	kind, n.deck = n.deck[0], n.deck[1:]
	return kind, true
}

// awaitRecovery returns once every server follows one leader, and has applied all that any server had applied when the wait began.
func (n *Nemesis) awaitRecovery(ctx context.Context) error {
	if n.wiped || n.replacing {
		settling, cancel := context.WithTimeout(ctx, recoveryPatience)
		defer cancel()
		if err := n.Cluster.Settle(settling); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		n.wiped, n.replacing = false, false
	}
	var goal uint64
	for first, deadline := true, time.Now().Add(recoveryPatience); sleep(ctx, 25*time.Millisecond); first = false {
		var views []string
		leaders, behind := map[string]bool{}, false
		for _, server := range n.Cluster.Servers() {
			server.Start() // It may have been exiting because of a disk fault when the cluster was healed.
			status, err := server.Status(ctx)
			if first {
				goal = max(goal, status.GetAppliedIndex())
			}
			leaders[status.GetLeader()], behind = true, behind || status.GetAppliedIndex() < goal
			views = append(views, fmt.Sprintf("%s: {%v} %v", server, status, err))
		}
		if !first && !behind && len(leaders) == 1 && !leaders[""] {
			return nil
		} else if time.Now().After(deadline) {
			return fmt.Errorf("the cluster has not recovered %v after healing, to index %d:\n%s", recoveryPatience, goal, strings.Join(views, "\n"))
		}
	}
	return context.Cause(ctx)
}

func (n *Nemesis) note(err error) {
	if err != nil {
		n.Recorder.Problemf("cannot inject or undo a fault: %v", err)
	}
}

// sleep returns false if the context ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

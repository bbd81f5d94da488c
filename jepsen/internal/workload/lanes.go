package workload

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// laneCount is how many rounds are in flight. Lane n rests for up to n times laneRest between spurts. So the first
	// lanes make the traffic, and the last hold their slots through several faults.
	laneCount = 16
	laneRest  = 300 * time.Millisecond
	// callInterval gives at most 200 calls a second.
	callInterval = 5 * time.Millisecond
)

// lanes plays the rounds of one workload.
type lanes struct {
	env Env
	// name begins the key of each round.
	name string
	// silent marks the servers that did not answer their last call.
	silent []atomic.Bool
	rounds atomic.Uint64
	// level is a feature level that the cluster has reached.
	level atomic.Uint32

	mu sync.Mutex
	// booked is the earliest time at which pace lets more calls go.
	booked time.Time
}

func newLanes(env Env, name string) *lanes {
	return &lanes{env: env, name: name, silent: make([]atomic.Bool, len(env.Addresses()))}
}

// run plays rounds until the cluster is healed, and then one more.
func (l *lanes) run(ctx context.Context, newScript func(*jobView) script) error {
	play := func(rest time.Duration, throughAll bool) {
		r := l.newRound(fmt.Sprintf("%06d", l.rounds.Add(1)))
		r.script = newScript(r.job)
		for server := 0; throughAll && server < len(l.silent); server++ {
			r.insist(ctx, server, r.job.acquisition(longLease, r.job.epoch()))
		}
		r.play(ctx, rest)
	}
	var all sync.WaitGroup
	for lane := range time.Duration(laneCount) {
		all.Go(func() {
			for !l.healed() && ctx.Err() == nil {
				play(lane*laneRest, false)
			}
		})
	}
	all.Wait()
	if play(0, true); ctx.Err() != nil {
		return fmt.Errorf("workload %s did not settle its rounds: %w", l.name, context.Cause(ctx))
	}
	return nil
}

func (l *lanes) newRound(name string) *round {
	key := l.name + "/" + name
	random := rand.New(rand.NewPCG(l.env.Seed, uint64(crc32.ChecksumIEEE([]byte(key)))))
	return &round{lanes: l, job: newJobView(key, dice{random})}
}

func (l *lanes) healed() bool {
	select {
	case <-l.env.Healed:
		return true
	default:
		return false
	}
}

// pace waits for the turn of some calls. They then go back to back, since evenly spaced calls would never race.
func (l *lanes) pace(ctx context.Context, calls int) {
	l.mu.Lock()
	wait := max(time.Until(l.booked), 0)
	l.booked = time.Now().Add(wait + time.Duration(calls*max(1, l.env.Slowdown))*callInterval)
	l.mu.Unlock()
	l.rest(ctx, wait)
}

// rest ends early once the cluster is healed.
func (l *lanes) rest(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-l.env.Healed:
	case <-ctx.Done():
	}
}

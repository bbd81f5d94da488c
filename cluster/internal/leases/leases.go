// Package leases ends, on the leader, the leases of drivers that have fallen silent or hung up.
package leases

import (
	"context"
	"errors"
	"sync"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster/internal/poll"
	"github.com/gavel/gavel/cluster/internal/replica"
	"github.com/gavel/gavel/fsm"
)

const (
	checkInterval = 25 * time.Millisecond
	// maxStep is the most that counts against a lease between two checks.
	maxStep        = 10 * checkInterval
	minHangUpGrace = 500 * time.Millisecond
)

// leaseHolder has the job too, since a caller may name any epoch.
type leaseHolder struct {
	job   string
	epoch uint64
}

// Timer serves one tenure of a leader.
type Timer struct {
	log *replica.Proposer
	// grace is how long a driver whose connection broke has to call again.
	grace time.Duration

	mu sync.Mutex
	// open counts the AttendJob calls under way.
	open map[leaseHolder]int
	// hungUp is how long ago each driver's last call broke, unless it has called since.
	hungUp map[leaseHolder]time.Duration
}

// NewTimer gives a Timer that ends no lease until Run.
func NewTimer(log *replica.Proposer, electionTimeout time.Duration) *Timer {
	return &Timer{log: log, grace: max(minHangUpGrace, electionTimeout), open: map[leaseHolder]int{}, hungUp: map[leaseHolder]time.Duration{}}
}

// Note records a call as it arrives, and is safe on a nil Timer. It gives nil, or a function to call when the request ends.
func (t *Timer) Note(ctx context.Context, call *gavelv1.Call) (ended func()) {
	renew, attend := call.GetRenewJob(), call.GetAttendJob()
	if t == nil || renew == nil && attend == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if renew != nil {
		delete(t.hungUp, leaseHolder{renew.GetJob(), renew.GetEpoch()})
		return nil
	}
	driver := leaseHolder{attend.GetJob(), attend.GetEpoch()}
	t.open[driver]++
	delete(t.hungUp, driver)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.open[driver]--; t.open[driver] > 0 {
			return
		}
		if delete(t.open, driver); errors.Is(ctx.Err(), context.Canceled) {
			t.hungUp[driver] = 0
		}
	}
}

// pass counts time, and gives the drivers whose grace has just ended.
func (t *Timer) pass(elapsed time.Duration) map[leaseHolder]bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	gone := map[leaseHolder]bool{}
	for driver := range t.hungUp {
		if t.hungUp[driver] += elapsed; t.hungUp[driver] >= t.grace {
			gone[driver] = true
			delete(t.hungUp, driver)
		}
	}
	return gone
}

// Run times each renewal from when this leader first saw it, on the monotonic clock. So a new leader gives every lease its full ttl
// again, and no wall clock matters. Time in which the leader was paused does not count, since no driver could reach it.
func (t *Timer) Run(tenure context.Context) {
	type renewal struct{ epoch, number uint64 }
	firstSeen := map[renewal]time.Duration{}
	watched, lastCheck := time.Duration(0), time.Now()
	poll.Every(tenure, checkInterval, func() {
		leases, now := t.log.State.Leases(), time.Now()
		step := min(now.Sub(lastCheck), maxStep)
		watched, lastCheck = watched+step, now
		gone := t.pass(step)
		live := make(map[renewal]time.Duration, len(leases))
		var lapsed []*fsm.Lease
		for _, lease := range leases {
			key := renewal{lease.GetEpoch(), lease.GetRenewal()}
			since, seen := firstSeen[key]
			if !seen {
				since = watched
			}
			live[key] = since
			expired := watched-since >= time.Duration(lease.GetTtlNanos()) || gone[leaseHolder{lease.GetJob(), lease.GetEpoch()}]
			if expired && len(lapsed) < fsm.MaxBatchCalls {
				lapsed = append(lapsed, lease)
			}
		}
		firstSeen = live
		if len(lapsed) > 0 {
			_ = t.log.Propose(tenure, &fsm.Entry{Lapsed: lapsed}) // If this fails, a later check finds them past their ttl.
		}
	})
}

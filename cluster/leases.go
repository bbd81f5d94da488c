package cluster

import (
	"context"
	"errors"
	"sync"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
)

const (
	// maxLeaseStep is the most that counts against a lease between two checks.
	maxLeaseStep   = 10 * leaseCheckInterval
	minHangUpGrace = 500 * time.Millisecond
)

// leaseHolder has the job too, since a caller may name any epoch.
type leaseHolder struct {
	job   string
	epoch uint64
}

// attendance is the leader's view of the drivers' AttendJob calls.
type attendance struct {
	// grace is for a driver whose connection broke to call again.
	grace time.Duration

	mu   sync.Mutex
	open map[leaseHolder]int
	// hungUp is how long ago each driver's last call broke, unless it has called since.
	hungUp map[leaseHolder]time.Duration
}

func newAttendance(grace time.Duration) *attendance {
	return &attendance{grace: grace, open: map[leaseHolder]int{}, hungUp: map[leaseHolder]time.Duration{}}
}

// note takes a call as it arrives. It gives nil, or a function for the end of its request.
func (a *attendance) note(ctx context.Context, call *gavelv1.Call) (ended func()) {
	renew, attend := call.GetRenewJob(), call.GetAttendJob()
	if a == nil || renew == nil && attend == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if renew != nil {
		delete(a.hungUp, leaseHolder{renew.GetJob(), renew.GetEpoch()})
		return nil
	}
	driver := leaseHolder{attend.GetJob(), attend.GetEpoch()}
	a.open[driver]++
	delete(a.hungUp, driver)
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.open[driver]--; a.open[driver] > 0 {
			return
		}
		if delete(a.open, driver); errors.Is(ctx.Err(), context.Canceled) {
			a.hungUp[driver] = 0
		}
	}
}

// pass counts time, and gives the drivers whose grace has just ended.
func (a *attendance) pass(elapsed time.Duration) map[leaseHolder]bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	gone := map[leaseHolder]bool{}
	for driver := range a.hungUp {
		if a.hungUp[driver] += elapsed; a.hungUp[driver] >= a.grace {
			gone[driver] = true
			delete(a.hungUp, driver)
		}
	}
	return gone
}

// lapseLeases times each renewal from when this leader first saw it, on the monotonic clock. So a new leader gives
// every lease its full ttl again, and no wall clock matters. Time in which the leader stood still does not count, since
// no driver could reach it.
func (n *Node) lapseLeases(tenure context.Context, attendance *attendance) {
	type renewal struct{ epoch, number uint64 }
	firstSeen := map[renewal]time.Duration{}
	watched, lastCheck := time.Duration(0), time.Now()
	every(tenure, leaseCheckInterval, func() {
		leases, now := n.machine.leases(), time.Now()
		step := min(now.Sub(lastCheck), maxLeaseStep)
		watched, lastCheck = watched+step, now
		gone := attendance.pass(step)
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
			_, _ = n.propose(tenure, &fsm.Entry{Lapsed: lapsed}) // If this fails, a later check finds them past their ttl.
		}
	})
}

package cluster

import (
	"context"
	"time"

	"github.com/hashicorp/raft"

	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/transport"
)

const (
	leaseCheckInterval = 25 * time.Millisecond
	// maxLeaseStep is the most that counts against a lease between two checks.
	maxLeaseStep     = 10 * leaseCheckInterval
	maxAgingInterval = time.Minute
)

// belief is who this node holds to be the leader.
type belief struct {
	transport.Leader
	id string
	// term is set for this node's own tenure, since it may lose and regain office between two looks.
	term uint64
	end  context.CancelFunc
}

func (n *Node) believe(b *belief) {
	b.Tenure, b.end = context.WithCancel(n.life)
	if former := n.leader.Swap(b); former != nil {
		former.end()
	}
}

// followLeader keeps n.leader up to date, and runs the leader's duties for as long as this node leads.
func (n *Node) followLeader(r *raft.Raft) {
	observed := make(chan raft.Observation, 1)
	r.RegisterObserver(raft.NewObserver(observed, false, nil))
	for {
		_, id := r.LeaderWithID()
		next := &belief{id: string(id)}
		if next.id == n.id {
			next.Self, next.term = true, r.CurrentTerm()
		} else {
			next.Address = n.peers.get(next.id).GetApiAddress()
		}
		if current := n.leader.Load(); next.id != current.id || next.Address != current.Address || next.term != current.term {
			if n.believe(next); next.id != "" {
				n.metrics.leaderChanges.Inc()
			}
			if next.Self {
				n.workers.Go(func() { n.lapseLeases(next.Tenure) })
				n.workers.Go(func() { n.reportElapsedTime(next.Tenure) })
				n.workers.Go(func() { n.meetDeadlines(next.Tenure) })
				n.workers.Go(func() { n.followAgents(next.Tenure) })
				n.workers.Go(func() { n.tendMembers(next.Tenure, r) })
			}
		}
		select {
		case <-n.life.Done():
			return
		case <-observed:
		case <-n.peers.moved:
		}
	}
}

// lapseLeases times each renewal from when this leader first saw it, on the monotonic clock. So a new leader gives
// every lease its full ttl again, and no wall clock matters. Time in which the leader stood still does not count, since
// no driver could reach it.
func (n *Node) lapseLeases(tenure context.Context) {
	type renewal struct{ epoch, number uint64 }
	firstSeen := map[renewal]time.Duration{}
	watched, lastCheck := time.Duration(0), time.Now()
	every(tenure, leaseCheckInterval, func() {
		leases, now := n.machine.leases(), time.Now()
		watched, lastCheck = watched+min(now.Sub(lastCheck), maxLeaseStep), now
		live := make(map[renewal]time.Duration, len(leases))
		var lapsed []*fsm.Lease
		for _, lease := range leases {
			key := renewal{lease.GetEpoch(), lease.GetRenewal()}
			since, seen := firstSeen[key]
			if !seen {
				since = watched
			}
			live[key] = since
			if watched-since >= time.Duration(lease.GetTtlNanos()) && len(lapsed) < fsm.MaxBatchCalls {
				lapsed = append(lapsed, lease)
			}
		}
		firstSeen = live
		if len(lapsed) > 0 {
			_, _ = n.propose(tenure, &fsm.Entry{Lapsed: lapsed}) // If this fails, the next check finds them again.
		}
	})
}

// meetDeadlines ends drains and bars on time in a cluster that is otherwise idle. Any entry would do it.
func (n *Node) meetDeadlines(tenure context.Context) {
	every(tenure, leaseCheckInterval, func() {
		if n.machine.due(n.config.Clock()) {
			_, _ = n.propose(tenure, &fsm.Entry{})
		}
	})
}

// reportElapsedTime lets the state forget old jobs and hosts. A report that is lost only keeps them longer.
func (n *Node) reportElapsedTime(tenure context.Context) {
	last := time.Now()
	interval := maxAgingInterval
	for _, keep := range []time.Duration{n.config.KeepFinished, n.config.KeepAbandoned, n.config.KeepHosts} {
		if keep > 0 {
			interval = min(interval, max(keep/10, leaseCheckInterval))
		}
	}
	every(tenure, interval, func() {
		now := time.Now()
		aging := &fsm.Aging{
			ElapsedNanos:      int64(now.Sub(last)),
			KeepFinishedNanos: int64(n.config.KeepFinished), KeepAbandonedNanos: int64(n.config.KeepAbandoned), KeepHostsNanos: int64(n.config.KeepHosts),
		}
		last = now
		_, _ = n.propose(tenure, &fsm.Entry{Aging: aging})
	})
}

package cluster

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/transport"
)

const (
	leaseCheckInterval = 25 * time.Millisecond
	maxAgingInterval   = time.Minute
)

// belief is who this node holds to be the leader.
type belief struct {
	transport.Leader
	id string
	// refusedAt is when the leader last refused a connection, if ever.
	refusedAt atomic.Pointer[time.Time]
	// attendance is nil unless this node leads.
	attendance *attendance
	end        context.CancelFunc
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
		term := r.CurrentTerm() // A leader may lose and regain office between two looks.
		_, id := r.LeaderWithID()
		next := &belief{id: string(id)}
		if next.Self = next.id == n.id; next.Self {
			next.attendance = newAttendance(max(minHangUpGrace, n.config.ElectionTimeout))
		} else {
			next.Address = n.peers.get(next.id).GetApiAddress()
		}
		if next.id != "" {
			next.Term = term
		}
		if current := n.leader.Load(); next.id != current.id || next.Address != current.Address || next.Term != current.Term {
			if n.believe(next); next.id != "" {
				n.metrics.leaderChanges.Inc()
			}
			if next.Self {
				n.workers.Go(func() { n.lapseLeases(next.Tenure, next.attendance) })
				n.workers.Go(func() { n.reportElapsedTime(next.Tenure) })
				n.workers.Go(func() { n.meetDeadlines(next.Tenure) })
				n.workers.Go(func() { n.followAgents(next.Tenure) })
				n.workers.Go(func() { n.tendMembers(next.Tenure, r) })
			} else if next.id != "" {
				n.workers.Go(func() { n.watchForDeath(r, next) })
				n.workers.Go(func() { n.watchForSilence(r, next) })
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

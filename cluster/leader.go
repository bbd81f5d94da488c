package cluster

import (
	"context"
	"slices"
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
	admitInterval    = 500 * time.Millisecond
)

// belief is who this node holds to be the leader.
type belief struct {
	transport.Leader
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
		next := &belief{}
		if _, id := r.LeaderWithID(); string(id) == n.id {
			next.Self, next.term = true, r.CurrentTerm()
		} else {
			next.Address = n.peers.get(string(id)).GetApiAddress()
		}
		if current := n.leader.Load(); next.Self != current.Self || next.Address != current.Address || next.term != current.term {
			n.believe(next)
			if next.Self {
				n.workers.Go(func() { n.lapseLeases(next.Tenure) })
				n.workers.Go(func() { n.reportElapsedTime(next.Tenure) })
				n.workers.Go(func() { n.meetDeadlines(next.Tenure) })
				n.workers.Go(func() { n.followAgents(next.Tenure) })
				n.workers.Go(func() { every(next.Tenure, admitInterval, func() { n.admitServers(r) }) })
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

// reportElapsedTime lets the state forget old jobs. A report that is lost only keeps them longer.
func (n *Node) reportElapsedTime(tenure context.Context) {
	last := time.Now()
	every(tenure, min(max(n.config.KeepFinished/10, leaseCheckInterval), maxAgingInterval), func() {
		now := time.Now()
		aging := &fsm.Aging{ElapsedNanos: int64(now.Sub(last)), KeepFinishedNanos: int64(n.config.KeepFinished)}
		last = now
		_, _ = n.propose(tenure, &fsm.Entry{Aging: aging})
	})
}

// admitServers gives a server that came after the founding a copy of the log, but no vote: gossip alone never changes
// who decides.
func (n *Node) admitServers(r *raft.Raft) {
	servers := configuredServers(r)
	for _, peer := range n.peers.all() {
		id := raft.ServerID(peer.GetId())
		if !n.alive(peer) || slices.ContainsFunc(servers, func(s raft.Server) bool { return s.ID == id }) {
			continue
		}
		if err := r.AddNonvoter(id, raft.ServerAddress(id), 0, n.config.ElectionTimeout).Error(); err != nil {
			n.config.Logger.Warn("cannot admit a server", "id", id, "address", peer.GetApiAddress(), "error", err)
			return
		}
		n.config.Logger.Warn("admitted a server that came after the founding: it has no vote", "id", id, "address", peer.GetApiAddress())
	}
}

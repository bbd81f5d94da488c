package cluster

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/raft"

	"github.com/gavel/gavel/transport"
)

// Raft looks for a silent leader at random times, and two survivors may then split their votes, which takes two or
// three timeouts in all. This file starts the election sooner, on the one server that will win it. That is only a matter
// of timing: the votes are Raft's, and its own timers stay as the fallback.

// strongerClaimPatience matters with five voters or more, where the second strongest claim has a majority too.
const strongerClaimPatience = 25 * time.Millisecond

// raftTimeout is for Raft's timers. It lets every follower miss the leader first, since their last heartbeats differ.
func (n *Node) raftTimeout() time.Duration {
	return n.config.ElectionTimeout + n.config.ElectionTimeout/4
}

// watchForDeath runs while another server leads.
func (n *Node) watchForDeath(r *raft.Raft, leader *belief) {
	for n.raftLink.AwaitDeath(leader.Tenure, leader.id) {
		leader.refusedAt.Store(new(time.Now()))
		n.claimOffice(r, leader, "its port is closed")
		select { // If it still leads, a firewall has refused for it.
		case <-leader.Tenure.Done():
		case <-time.After(10 * n.config.ElectionTimeout):
		}
	}
}

// watchForSilence runs while another server leads.
func (n *Node) watchForSilence(r *raft.Raft, leader *belief) {
	for {
		wait := n.config.ElectionTimeout - time.Since(r.LastContact())
		if wait <= 0 {
			wait = n.config.ElectionTimeout / 10
		}
		select {
		case <-leader.Tenure.Done():
			return
		case <-time.After(wait):
		}
		if time.Since(r.LastContact()) >= n.config.ElectionTimeout {
			n.claimOffice(r, leader, "it is silent")
		}
	}
}

func (n *Node) missesLeader(r *raft.Raft) bool {
	leader, heard := n.leader.Load(), r.LastContact()
	// Its last entries may be stored, which counts as hearing it, a little after its death.
	refused := leader.refusedAt.Load()
	dead := refused != nil && heard.Sub(*refused) < n.config.ElectionTimeout/5
	return r.State() != raft.Leader && (leader.id == "" || dead || time.Since(heard) >= n.config.ElectionTimeout)
}

func (n *Node) ownClaim(r *raft.Raft) transport.Claim {
	stats := r.Stats() // Nothing else tells the last entry's term.
	number := func(name string) uint64 {
		value, _ := strconv.ParseUint(stats[name], 10, 64)
		return value
	}
	if number("last_snapshot_index") > number("last_log_index") {
		return transport.Claim{ID: n.id, LastTerm: number("last_snapshot_term"), LastIndex: number("last_snapshot_index")}
	}
	return transport.Claim{ID: n.id, LastTerm: number("last_log_term"), LastIndex: number("last_log_index")}
}

func (n *Node) supports(claim transport.Claim) bool {
	r := n.raft.Load()
	return r != nil && n.missesLeader(r) && claim.Beats(n.ownClaim(r))
}

// claimOffice campaigns if a majority misses the leader too, so that one server's bad link deposes nobody. It goes on
// asking while another campaigns, whose log may turn out too short.
func (n *Node) claimOffice(r *raft.Raft, former *belief, because string) {
	voters := votersOf(r)
	if len(voters) < 3 || !slices.Contains(voters, n.id) || !slices.Contains(voters, former.id) {
		return
	}
	ctx, cancel := context.WithTimeout(n.life, n.config.ElectionTimeout)
	defer cancel()
	vacant := func() bool {
		leader := n.leader.Load()
		votedIn, _ := n.log.GetUint64([]byte(voteTermKey))
		voted := votedIn > former.Term
		return !voted && (leader == former || leader.id == "") && n.missesLeader(r) && r.State() == raft.Follower && !n.stopping.Load()
	}
	support := make(chan struct{}, len(voters))
	for _, id := range voters {
		if id == n.id || id == former.id {
			continue
		}
		n.urging.Go(func() {
			pauses := backoff.ExponentialBackOff{InitialInterval: time.Millisecond, MaxInterval: 10 * time.Millisecond, Multiplier: 1.5}
			for ; ctx.Err() == nil; time.Sleep(pauses.NextBackOff()) {
				if !vacant() {
					cancel()
				} else if n.raftLink.AskSupport(id, n.ownClaim(r)) {
					support <- struct{}{}
					return
				}
			}
		})
	}
	var enough <-chan time.Time
	for supporters, waiting := 0, true; waiting && supporters < len(voters)-2; {
		select {
		case <-support:
			if supporters++; supporters == len(voters)/2 {
				enough = time.After(strongerClaimPatience)
			}
		case <-enough:
			waiting = false
		case <-ctx.Done():
			return
		}
	}
	if vacant() {
		n.config.Logger.Warn("campaigning to replace the leader", "leader", former.id, "because", because)
		n.raftLink.Campaign(ctx)
	}
}

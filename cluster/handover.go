package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/wire"
)

const (
	pollInterval = 2 * time.Millisecond
	// drainPatience is for the calls under way when a node closes.
	drainPatience = 250 * time.Millisecond
)

func (n *Node) transfer(ctx context.Context, r *raft.Raft, request *gavelv1.TransferLeaderRequest) (*gavelv1.TransferLeaderResponse, error) {
	if request.GetId() == n.id || cmp.Or(request.GetFromId(), n.id) != n.id {
		return &gavelv1.TransferLeaderResponse{LeaderId: n.id, LeaderAddress: n.Address()}, nil
	} else if request.GetId() != "" && n.roster(r).find(request.GetId()) == nil {
		return nil, errNoMember(request.GetId())
	}
	next, err := n.handOver(ctx, r, request.GetId())
	if err != nil {
		return nil, err
	} else if cmp.Or(request.GetId(), next.id) != next.id {
		return nil, fmt.Errorf("server %s won the election instead", next.id)
	}
	return &gavelv1.TransferLeaderResponse{LeaderId: next.id, LeaderAddress: next.Address}, nil
}

// handOver gives the lead to a voter, or to any if none is named. The caller holds n.changing.
//
// Raft's own transfer is not used, since one that is interrupted leaves the server refusing writes for good (hashicorp/raft#696).
func (n *Node) handOver(ctx context.Context, r *raft.Raft, to string) (*belief, error) {
	unfit := func(m *gavelv1.MemberHealth) bool {
		return m.GetLeader() || !m.GetVoter() || !m.GetHealthy() || cmp.Or(to, m.GetId()) != m.GetId() || n.machine.wasRemoved(m.GetId())
	}
	var heirs roster
	n.freshRoster(ctx, r, func(members roster) bool {
		heirs = slices.DeleteFunc(members, unfit)
		return len(heirs) > 0 || r.State() != raft.Leader
	})
	if r.State() != raft.Leader {
		return nil, raft.ErrNotLeader
	} else if len(heirs) == 0 {
		return nil, wire.Errorf(gavelv1.ErrorReason_ERROR_REASON_QUORUM_AT_RISK, "the lead can go only to another voter that is healthy: see the list of members")
	}
	heir := heirs[0].GetId()

	// Once no entry is on its way, the heir's log can equal this one, and no call is left with an unknown outcome.
	n.handingOver.Store(true)
	defer n.handingOver.Store(false)
	term := r.CurrentTerm()
	level := func() bool {
		if !n.appending.TryLock() {
			return false
		}
		defer n.appending.Unlock()
		return n.raftLink.Follower(heir, term).Match >= r.LastIndex()
	}
	if !poll(ctx, n.silenceAllowed(), level) {
		return nil, fmt.Errorf("server %s did not catch up in time to take the lead", heir)
	}
	n.config.Logger.Info("handing over the lead", "to", heir)
	n.urging.Go(func() { _ = n.raftLink.UrgeToCampaign(heir) }) // It may block for long, and the wait below shows a failure.
	var next *belief
	replaced := func() bool {
		next = n.leader.Load()
		return next.id != "" && !next.Self
	}
	if !poll(ctx, n.silenceAllowed(), replaced) {
		return nil, fmt.Errorf("server %s did not take the lead in time", heir)
	}
	return next, nil
}

// leave spares callers the wait for an election, and the loss of their calls under way.
func (n *Node) leave() {
	if n.api == nil || n.life.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(n.life, 3*n.silenceAllowed())
	defer cancel()
	n.stopping.Store(true)
	if r := n.raft.Load(); r != nil && r.State() == raft.Leader && countVoters(n.Status()) > 1 && n.changing.Acquire(ctx, 1) == nil {
		if _, err := n.handOver(ctx, r, ""); err != nil && !errors.Is(err, raft.ErrNotLeader) {
			n.config.Logger.Warn("stopping without handing over the lead", "error", err)
		}
		n.changing.Release(1)
	}
	drain, cancel := context.WithTimeout(n.life, drainPatience)
	defer cancel()
	n.api.Drain(drain)
}

// poll tells whether a condition came to hold in time.
func poll(ctx context.Context, patience time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(pollInterval) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
	}
	return true
}

package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/version"
	"github.com/gavel/gavel/internal/wire"
)

const (
	tendInterval = 250 * time.Millisecond
	// maxVoters is where more would only slow each commit.
	maxVoters = 7
	// steadyLooks is how many looks in a row must find a server healthy before it gets a vote.
	steadyLooks = 4
)

// roster is the members as the leader sees them.
type roster []*gavelv1.MemberHealth

func (r roster) find(id string) *gavelv1.MemberHealth {
	if i := slices.IndexFunc(r, func(m *gavelv1.MemberHealth) bool { return m.GetId() == id }); i >= 0 {
		return r[i]
	}
	return nil
}

func (r roster) without(id string) roster {
	return slices.DeleteFunc(slices.Clone(r), func(m *gavelv1.MemberHealth) bool { return m.GetId() == id })
}

func (r roster) voters() (all, healthy int) {
	for _, m := range r {
		if m.GetVoter() {
			if all++; m.GetHealthy() {
				healthy++
			}
		}
	}
	return all, healthy
}

// tolerance is how many more voters may fail. It is negative if too many have.
func (r roster) tolerance() int {
	all, healthy := r.voters()
	return healthy - (all/2 + 1)
}

// silenceAllowed is how long ago a healthy follower may last have caught up.
func (n *Node) silenceAllowed() time.Duration {
	return max(time.Second, 2*n.config.ElectionTimeout)
}

func (n *Node) roster(r *raft.Raft) roster {
	return n.rosterSince(r, time.Now().Add(-n.silenceAllowed()))
}

// rosterSince holds a server healthy if Raft's own calls show that it has caught up since a time. Gossip has no say.
func (n *Node) rosterSince(r *raft.Raft, since time.Time) (members roster) {
	for _, server := range configuredServers(r) {
		m := &gavelv1.MemberHealth{Id: string(server.ID), Voter: server.Suffrage == raft.Voter}
		if m.Id == n.id {
			m.Address, m.Version, m.Level, m.Leader, m.Healthy = n.Address(), version.String(), n.config.features.Level, true, true
		} else {
			peer, follower := n.peers.get(m.Id), n.raftLink.Follower(m.Id, r.CurrentTerm())
			m.Address, m.Version, m.Level = peer.GetApiAddress(), peer.GetVersion(), peer.GetLevel()
			if m.Healthy = follower.CaughtUp.After(since); !follower.Answered.After(since) {
				m.Problem = "does not answer"
			} else if !m.Healthy {
				m.Problem = "catching up"
			}
		}
		members = append(members, m)
	}
	slices.SortFunc(members, func(a, b *gavelv1.MemberHealth) int { return strings.Compare(a.GetId(), b.GetId()) })
	for _, m := range members {
		if m.Healthy && !m.Voter {
			m.Problem = n.whyNoVote(members, m)
		}
	}
	return members
}

// whyNoVote is empty for a healthy server that may have one. Beside a dead voter, one more would only raise the quorum.
func (n *Node) whyNoVote(members roster, m *gavelv1.MemberHealth) string {
	switch all, healthy := members.voters(); {
	case n.machine.wasRemoved(m.GetId()):
		return "its removal was begun: remove it again"
	case all >= maxVoters:
		return fmt.Sprintf("gets no vote, since there are %d voters", maxVoters)
	case healthy < all:
		return "gets its vote once every voter is healthy, or removed"
	}
	return ""
}

// tendMembers admits new servers, promotes them, and raises the feature level. Only an operator ever removes one.
func (n *Node) tendMembers(tenure context.Context, r *raft.Raft) {
	if n.ports == nil && n.machine.level.Load() == n.config.features.Level {
		return
	}
	n.awaitOwnEntry(tenure)
	steady, refused := map[string]int{}, map[string]bool{}
	every(tenure, tendInterval, func() {
		if !n.changing.TryAcquire(1) {
			return
		}
		defer n.changing.Release(1)
		members := n.roster(r)
		n.raiseLevel(tenure, members)
		n.admit(tenure, r, members, refused)
		steady = n.promoteOne(r, steady)
	})
}

func (n *Node) raiseLevel(tenure context.Context, members roster) {
	level := n.config.features.Level
	for _, m := range members {
		if level = min(level, m.GetLevel()); !m.GetHealthy() { // It may come back as another version.
			return
		}
	}
	if level > n.machine.level.Load() {
		if _, err := n.propose(tenure, &fsm.Entry{Level: level}); err == nil {
			n.config.Logger.Info("every member is upgraded, so the feature level has risen", "level", level)
		}
	}
}

// admit gives a server that gossip has found a copy of the log, but no vote.
func (n *Node) admit(tenure context.Context, r *raft.Raft, members roster, refused map[string]bool) {
	for _, peer := range n.peers.all() {
		id := peer.GetId()
		if members.find(id) != nil || !n.alive(peer) || n.machine.wasRemoved(id) || tenure.Err() != nil {
			continue
		}
		log := n.config.Logger.With("id", id, "address", peer.GetApiAddress())
		if level := n.machine.level.Load(); peer.GetLevel() < level {
			if !refused[id] {
				log.Error("a new server is too old for the cluster's feature level: upgrade it", "its", peer.GetLevel(), "needed", level)
			}
			refused[id] = true
		} else if err := r.AddNonvoter(raft.ServerID(id), raft.ServerAddress(id), 0, n.config.ElectionTimeout).Error(); err != nil {
			log.Warn("cannot admit a server", "error", err)
			return
		} else {
			log.Info("admitted a server, which gets a vote once it has caught up")
		}
	}
}

// promoteOne takes and gives how many looks in a row have found each non-voter fit.
func (n *Node) promoteOne(r *raft.Raft, steady map[string]int) map[string]int {
	next, promoted := map[string]int{}, false
	for _, m := range n.roster(r) {
		if m.GetVoter() || m.GetProblem() != "" {
			continue
		}
		if next[m.GetId()] = steady[m.GetId()] + 1; next[m.GetId()] < steadyLooks || promoted {
			continue
		}
		// A server that died a moment ago still passes for healthy.
		fresh := n.freshRoster(n.life, r, func(members roster) bool { return members.find(m.GetId()).GetProblem() == "" })
		if promoted = true; fresh.find(m.GetId()).GetProblem() != "" {
			continue
		}
		if err := r.AddVoter(raft.ServerID(m.GetId()), raft.ServerAddress(m.GetId()), 0, n.config.ElectionTimeout).Error(); err != nil {
			n.config.Logger.Warn("cannot give a server its vote", "id", m.GetId(), "error", err)
		} else {
			n.config.Logger.Info("a server has caught up, and now votes", "id", m.GetId(), "address", m.GetAddress())
		}
	}
	return next
}

// freshRoster counts only what servers show from now on. It returns once that is enough, or once the others have had their time.
func (n *Node) freshRoster(ctx context.Context, r *raft.Raft, enough func(roster) bool) (members roster) {
	since := time.Now()
	poll(ctx, n.silenceAllowed(), func() bool {
		members = n.rosterSince(r, since)
		return enough(members)
	})
	return members
}

func (n *Node) manage(ctx context.Context, request proto.Message) (proto.Message, error) {
	r := n.raft.Load()
	if _, isRead := request.(*gavelv1.ListMembersRequest); !isRead {
		if err := n.changing.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer n.changing.Release(1)
	}
	// After an entry, this node is known to lead, and its members are committed.
	if _, err := n.propose(ctx, &fsm.Entry{}); err != nil {
		return nil, err
	}
	switch request := request.(type) {
	case *gavelv1.RemoveMemberRequest:
		return &gavelv1.RemoveMemberResponse{}, n.remove(ctx, r, request.GetId())
	case *gavelv1.TransferLeaderRequest:
		return n.transfer(ctx, r, request)
	}
	members := n.roster(r)
	if list, _ := request.(*gavelv1.ListMembersRequest); list.GetFresh() {
		members = n.freshRoster(ctx, r, func(members roster) bool {
			return !slices.ContainsFunc(members, func(m *gavelv1.MemberHealth) bool { return !m.GetHealthy() })
		})
	}
	return &gavelv1.ListMembersResponse{Members: members, ClusterLevel: n.machine.level.Load(), FailureTolerance: int32(max(0, members.tolerance()))}, nil
}

func errNoMember(id string) error {
	return wire.Errorf(gavelv1.ErrorReason_ERROR_REASON_MEMBER_NOT_FOUND, "no member has the id %.64q", id)
}

func (n *Node) remove(ctx context.Context, r *raft.Raft, id string) error {
	if n.roster(r).find(id) == nil {
		if n.machine.wasRemoved(id) {
			return nil
		}
		return errNoMember(id)
	}
	rest := n.freshRoster(ctx, r, func(members roster) bool { return members.without(id).tolerance() >= 0 }).without(id)
	if all, healthy := rest.voters(); r.State() != raft.Leader {
		return raft.ErrNotLeader
	} else if rest.tolerance() < 0 {
		return wire.Errorf(gavelv1.ErrorReason_ERROR_REASON_QUORUM_AT_RISK,
			"removing %s would lose the quorum: it would leave %d voters, of which %d are healthy and %d are needed", id, all, healthy, all/2+1)
	}
	if id == n.id {
		if _, err := n.handOver(ctx, r, ""); err != nil {
			return err
		}
		return raft.ErrNotLeader // The router takes the call to the new one.
	}
	// The mark comes first, or a server that still runs would be admitted again.
	if _, err := n.propose(ctx, &fsm.Entry{RemovedServers: []string{id}}); err != nil {
		return err
	}
	if err := r.RemoveServer(raft.ServerID(id), 0, n.config.ElectionTimeout).Error(); err != nil {
		return err
	}
	n.config.Logger.Info("removed a server", "id", id)
	return nil
}

// Package members decides, on the leader, which servers belong to the cluster, which vote, and which leads next.
package members

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster/internal/consensus"
	"github.com/gavel/gavel/cluster/internal/discovery"
	"github.com/gavel/gavel/cluster/internal/replica"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

// Config is what a Manager works with.
type Config struct {
	Raft            *consensus.Server
	Log             *replica.Proposer
	Directory       *discovery.Directory
	ElectionTimeout time.Duration
	Logger          hclog.Logger
}

// Manager makes one change at a time.
type Manager struct {
	Config
	// changing is held during a change of members or of leader.
	changing *semaphore.Weighted
}

// NewManager does nothing by itself until Tend.
func NewManager(config Config) *Manager {
	return &Manager{Config: config, changing: semaphore.NewWeighted(1)}
}

// Manage answers an operator's request about members.
func (m *Manager) Manage(ctx context.Context, request proto.Message) (proto.Message, error) {
	list, isRead := request.(*gavelv1.ListMembersRequest)
	if !isRead {
		if err := m.changing.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer m.changing.Release(1)
	}
	// Once the barrier is applied, this server is known to lead, and its members are committed.
	if err := m.Log.Barrier(ctx); err != nil {
		return nil, err
	}
	switch request := request.(type) {
	case *gavelv1.RemoveMemberRequest:
		return &gavelv1.RemoveMemberResponse{}, m.remove(ctx, request.GetId())
	case *gavelv1.TransferLeaderRequest:
		return m.transfer(ctx, request)
	}
	members := m.Health()
	if list.GetFresh() {
		members = m.freshHealth(ctx, func(members Health) bool {
			return !slices.ContainsFunc(members, func(h *gavelv1.MemberHealth) bool { return !h.GetHealthy() })
		})
	}
	return &gavelv1.ListMembersResponse{Members: members, ClusterLevel: m.Log.State.Level(), FailureTolerance: int32(max(0, members.tolerance()))}, nil
}

func errNoMember(id string) error {
	return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_MEMBER_NOT_FOUND, "no member has the id %.64q", id)
}

func (m *Manager) remove(ctx context.Context, id string) error {
	if m.Health().find(id) == nil {
		if m.Log.State.WasRemoved(id) {
			return nil
		}
		return errNoMember(id)
	}
	rest := m.freshHealth(ctx, func(members Health) bool { return members.without(id).tolerance() >= 0 }).without(id)
	if all, healthy := rest.Voters(); !m.Raft.Leads() {
		return consensus.ErrNotLeader
	} else if rest.tolerance() < 0 {
		return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_QUORUM_AT_RISK,
			"removing %s would lose the quorum: it would leave %d voters, of which %d are healthy and %d are needed", id, all, healthy, all/2+1)
	}
	if id == m.Directory.Self.GetId() {
		_, err := m.handOver(ctx, "")
		return cmp.Or(err, consensus.ErrNotLeader) // The router takes the call to the new leader.
	}
	// The state records the removal first, or a server that still runs would be admitted again.
	if err := m.Log.Propose(ctx, &fsm.Entry{RemovedServers: []string{id}}); err != nil {
		return err
	} else if err := m.Raft.RemoveMember(id); err != nil {
		return err
	}
	m.Logger.Info("removed a server", "id", id)
	return nil
}

func (m *Manager) transfer(ctx context.Context, request *gavelv1.TransferLeaderRequest) (_ *gavelv1.TransferLeaderResponse, err error) {
	leader, wanted := m.Directory.Self.GetId(), request.GetId()
	if wanted != leader && cmp.Or(request.GetFromId(), leader) == leader {
		if wanted != "" && m.Health().find(wanted) == nil {
			return nil, errNoMember(wanted)
		} else if leader, err = m.handOver(ctx, wanted); err != nil {
			return nil, err
		} else if cmp.Or(wanted, leader) != leader {
			return nil, fmt.Errorf("server %s won the election instead", leader)
		}
	}
	return &gavelv1.TransferLeaderResponse{LeaderId: leader, LeaderAddress: m.Directory.Get(leader).GetApiAddress()}, nil
}

// handOver gives the lead to a healthy voter: the one named, or any. The caller holds m.changing.
func (m *Manager) handOver(ctx context.Context, to string) (leader string, _ error) {
	unfit := func(h *gavelv1.MemberHealth) bool {
		return h.GetLeader() || !h.GetVoter() || !h.GetHealthy() || cmp.Or(to, h.GetId()) != h.GetId() || m.Log.State.WasRemoved(h.GetId())
	}
	var fit Health
	m.freshHealth(ctx, func(members Health) bool {
		fit = slices.DeleteFunc(members, unfit)
		return len(fit) > 0 || !m.Raft.Leads()
	})
	if !m.Raft.Leads() {
		return "", consensus.ErrNotLeader
	} else if len(fit) == 0 {
		return "", protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_QUORUM_AT_RISK, "the lead can go only to another voter that is healthy: see the list of members")
	}
	return m.Raft.HandOver(ctx, fit[0].GetId(), m.silenceAllowed())
}

// Retire is for a server that is about to stop. A leader hands over, which spares callers the wait for an election.
func (m *Manager) Retire(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 3*m.silenceAllowed())
	defer cancel()
	m.Raft.Retire()
	if voters, _ := m.Health().Voters(); !m.Raft.Leads() || voters < 2 || m.changing.Acquire(ctx, 1) != nil {
		return
	}
	defer m.changing.Release(1)
	if _, err := m.handOver(ctx, ""); err != nil && !errors.Is(err, consensus.ErrNotLeader) {
		m.Logger.Warn("stopping without handing over the lead", "error", err)
	}
}

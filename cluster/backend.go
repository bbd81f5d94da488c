package cluster

import (
	"context"
	"errors"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/backup"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
	"github.com/gavel/gavel/transport"
)

// backend is the node as the API sees it. The router calls Execute, Manage and Snapshot only on a node that has led.
type backend struct{ node *Node }

func (b backend) ClusterID() string        { return b.node.joiner.ClusterID() }
func (b backend) Leader() transport.Leader { return b.node.leader.Load().Leader }

func (b backend) Execute(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
	leader := b.node.leader.Load()
	for _, call := range calls {
		if ended := leader.leases.Note(ctx, call); ended != nil {
			defer ended()
		}
	}
	if leader.Self && b.node.state.Level() < b.node.config.features.Level {
		select {
		case <-leader.levelChecked:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return b.node.member.Load().log.Execute(ctx, calls)
}

func (b backend) Manage(ctx context.Context, request proto.Message) (proto.Message, error) {
	response, err := b.node.member.Load().members.Manage(ctx, request)
	if list, ok := response.(*gavelv1.ListMembersResponse); ok {
		list.Alarms = b.node.leader.Load().detector.Alarms()
	}
	return response, err
}

func (b backend) Snapshot(ctx context.Context, to io.Writer) error {
	if err := b.node.member.Load().log.Barrier(ctx); err != nil { // Like any read, a backup must see every earlier decision.
		return err
	}
	status := b.node.Status()
	header := &storedv1.Backup{ClusterId: status.GetClusterId(), TakenUnixNanos: b.node.config.Clock().UnixNano(), Version: status.GetVersion()}
	for _, member := range status.GetMembers() {
		if member.GetAddress() != "" {
			header.Addresses = append(header.Addresses, member.GetAddress())
		}
	}
	frozen, _, err := b.node.state.Freeze()
	if err != nil {
		return err
	}
	return backup.Write(to, header, frozen)
}

func (b backend) Status(request *gavelv1.GetStatusRequest) (status *gavelv1.GetStatusResponse, err error) {
	status = b.node.Status()
	isAsker := func(m *gavelv1.Member) bool { return m.GetId() == request.GetAskerId() }
	if status.GetRole() == gavelv1.Role_ROLE_LEADER && !slices.ContainsFunc(status.GetMembers(), isAsker) {
		status.AskerRemoved = b.node.state.WasRemoved(request.GetAskerId())
	}
	if agents := request.GetAgents(); len(agents) > 0 {
		status.Hearing = b.node.agents.Hearing(agents)
	}
	if host := request.GetHost(); host != "" {
		status.HostAgent = b.node.state.AgentOf(host)
	}
	if request.GetHashState() {
		status.HashedIndex, status.StateHash, err = b.node.state.Hash()
	}
	return status, err
}

// Ready puts no name or address in its errors, since callers without a token see them.
func (b backend) Ready() error {
	switch m, leader := b.node.member.Load(), b.Leader(); {
	case b.node.stopping.Load():
		return errors.New("this server is stopping")
	case m == nil:
		return errors.New("this server has no cluster yet")
	case !leader.Self && leader.Address == "":
		return errors.New("this server knows of no leader")
	case !m.raft.CaughtUp():
		return errors.New("this server is catching up")
	}
	return nil
}

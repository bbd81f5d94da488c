package cluster

import (
	"fmt"
	"slices"
	"strings"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// Status is this node's own view of the cluster. It needs no leader.
func (n *Node) Status() *gavelv1.GetStatusResponse {
	self := n.directory.Self
	status := &gavelv1.GetStatusResponse{
		Id: self.GetId(), Address: self.GetApiAddress(), Version: self.GetVersion(), Level: self.GetLevel(), Role: gavelv1.Role_ROLE_JOINING,
		Expect: int32(n.config.Expect), QuotaBytes: n.config.QuotaBytes, ClusterLevel: n.state.Level(),
	}
	if n.ports.gossip != nil {
		status.GossipAddress = n.ports.gossip.Address.String()
	}
	if m := n.member.Load(); m != nil {
		raft, leader := m.raft.Status(), n.leader.Load()
		status.Role, status.Term, status.AppliedIndex, status.SnapshotIndex = raft.Role, raft.Term, raft.AppliedIndex, raft.SnapshotIndex
		status.StateBytes, status.Alarms = n.state.Bytes(), leader.detector.Alarms()
		for _, server := range m.raft.Members() {
			member := n.directory.Describe(server.ID)
			member.Voter = server.Voter
			status.Members = append(status.Members, member)
		}
		slices.SortFunc(status.Members, func(a, b *gavelv1.Member) int { return strings.Compare(a.GetId(), b.GetId()) })
		if status.Leader = leader.Address; leader.Self {
			status.Leader = n.Address()
		} else if leader.Address == "" {
			status.Problem = whyNoLeader(status.Members)
		}
	}
	n.joiner.Describe(status)
	return status
}

func whyNoLeader(members []*gavelv1.Member) string {
	voters := 0
	var missing []string
	for _, member := range members {
		if member.GetVoter() {
			voters++
			if !member.GetAlive() {
				missing = append(missing, strings.TrimSpace(member.GetId()+" "+member.GetAddress()))
			}
		}
	}
	alive, needed := voters-len(missing), voters/2+1
	switch {
	case voters == 0:
		return "this server is new to the cluster, and no leader has reached it yet"
	case alive < needed:
		return fmt.Sprintf("no quorum: %d of %d voters are alive, and %d are needed; missing: %s", alive, voters, needed, strings.Join(missing, ", "))
	default:
		return fmt.Sprintf("an election is under way: it needs %d of %d voters to reach each other's Raft ports", needed, voters)
	}
}

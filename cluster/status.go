package cluster

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/raft"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/version"
)

// readyLag is how many entries a server that is ready may be behind.
const readyLag = 4 * entriesPerMessage

// Status is this node's own view of the cluster. It needs no leader.
func (n *Node) Status() *gavelv1.GetStatusResponse {
	n.membership.RLock()
	defer n.membership.RUnlock()
	status := &gavelv1.GetStatusResponse{
		Id: n.id, ClusterId: n.membership.clusterID, Address: n.Address(), Version: version.String(), Solitary: n.membership.solitary,
		Expect: int32(n.config.Expect), QuotaBytes: n.config.QuotaBytes, Level: n.config.features.Level, ClusterLevel: n.machine.level.Load(),
	}
	if n.ports != nil {
		status.GossipAddress = n.ports.gossip.Address.String()
	}
	r := n.raft.Load()
	if r == nil {
		status.Role, status.Members, status.Problem = gavelv1.Role_ROLE_JOINING, n.serversMet(), n.membership.problem
		return status
	}

	status.Role, status.Term, status.AppliedIndex = roleOf(r.State()), r.CurrentTerm(), r.AppliedIndex()
	status.SnapshotIndex, _ = strconv.ParseUint(r.Stats()["last_snapshot_index"], 10, 64)
	status.StateBytes, _ = n.machine.sizes()
	for _, server := range configuredServers(r) {
		member := n.member(string(server.ID))
		member.Voter = server.Suffrage == raft.Voter
		status.Members = append(status.Members, member)
	}
	sortMembers(status.Members)
	if alarm := n.alarm.Load(); alarm != nil {
		status.Alarms = []string{*alarm}
	}
	switch leader := n.leader.Load(); {
	case leader.Self:
		status.Leader = n.Address()
	case leader.Address != "":
		status.Leader = leader.Address
	default:
		status.Problem = whyNoLeader(status.Members)
	}
	return status
}

func (n *Node) statusFor(request *gavelv1.GetStatusRequest) (status *gavelv1.GetStatusResponse, err error) {
	status = n.Status()
	if asker := request.GetAskerId(); status.GetRole() == gavelv1.Role_ROLE_LEADER && !slices.Contains(memberIDs(status), asker) {
		status.AskerRemoved = n.machine.wasRemoved(asker)
	}
	if request.GetHashState() {
		status.HashedIndex, status.StateHash, err = n.machine.hash()
	}
	return status, err
}

// ready gives callers without a token no name or address.
func (n *Node) ready() error {
	r, leader := n.raft.Load(), n.leader.Load()
	switch {
	case n.stopping.Load():
		return errors.New("this server is stopping")
	case r == nil:
		return errors.New("this server has no cluster yet")
	case !leader.Self && leader.Address == "":
		return errors.New("this server knows of no leader")
	}
	committed := r.LastIndex()
	if !leader.Self {
		committed = n.raftLink.LeaderCommit()
	}
	if committed == 0 || r.AppliedIndex()+readyLag < committed {
		return errors.New("this server is catching up")
	}
	return nil
}

func roleOf(state raft.RaftState) gavelv1.Role {
	switch state {
	case raft.Leader:
		return gavelv1.Role_ROLE_LEADER
	case raft.Candidate:
		return gavelv1.Role_ROLE_CANDIDATE
	default:
		return gavelv1.Role_ROLE_FOLLOWER
	}
}

func (n *Node) member(id string) *gavelv1.Member {
	if id == n.id {
		return &gavelv1.Member{Id: id, Address: n.Address(), Alive: true}
	}
	peer := n.peers.get(id)
	return &gavelv1.Member{Id: id, Address: peer.GetApiAddress(), Alive: n.alive(peer)}
}

// serversMet includes this one.
func (n *Node) serversMet() []*gavelv1.Member {
	members := []*gavelv1.Member{n.member(n.id)}
	for _, peer := range n.peers.all() {
		members = append(members, n.member(peer.GetId()))
	}
	sortMembers(members)
	return members
}

func sortMembers(members []*gavelv1.Member) {
	slices.SortFunc(members, func(a, b *gavelv1.Member) int { return strings.Compare(a.GetId(), b.GetId()) })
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

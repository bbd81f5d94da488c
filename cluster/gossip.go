package cluster

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/gavel/gavel/internal/gossip"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
	"github.com/gavel/gavel/internal/version"
)

func memberName(peer *storedv1.Peer) string {
	return fmt.Sprintf("%s.%d", peer.GetId(), peer.GetBoot())
}

// enterPool moves to the gossip of the node's cluster or, if it has none, to that of the servers without one.
func (n *Node) enterPool() error {
	n.leavePool()
	self := &storedv1.Peer{
		Id: n.id, Boot: n.dir.identity.GetBoot(), ApiAddress: n.ports.apiAddress, RaftAddress: n.ports.raftAddress,
		Version: version.String(), Level: n.config.features.Level,
	}
	clusterID := n.clusterID()
	self.Seal = n.credentials.Seal(sealedPart(clusterID, self))
	meta, err := proto.Marshal(self)
	if err != nil {
		return err
	}
	pool, err := gossip.Enter(gossip.Config{
		Port: n.ports.gossip, ClusterID: clusterID, Name: memberName(self), Meta: meta, Keys: n.credentials.GossipKeys(),
		Eager: true, OnAlive: func(m gossip.Member) { n.heardOf(clusterID, m) }, OnMessage: n.agents.hear, OnVouched: n.agents.sawAlive, Logger: n.config.Logger,
	})
	n.pool.Store(pool)
	return err
}

func (n *Node) leavePool() {
	if pool := n.pool.Swap(nil); pool != nil {
		pool.Leave()
	}
}

func sealedPart(clusterID string, p *storedv1.Peer) []byte {
	return fmt.Appendf(nil, "%q %q %d %q %q %q %d", clusterID, p.GetId(), p.GetBoot(), p.GetApiAddress(), p.GetRaftAddress(), p.GetVersion(), p.GetLevel())
}

// heardOf believes only a server's word about a server. An agent has the gossip key, and could name any.
func (n *Node) heardOf(clusterID string, member gossip.Member) {
	if strings.HasPrefix(member.Name, agentPrefix) {
		n.agents.hear(member.Meta)
	} else if peer := peerOf(member); peer != nil && peer.GetId() != n.id && n.credentials.Sealed(sealedPart(clusterID, peer), peer.GetSeal()) {
		n.peers.learn(peer)
	}
}

// peerOf returns nil for a member that is no server.
func peerOf(member gossip.Member) *storedv1.Peer {
	peer := &storedv1.Peer{}
	if strings.HasPrefix(member.Name, agentPrefix) || proto.Unmarshal(member.Meta, peer) != nil || memberName(peer) != member.Name {
		return nil
	}
	return peer
}

func (n *Node) alive(peer *storedv1.Peer) bool {
	return n.pool.Load().Has(memberName(peer))
}

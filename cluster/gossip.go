package cluster

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/gavel/gavel/internal/gossip"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

func memberName(peer *storedv1.Peer) string {
	return fmt.Sprintf("%s.%d", peer.GetId(), peer.GetBoot())
}

// enterPool moves to the gossip of the node's cluster or, if it has none, to that of the servers without one.
func (n *Node) enterPool() error {
	n.leavePool()
	self := &storedv1.Peer{Id: n.id, Boot: n.dir.identity.GetBoot(), ApiAddress: n.ports.apiAddress, RaftAddress: n.ports.raftAddress}
	meta, err := proto.Marshal(self)
	if err != nil {
		return err
	}
	pool, err := gossip.Enter(gossip.Config{
		Port: n.ports.gossip, ClusterID: n.clusterID(), Name: memberName(self), Meta: meta, OnAlive: n.heardOf, Logger: n.config.Logger,
	})
	n.pool.Store(pool)
	return err
}

func (n *Node) leavePool() {
	if pool := n.pool.Swap(nil); pool != nil {
		pool.Leave()
	}
}

func (n *Node) heardOf(member gossip.Member) {
	peer := &storedv1.Peer{}
	if proto.Unmarshal(member.Meta, peer) == nil && memberName(peer) == member.Name && peer.GetId() != n.id {
		n.peers.learn(peer)
	}
}

func (n *Node) alive(peer *storedv1.Peer) bool {
	return n.pool.Load().Has(memberName(peer))
}

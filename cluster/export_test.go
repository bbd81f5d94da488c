package cluster

import (
	"math"

	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/gossip"
	"github.com/gavel/gavel/transport"
)

// Crash stops the agent without a word, as kill -9 does.
func (a *Agent) Crash() {
	a.closing.Do(func() {
		a.link.leave((*gossip.Pool).Stop)
		a.end()
		a.workers.Wait()
		a.link.close((*gossip.Pool).Stop)
	})
}

// GossipOnly keeps the agent from telling the servers directly.
func (a *Agent) GossipOnly(only bool) {
	a.link.gossipOnly.Store(only)
}

// HasHeardNotice tells whether a notice for a host has reached this server, recorded or not.
func (n *Node) HasHeardNotice(host string) bool {
	for _, heard := range n.agents.beside(nil) {
		if heard.host() == host && heard.hasNotice() {
			return true
		}
	}
	return false
}

// HasRecorded tells whether the state names this agent as its host's.
func (n *Node) HasRecorded(a *Agent) bool {
	return n.machine.agents()[a.Host()].GetName() == a.word.name()
}

// CloseGossipPort keeps the node from saying goodbye.
func (n *Node) CloseGossipPort() {
	n.ports.gossip.Close()
}

// AsVersion makes a node play another version.
func (c Config) AsVersion(features fsm.Features) Config {
	c.features = features
	return c
}

// WithLimits replaces the API's limits.
func (c Config) WithLimits(limits transport.Limits) Config {
	c.limits = limits
	return c
}

// Crash stops the node with no handover.
func (n *Node) Crash() {
	n.end(errClosed)
	<-n.done
}

// RaftAddress is where the other servers reach Raft.
func (n *Node) RaftAddress() string {
	return n.ports.raftAddress
}

// HearsInGossip tells whether a member is in this node's pool, believed or not.
func (n *Node) HearsInGossip(name string) bool {
	return n.pool.Load().Has(name)
}

// KnownAddress is what the node believes of another server.
func (n *Node) KnownAddress(id string) string {
	return n.peers.get(id).GetApiAddress()
}

// Compact takes a snapshot.
func (n *Node) Compact() error {
	return n.raft.Load().Snapshot().Error()
}

// HearGossip takes bytes as an agent's message, and as an agent's and a server's metadata.
func (n *Node) HearGossip(data []byte) {
	n.agents.hear(data)
	for _, name := range []string{agentPrefix + "1", "p.1"} {
		n.heardOf(n.clusterID(), gossip.Member{Name: name, Meta: data})
	}
}

// SupportsAnyClaim tells whether the strongest claim to follow the leader has this node's support.
func (n *Node) SupportsAnyClaim() bool {
	return n.supports(transport.Claim{LastTerm: math.MaxUint64})
}

// LastIndex is the end of the node's log.
func (n *Node) LastIndex() uint64 {
	return n.raft.Load().LastIndex()
}

package cluster

import (
	"net"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"

	"github.com/gavel/gavel/cluster/internal/datadir"
	"github.com/gavel/gavel/cluster/internal/simulation/disk"
	simnetwork "github.com/gavel/gavel/cluster/internal/simulation/network"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/gossip"
	"github.com/gavel/gavel/transport"
)

// Crash stops the agent without telling anyone, as kill -9 does.
func (a *Agent) Crash() {
	a.running.Crash()
}

// WithMute makes an agent's packets vanish while muted is set.
func (c AgentConfig) WithMute(muted *atomic.Bool) AgentConfig {
	c.network = mutableSockets{muted: muted}
	return c
}

type mutableSockets struct {
	sockets
	*memberlist.NetTransport
	muted *atomic.Bool
}

func (s mutableSockets) ListenGossip(local *net.TCPAddr, _ string, logger hclog.Logger) (_ *gossip.Port, err error) {
	s.NetTransport, err = memberlist.NewNetTransport(&memberlist.NetTransportConfig{BindAddrs: []string{local.IP.String()}, BindPort: local.Port, Logger: logger.StandardLogger(nil)})
	return gossip.NewPort(s, local, s.DialFrom(local.IP)), err
}

func (s mutableSockets) WriteTo(packet []byte, address string) (time.Time, error) {
	if s.muted.Load() {
		return time.Now(), nil
	}
	return s.NetTransport.WriteTo(packet, address)
}

// GossipOnly keeps the agent from telling the servers directly.
func (a *Agent) GossipOnly(only bool) {
	a.running.GossipOnly(only)
}

// HasHeardNotice tells whether a notice for a host has reached this server, recorded or not.
func (n *Node) HasHeardNotice(host string) bool {
	return n.agents.HasNotice(host)
}

// HasRecorded tells whether the state names this agent as its host's.
func (n *Node) HasRecorded(a *Agent) bool {
	return n.state.Agents()[a.Host()].GetName() == a.running.Name()
}

// CloseGossipPort keeps the node from announcing in gossip that it leaves.
func (n *Node) CloseGossipPort() {
	n.ports.gossip.Close()
}

// AsVersion makes a node act as another version.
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

// HearsInGossip tells whether a member is in this node's pool, whether or not its metadata was accepted.
func (n *Node) HearsInGossip(name string) bool {
	return n.directory.Pool().Has(name)
}

// KnownAddress is the address that the node has on record for another server.
func (n *Node) KnownAddress(id string) string {
	return n.directory.Get(id).GetApiAddress()
}

// Compact takes a snapshot, and keeps some of the entries before it.
func (n *Node) Compact(keepEntries uint64) error {
	return n.member.Load().raft.Snapshot(keepEntries)
}

// HearGossip takes bytes as an agent's message, and as an agent's and a server's metadata.
func (n *Node) HearGossip(data []byte) {
	n.agents.Hear(data)
	for _, name := range []string{gossip.AgentPrefix + "1", "p.1"} {
		n.directory.HeardOf(n.joiner.ClusterID(), gossip.Member{Name: name, Meta: data})
	}
}

// LastIndex is the end of the node's log.
func (n *Node) LastIndex() uint64 {
	return n.member.Load().raft.Status().LastIndex
}

// OpenSimulated is Open on the simulation's network and disk.
func OpenSimulated(config Config, sockets *simnetwork.Process, mount *disk.Mount) (*Node, error) {
	config.network, config.openDir = sockets, func(string, hclog.Logger) (*datadir.Dir, error) { return datadir.Load(mount) }
	return Open(config)
}

// OpenSimulatedAgent is OpenAgent on the simulation's network.
func OpenSimulatedAgent(config AgentConfig, sockets *simnetwork.Process) (*Agent, error) {
	config.network = sockets
	return OpenAgent(config)
}

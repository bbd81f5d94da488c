package jepsen

import (
	"time"

	"github.com/gavel/gavel/jepsen/internal/network"
)

// Traffic is a set of a server's ports.
type Traffic uint8

// The API is also how a server forwards calls to the leader.
const (
	TrafficAPI    = Traffic(network.API)
	TrafficRaft   = Traffic(network.Raft)
	TrafficGossip = Traffic(network.Gossip)
	TrafficAll    = TrafficAPI | TrafficRaft | TrafficGossip
)

// Isolate cuts the server off from the others, both ways. Clients still reach it.
func (s *Server) Isolate() {
	for _, other := range s.cluster.servers {
		if other != s {
			s.CutOneWay(other, TrafficAll)
			other.CutOneWay(s, TrafficAll)
		}
	}
}

// CutOneWay stops what this server sends to another, replies too. What was held up on a connection arrives after healing.
func (s *Server) CutOneWay(to *Server, traffic Traffic) {
	s.cluster.note(s.cluster.network.Cut(s.index, to.index, network.Traffic(traffic)))
}

// IsolateFromClients keeps clients and agents from reaching the server.
func (s *Server) IsolateFromClients() {
	s.cluster.note(s.cluster.network.Cut(network.Clients, s.index, network.Traffic(TrafficAll)))
	s.HoldReplies()
}

// HoldReplies lets clients' calls arrive on the connections that are open, and holds back the replies.
func (s *Server) HoldReplies() {
	s.cluster.note(s.cluster.network.Cut(s.index, network.Clients, network.Traffic(TrafficAll)))
}

// Network is how every link behaves. The zero value is healthy.
type Network struct {
	// Delay is the most that is added to a packet, or to a piece of a stream.
	Delay time.Duration
	// Unreliability is the chance that a packet is dropped, that it is doubled, and that a connection breaks at a piece of its stream.
	Unreliability float64
}

// SetNetwork lasts until the next call.
func (c *Cluster) SetNetwork(condition Network) {
	c.network.SetWeather(network.Weather{Delay: max(condition.Delay, 0), Loss: condition.Unreliability})
}

// HealNetwork undoes every cut, and SetNetwork.
func (c *Cluster) HealNetwork() {
	c.SetNetwork(Network{})
	c.note(c.network.Restore())
}

package jepsen

import (
	"time"

	"github.com/gavel/gavel/jepsen/internal/network"
)

// Traffic is a set of a server's ports.
type Traffic uint8

// API is also how a server forwards calls to the leader.
const (
	API        = Traffic(network.API)
	Raft       = Traffic(network.Raft)
	Gossip     = Traffic(network.Gossip)
	AllTraffic = API | Raft | Gossip
)

// Isolate cuts the server off from the others, both ways. Clients still reach it.
func (s *Server) Isolate() {
	for _, other := range s.cluster.servers {
		if other != s {
			s.Cut(other, AllTraffic)
			other.Cut(s, AllTraffic)
		}
	}
}

// Cut stops what this server sends to another, replies too. What was held up on a connection arrives after healing.
func (s *Server) Cut(to *Server, traffic Traffic) {
	s.cluster.note(s.cluster.network.Cut(s.index, to.index, network.Traffic(traffic)))
}

// CutClients keeps clients and agents from reaching the server.
func (s *Server) CutClients() {
	s.cluster.note(s.cluster.network.Cut(network.Clients, s.index, network.Traffic(AllTraffic)))
	s.CutReplies()
}

// CutReplies lets clients' calls arrive on the connections that are open, and holds back the replies.
func (s *Server) CutReplies() {
	s.cluster.note(s.cluster.network.Cut(s.index, network.Clients, network.Traffic(AllTraffic)))
}

// Degrade delays all traffic, by up to delay each time. With a chance of loss, a packet is dropped or doubled, and a
// connection breaks. Zeros undo it.
func (c *Cluster) Degrade(delay time.Duration, loss float64) {
	c.network.SetWeather(network.Weather{Delay: max(delay, 0), Loss: loss})
}

// HealNetwork undoes every cut, and Degrade.
func (c *Cluster) HealNetwork() {
	c.Degrade(0, 0)
	c.note(c.network.Restore())
}

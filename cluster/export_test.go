package cluster

import "github.com/gavel/gavel/internal/gossip"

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

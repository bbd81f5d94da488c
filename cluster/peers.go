package cluster

import (
	"maps"
	"slices"
	"sync"

	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// peers is where each other server was last known to be. It keeps those that gossip holds dead, since Raft must be
// able to reach a server whatever gossip thinks of it.
type peers struct {
	// moved gets a signal when an address is learned.
	moved chan struct{}

	mu   sync.Mutex
	byID map[string]*storedv1.Peer
}

func newPeers(known []*storedv1.Peer) *peers {
	p := &peers{moved: make(chan struct{}, 1), byID: map[string]*storedv1.Peer{}}
	for _, peer := range known {
		p.learn(peer)
	}
	return p
}

func (p *peers) learn(peer *storedv1.Peer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if peer.GetBoot() > p.byID[peer.GetId()].GetBoot() {
		p.byID[peer.GetId()] = peer
		select {
		case p.moved <- struct{}{}:
		default:
		}
	}
}

func (p *peers) forget(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.byID, id)
}

// get returns nil for an unknown server.
func (p *peers) get(id string) *storedv1.Peer {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byID[id]
}

// all is in order of id.
func (p *peers) all() []*storedv1.Peer {
	p.mu.Lock()
	defer p.mu.Unlock()
	var all []*storedv1.Peer
	for _, id := range slices.Sorted(maps.Keys(p.byID)) {
		all = append(all, p.byID[id])
	}
	return all
}

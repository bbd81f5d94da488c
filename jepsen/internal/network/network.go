// Package network stands between a cluster's servers, and between them and their clients, on loopback.
//
// Each server is bound to one address and advertises another, where a proxy listens. A caller is known by its source address.
package network

import (
	"math/rand/v2"
	"net/netip"
	"sync"
	"time"
)

// Traffic is a set of a server's ports.
type Traffic uint8

// A port's number is the API's plus the position of its bit.
const (
	API Traffic = 1 << iota
	Raft
	Gossip
)

// Clients stands for every caller that is not a server. Servers are numbered from 0.
const Clients = -1

// Weather is the delay and loss that affect all traffic.
type Weather struct {
	// Delay is the most that is added to a packet, or to a piece of a stream.
	Delay time.Duration
	// Loss is the chance that a packet is dropped or sent twice, and that a connection breaks at a piece of its stream.
	Loss float64
}

// Network is safe for concurrent use.
type Network struct {
	firewall bool

	mu      sync.Mutex
	places  map[int]Place
	cuts    map[link]Traffic
	weather Weather
	// changed is closed, and replaced, when a link is restored.
	changed chan struct{}
}

// Place is a server's API port at its two addresses.
type Place struct {
	Bound, Advertised netip.AddrPort
}

type link struct{ from, to int }

// New returns a network whose cuts are made by its proxies or, if firewall is set, by nftables.
func New(firewall bool) (*Network, error) {
	n := &Network{firewall: firewall, places: map[int]Place{}, cuts: map[link]Traffic{}, changed: make(chan struct{})}
	if firewall {
		return n, checkOwnNamespace()
	}
	return n, nil
}

// Cut stops what one sends to another, replies too. Packets are dropped. Streams stall, and deliver late if they are
// still open when the link is restored, as TCP does.
func (n *Network) Cut(from, to int, traffic Traffic) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cuts[link{from, to}] |= traffic
	return n.program()
}

// Restore undoes every cut.
func (n *Network) Restore() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.cuts)
	close(n.changed)
	n.changed = make(chan struct{})
	return n.program()
}

// SetWeather lasts until the next call.
func (n *Network) SetWeather(weather Weather) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.weather = weather
}

func (n *Network) whoIs(address netip.Addr) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	for server, place := range n.places {
		if place.Bound.Addr() == address.Unmap() {
			return server
		}
	}
	return Clients
}

// look returns nil if a link is open, and otherwise a channel that is closed when it may be.
func (n *Network) look(l link, traffic Traffic) (cut <-chan struct{}, weather Weather) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.cuts[l]&traffic != 0 && !n.firewall {
		cut = n.changed
	}
	return cut, n.weather
}

func (w Weather) delay() time.Duration {
	return rand.N(w.Delay + 1)
}

func (w Weather) strikes() bool {
	return rand.Float64() < w.Loss
}

// Package network is TCP and UDP in memory, for testing/synctest, with links that can be cut or made slow.
package network

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/gavel/gavel/internal/wire"
)

const (
	minLatency = 100 * time.Microsecond
	backlog    = 256
	firstPort  = 30000
)

// Link is one direction between two machines. Port is that of the listener, whichever end that is.
type Link struct {
	From, To netip.Addr
	Port     uint16
}

// Rule degrades the links that it matches.
type Rule struct {
	Matches func(Link) bool
	// Cut drops packets. It holds up a connection's bytes, which arrive once the rule is gone, as TCP's would.
	Cut bool
	// Delay is the most that is added to each write or packet.
	Delay time.Duration
	// Loss is the share of packets that are lost, and of those that are doubled.
	Loss float64
}

// Tap sees each write on one connection, before the other end can.
type Tap func(fromListener bool, data []byte)

// Network connects processes. Its lock is never held while time passes.
type Network struct {
	// NewTap, unless nil, is called for each connection. It may return nil.
	NewTap func(dialler netip.Addr, listener netip.AddrPort) Tap

	mu        sync.Mutex
	listeners map[netip.AddrPort]*listener
	inboxes   map[netip.AddrPort]*gossipSockets
	conns     map[*conn]bool
	rules     []*Rule
	// healed is closed, and replaced, when a rule is removed.
	healed   chan struct{}
	lastPort uint16
}

// New must be called inside the bubble.
func New() *Network {
	return &Network{
		listeners: map[netip.AddrPort]*listener{}, inboxes: map[netip.AddrPort]*gossipSockets{}, conns: map[*conn]bool{},
		healed: make(chan struct{}), lastPort: firstPort,
	}
}

// Add puts a rule in force until remove is called.
func (n *Network) Add(rule Rule) (remove func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.rules = append(n.rules, &rule)
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.rules = slices.DeleteFunc(n.rules, func(r *Rule) bool { return r == &rule })
		close(n.healed)
		n.healed = make(chan struct{})
	}
}

// Reset breaks the connections on some links. What was on its way is lost.
func (n *Network) Reset(matches func(Link) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.conns {
		if matches(c.out) {
			c.fail(syscall.ECONNRESET)
			c.peer.fail(syscall.ECONNRESET)
		}
	}
}

// condition is the sum of a link's rules. The caller holds the lock.
func (n *Network) condition(link Link) (sum Rule) {
	for _, rule := range n.rules {
		if rule.Matches(link) {
			sum.Cut, sum.Delay, sum.Loss = sum.Cut || rule.Cut, sum.Delay+rule.Delay, sum.Loss+rule.Loss
		}
	}
	return sum
}

func (r Rule) latency() time.Duration {
	return minLatency + rand.N(minLatency+r.Delay)
}

// Process is one program's sockets on one machine.
type Process struct {
	network *Network
	ip      netip.Addr
	life    context.Context
	end     context.CancelFunc
}

// Start gives a process with no sockets yet.
func (n *Network) Start(ip netip.Addr) *Process {
	p := &Process{network: n, ip: ip}
	p.life, p.end = context.WithCancel(context.Background())
	return p
}

// Kill closes all of the process's sockets at once, and lets it open no more.
func (p *Process) Kill() {
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	p.end()
	for _, l := range n.listeners {
		if l.process == p {
			l.closeLocked()
		}
	}
	for c := range n.conns {
		if c.process == p {
			c.closeLocked()
		}
	}
}

// ListenTCP picks a port if the address has none.
func (p *Process) ListenTCP(local *net.TCPAddr) (net.Listener, error) {
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	address := netip.AddrPortFrom(p.ip, uint16(local.Port))
	if local.Port == 0 {
		n.lastPort++
		address = netip.AddrPortFrom(p.ip, n.lastPort)
	}
	if p.life.Err() != nil || n.listeners[address] != nil {
		return nil, &net.OpError{Op: "listen", Net: "tcp", Err: syscall.EADDRINUSE}
	}
	n.listeners[address] = &listener{process: p, address: address, waiting: make(chan *conn, backlog)}
	return n.listeners[address], nil
}

// DialFrom always dials from the process's machine.
func (p *Process) DialFrom(net.IP) wire.DialFunc {
	return p.Dial
}

// Dial takes IP:PORT. It waits while the link is cut in either direction.
func (p *Process) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	if err == nil {
		var c *conn
		if c, err = p.connect(ctx, to); err == nil {
			return c, nil
		}
	}
	return nil, &net.OpError{Op: "dial", Net: "tcp", Err: err}
}

func (p *Process) connect(ctx context.Context, to netip.AddrPort) (*conn, error) {
	n, out, back := p.network, Link{p.ip, to.Addr(), to.Port()}, Link{to.Addr(), p.ip, to.Port()}
	time.Sleep(2 * minLatency)
	n.mu.Lock()
	defer n.mu.Unlock()
	for p.life.Err() == nil && ctx.Err() == nil && (n.condition(out).Cut || n.condition(back).Cut) {
		healed := n.healed
		n.mu.Unlock()
		select {
		case <-healed:
		case <-ctx.Done():
		case <-p.life.Done():
		}
		n.mu.Lock()
	}
	l := n.listeners[to]
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case p.life.Err() != nil:
		return nil, net.ErrClosed
	case l == nil || len(l.waiting) == backlog:
		return nil, syscall.ECONNREFUSED
	}
	dialled, accepted := newConn(p, out), newConn(l.process, back)
	dialled.peer, accepted.peer, accepted.accepted = accepted, dialled, true
	if n.NewTap != nil {
		dialled.tap = n.NewTap(p.ip, to)
		accepted.tap = dialled.tap
	}
	l.waiting <- accepted
	return dialled, nil
}

type listener struct {
	process *Process
	address netip.AddrPort
	waiting chan *conn
}

func (l *listener) Accept() (net.Conn, error) {
	if c, open := <-l.waiting; open {
		return c, nil
	}
	return nil, net.ErrClosed
}

func (l *listener) Close() error {
	l.process.network.mu.Lock()
	defer l.process.network.mu.Unlock()
	l.closeLocked()
	return nil
}

func (l *listener) closeLocked() {
	if n := l.process.network; n.listeners[l.address] == l {
		delete(n.listeners, l.address)
		delete(n.inboxes, l.address)
		close(l.waiting)
		for c := range l.waiting {
			c.closeLocked()
		}
	}
}

func (l *listener) Addr() net.Addr {
	return net.TCPAddrFromAddrPort(l.address)
}

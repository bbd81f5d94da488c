// Package gossip is memberlist, set up alike for servers and agents.
package gossip

import (
	"cmp"
	"fmt"
	"log"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"
)

const (
	// MaxMetaBytes bounds what a member says of itself.
	MaxMetaBytes = memberlist.MetaMaxSize
	// PingTimeout is how long [Pool.Ping] waits.
	PingTimeout = 150 * time.Millisecond

	probeInterval = 300 * time.Millisecond
	// spreadPatience bounds the wait for a member's own news to be sent out.
	spreadPatience = 500 * time.Millisecond
)

// Member is a process in a pool. Its name must be new at each start: memberlist ignores a known name at a new address.
type Member struct {
	Name, Address string
	Meta          []byte
}

// Config describes a member. The functions may be nil. They must be quick, and must not call the pool.
type Config struct {
	Port *Port
	// ClusterID picks the pool: memberlist drops the messages of any other. Servers with no cluster meet in the pool "".
	ClusterID string
	Name      string
	Meta      []byte

	// OnAlive is told of each other member that joins, returns or changes its metadata.
	OnAlive func(Member)
	// OnMessage gets what another member sent to this one. The bytes are good until it returns.
	OnMessage func([]byte)
	Logger    hclog.Logger
}

// Pool is one member's view of the others.
type Pool struct {
	config Config
	list   *memberlist.Memberlist
	meta   atomic.Pointer[[]byte]
	// living holds the names of the other members that are not known dead.
	living sync.Map
}

// quiet keeps memberlist to the debug level: it calls routine events errors.
func quiet(logger hclog.Logger) *log.Logger {
	return logger.Named("gossip").StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug})
}

// Enter starts to gossip, so far with nobody.
func Enter(config Config) (*Pool, error) {
	p := &Pool{config: config}
	if err := p.setMeta(config.Meta); err != nil {
		return nil, err
	}
	c := memberlist.DefaultLANConfig()
	c.Name, c.Label = config.Name, "gavel/"+cmp.Or(config.ClusterID, "joining")
	c.Transport = config.Port.borrow()
	c.AdvertiseAddr, c.AdvertisePort = config.Port.Address.IP.String(), config.Port.Address.Port
	c.Delegate, c.Events, c.Logger = delegate{p}, delegate{p}, quiet(config.Logger)
	// Gossip may be hasty, since a death that it reports decides nothing until the leader has checked it.
	c.ProbeInterval, c.ProbeTimeout, c.SuspicionMult, c.AwarenessMaxMultiplier = probeInterval, PingTimeout, 2, 1
	c.GossipInterval, c.TCPTimeout = 100*time.Millisecond, 2*time.Second
	c.EnableCompression = false // It costs more than all else in a packet this small.
	var err error
	if p.list, err = memberlist.Create(c); err != nil {
		return nil, fmt.Errorf("cannot start gossip: %w", err)
	}
	return p, nil
}

func (p *Pool) setMeta(meta []byte) error {
	if len(meta) > MaxMetaBytes { // memberlist would panic.
		return fmt.Errorf("gossip carries %d bytes about a member, and this one needs %d: use a shorter host name", MaxMetaBytes, len(meta))
	}
	p.meta.Store(&meta)
	return nil
}

// ClusterID is the pool's.
func (p *Pool) ClusterID() string {
	return p.config.ClusterID
}

// Has tells whether another member is alive, as far as gossip knows. A nil pool has nobody.
func (p *Pool) Has(name string) bool {
	if p == nil {
		return false
	}
	_, ok := p.living.Load(name)
	return ok
}

// Meet swaps all that it knows with the member at an address. Each then learns if the other held it dead, and objects.
func (p *Pool) Meet(address string) {
	if _, err := p.list.Join([]string{address}); err != nil {
		p.config.Logger.Debug("cannot gossip", "address", address, "error", err)
	}
}

// Announce replaces this member's metadata, and waits a short while for that to be sent out.
func (p *Pool) Announce(meta []byte) error {
	if err := p.setMeta(meta); err != nil {
		return err
	}
	_ = p.list.UpdateNode(spreadPatience) // It only times out, and the news spreads even so.
	return nil
}

// Send gives one member a message over TCP.
func (p *Pool) Send(to Member, message []byte) error {
	node, err := nodeOf(to)
	if err != nil {
		return err
	}
	return p.list.SendReliable(node, message)
}

// SendPacket is Send in one UDP packet, which may be lost.
func (p *Pool) SendPacket(to Member, message []byte) {
	if node, err := nodeOf(to); err == nil {
		_ = p.list.SendBestEffort(node, message)
	}
}

// Ping tells whether that very member answers within [PingTimeout], whatever gossip thinks of it.
func (p *Pool) Ping(to Member) bool {
	address, err := netip.ParseAddrPort(to.Address)
	if err == nil {
		_, err = p.list.Ping(to.Name, net.UDPAddrFromAddrPort(address))
	}
	return err == nil
}

func nodeOf(m Member) (*memberlist.Node, error) {
	address, err := netip.ParseAddrPort(m.Address)
	return &memberlist.Node{Name: m.Name, Addr: address.Addr().AsSlice(), Port: address.Port()}, err
}

// Leave says goodbye, and stops.
func (p *Pool) Leave() {
	_ = p.list.Leave(spreadPatience) // A courtesy. The others find out in any case.
	p.Stop()
}

// Stop falls silent, as a process that was killed does.
func (p *Pool) Stop() {
	_ = p.list.Shutdown()
}

// delegate is the pool as memberlist sees it.
type delegate struct{ *Pool }

func (d delegate) NotifyJoin(node *memberlist.Node) {
	if node.Name == d.config.Name {
		return
	}
	d.living.Store(node.Name, true)
	if d.config.OnAlive != nil {
		d.config.OnAlive(Member{Name: node.Name, Address: node.Address(), Meta: node.Meta})
	}
}

func (d delegate) NotifyMsg(message []byte) {
	if d.config.OnMessage != nil {
		d.config.OnMessage(message)
	}
}

func (d delegate) NotifyUpdate(node *memberlist.Node) { d.NotifyJoin(node) }
func (d delegate) NotifyLeave(node *memberlist.Node)  { d.living.Delete(node.Name) }
func (d delegate) NodeMeta(int) []byte                { return *d.meta.Load() }
func (delegate) GetBroadcasts(int, int) [][]byte      { return nil }
func (delegate) LocalState(bool) []byte               { return nil }
func (delegate) MergeRemoteState([]byte, bool)        {}

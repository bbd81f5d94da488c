// Package gossip is memberlist, set up for servers and agents.
package gossip

import (
	"bytes"
	"cmp"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"
	"golang.org/x/sync/errgroup"
)

const (
	// MaxMetaBytes bounds what a member says of itself.
	MaxMetaBytes = memberlist.MetaMaxSize
	// PingTimeout is how long [Pool.Ping] waits in an eager member.
	PingTimeout = 150 * time.Millisecond

	probeInterval = 300 * time.Millisecond
	// spreadPatience bounds the wait for a member's new metadata, or its leaving, to be broadcast.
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
	// Keys may be empty. Otherwise the first key encrypts, and a message that no key decrypts is dropped.
	Keys [][]byte
	// Eager makes this member detect a dead one within about two seconds. Only a few members should be eager. If all were,
	// then on overloaded machines each false suspicion would cause enough gossip to cause more false suspicions.
	Eager bool

	// OnAlive is told of each other member that joins, returns or changes its metadata.
	OnAlive func(Member)
	// OnMessage gets what another member sent to this one. The bytes are valid until it returns.
	OnMessage func([]byte)
	// OnVouched gets the name of a member that another has reached. See [Pool.AskAround].
	OnVouched func(name string)
	Logger    hclog.Logger
}

// Pool is one member's view of the others.
type Pool struct {
	config Config
	list   *memberlist.Memberlist
	meta   atomic.Pointer[[]byte]
	// living holds, by name, the other members that are not known dead.
	living  sync.Map
	answers errgroup.Group
	// created is closed once list is set. Messages may come before that.
	created chan struct{}
}

// quiet keeps memberlist to the debug level: it calls routine events errors.
func quiet(logger hclog.Logger) *log.Logger {
	return logger.Named("gossip").StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug})
}

// Enter starts a member. It knows no other member until it meets one.
func Enter(config Config) (*Pool, error) {
	p := &Pool{config: config, created: make(chan struct{})}
	defer close(p.created)
	p.answers.SetLimit(questionsAtOnce)
	if err := p.setMeta(config.Meta); err != nil {
		return nil, err
	}
	c := memberlist.DefaultLANConfig()
	c.Name, c.Label = config.Name, "gavel/"+cmp.Or(config.ClusterID, "joining")
	c.Transport = config.Port.borrow()
	c.AdvertiseAddr, c.AdvertisePort = config.Port.Address.IP.String(), config.Port.Address.Port
	c.Delegate, c.Events, c.Logger = delegate{p}, delegate{p}, quiet(config.Logger)
	if config.Eager { // A death that gossip reports decides nothing until the leader has checked it.
		c.ProbeInterval, c.ProbeTimeout, c.SuspicionMult, c.AwarenessMaxMultiplier = probeInterval, PingTimeout, 2, 1
	}
	c.GossipInterval, c.RetransmitMult, c.TCPTimeout = 100*time.Millisecond, 3, 2*time.Second
	c.EnableCompression = false // For packets this small, it costs more than everything else.
	var err error
	if len(config.Keys) > 0 {
		if c.Keyring, err = memberlist.NewKeyring(config.Keys, config.Keys[0]); err != nil {
			return nil, err
		}
	}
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

// ClusterID names the cluster whose pool this is.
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

// Meet exchanges the list of members with the member at an address. If either considered the other dead, the other
// learns of that and refutes it.
func (p *Pool) Meet(address string) {
	if _, err := p.list.Join([]string{address}); err != nil {
		p.config.Logger.Debug("cannot gossip", "address", address, "error", err)
	}
}

// Announce replaces this member's metadata, and waits a short while for that to be sent out.
func (p *Pool) Announce(meta []byte) error {
	if bytes.Equal(meta, *p.meta.Load()) {
		return nil
	}
	if err := p.setMeta(meta); err != nil {
		return err
	}
	_ = p.list.UpdateNode(spreadPatience) // It can only time out, and the metadata spreads even so.
	return nil
}

// Leave tells the other members that this one is leaving, and stops.
func (p *Pool) Leave() {
	_ = p.list.Leave(spreadPatience) // A courtesy. The others find out in any case.
	p.Stop()
}

// Stop stops without telling the other members, as a process that was killed does.
func (p *Pool) Stop() {
	_ = p.list.Shutdown()
}

// delegate is the pool as memberlist sees it.
type delegate struct{ *Pool }

func (d delegate) NotifyJoin(node *memberlist.Node) {
	if node.Name == d.config.Name {
		return
	}
	member := Member{Name: node.Name, Address: node.Address(), Meta: node.Meta}
	if d.living.Store(node.Name, member); d.config.OnAlive != nil {
		d.config.OnAlive(member)
	}
}

func (d delegate) NotifyUpdate(node *memberlist.Node) { d.NotifyJoin(node) }
func (d delegate) NotifyLeave(node *memberlist.Node)  { d.living.Delete(node.Name) }
func (d delegate) NodeMeta(int) []byte                { return *d.meta.Load() }
func (delegate) GetBroadcasts(int, int) [][]byte      { return nil }
func (delegate) LocalState(bool) []byte               { return nil }
func (delegate) MergeRemoteState([]byte, bool)        {}

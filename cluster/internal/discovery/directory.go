// Package discovery finds the other servers, and forms a cluster with them or joins theirs.
package discovery

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/gossip"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// AgentListener takes what gossip brings from hosts' agents.
type AgentListener interface {
	Hear(report []byte)
	SawAlive(name string)
}

// DirectoryConfig describes a server's place in gossip.
type DirectoryConfig struct {
	Self *storedv1.Peer
	// Port is nil for a server that opens none.
	Port        *gossip.Port
	Credentials *credentials.Store
	Agents      AgentListener
	Logger      hclog.Logger
}

// Directory is where each other server was last known to be. It keeps even the servers that gossip considers dead, since Raft must
// be able to reach a server whatever gossip thinks of it.
type Directory struct {
	DirectoryConfig
	// Moved gets a signal when an address is learned.
	Moved chan struct{}
	pool  atomic.Pointer[gossip.Pool]

	mu   sync.Mutex
	byID map[string]*storedv1.Peer
}

// NewDirectory starts from the servers that were known before, and is in no pool yet.
func NewDirectory(config DirectoryConfig, known []*storedv1.Peer) *Directory {
	d := &Directory{DirectoryConfig: config, Moved: make(chan struct{}, 1), byID: map[string]*storedv1.Peer{}}
	for _, peer := range known {
		d.learn(peer)
	}
	return d
}

// enterPool moves to the gossip of a cluster or, with an empty id, to the gossip of the servers that have no cluster yet.
func (d *Directory) enterPool(clusterID string) error {
	if d.Port == nil {
		return nil
	}
	d.LeavePool()
	self := proto.CloneOf(d.Self)
	self.Seal = d.Credentials.Sign(signedPart(clusterID, self))
	meta, err := proto.Marshal(self)
	if err != nil {
		return err
	}
	pool, err := gossip.Enter(gossip.Config{
		Port: d.Port, ClusterID: clusterID, Name: gossip.ServerName(self), Meta: meta, Keys: d.Credentials.GossipKeys(), Eager: true,
		OnAlive: func(m gossip.Member) { d.HeardOf(clusterID, m) }, OnMessage: d.Agents.Hear, OnVouched: d.Agents.SawAlive, Logger: d.Logger,
	})
	d.pool.Store(pool)
	return err
}

// LeavePool tells the other members that this server is leaving gossip.
func (d *Directory) LeavePool() {
	if pool := d.pool.Swap(nil); pool != nil {
		pool.Leave()
	}
}

// Pool is nil while the server is in no gossip pool.
func (d *Directory) Pool() *gossip.Pool {
	return d.pool.Load()
}

func signedPart(clusterID string, p *storedv1.Peer) []byte {
	return fmt.Appendf(nil, "%q %q %d %q %q %q %d", clusterID, p.GetId(), p.GetBoot(), p.GetApiAddress(), p.GetRaftAddress(), p.GetVersion(), p.GetLevel())
}

// HeardOf takes a member of the pool. It records a server's addresses only if a server has signed the metadata, since an agent has
// the gossip key too, and could pose as any server.
func (d *Directory) HeardOf(clusterID string, member gossip.Member) {
	if strings.HasPrefix(member.Name, gossip.AgentPrefix) {
		d.Agents.Hear(member.Meta)
	} else if peer := member.Server(); peer != nil && peer.GetId() != d.Self.GetId() && d.Credentials.Signed(signedPart(clusterID, peer), peer.GetSeal()) {
		d.learn(peer)
	}
}

func (d *Directory) learn(peer *storedv1.Peer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if peer.GetBoot() > d.byID[peer.GetId()].GetBoot() {
		d.byID[peer.GetId()] = peer
		select {
		case d.Moved <- struct{}{}:
		default:
		}
	}
}

func (d *Directory) forget(id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.byID, id)
}

// Get returns nil for an unknown server.
func (d *Directory) Get(id string) *storedv1.Peer {
	if id == d.Self.GetId() {
		return d.Self
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.byID[id]
}

// Others is in order of id.
func (d *Directory) Others() []*storedv1.Peer {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.SortedFunc(maps.Values(d.byID), func(a, b *storedv1.Peer) int { return strings.Compare(a.GetId(), b.GetId()) })
}

// Alive tells whether gossip considers a server alive.
func (d *Directory) Alive(id string) bool {
	return id == d.Self.GetId() || d.Pool().Has(gossip.ServerName(d.Get(id)))
}

// Describe gives a server as a status lists it.
func (d *Directory) Describe(id string) *gavelv1.Member {
	return &gavelv1.Member{Id: id, Address: d.Get(id).GetApiAddress(), Alive: d.Alive(id)}
}

// met is the ids of all known servers, this one too, in order.
func (d *Directory) met() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Sorted(slices.Values(slices.AppendSeq([]string{d.Self.GetId()}, maps.Keys(d.byID))))
}

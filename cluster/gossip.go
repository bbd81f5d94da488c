package cluster

import (
	"cmp"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"
	"google.golang.org/protobuf/proto"

	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

const leavePatience = 500 * time.Millisecond

// gossip is a node's memberlist. Servers that have no cluster yet meet in one pool, and each cluster has its own:
// memberlist drops every message whose label is not its pool's.
type gossip struct {
	self   *storedv1.Peer
	ports  *ports
	peers  *peers
	logger hclog.Logger

	pool atomic.Pointer[pool]
}

type pool struct {
	*gossip
	clusterID string
	meta      []byte
	list      *memberlist.Memberlist
	// living holds the names of the members that are not known dead.
	living sync.Map
}

// memberName is new at each start, since memberlist ignores a known name at a new address.
func memberName(peer *storedv1.Peer) string {
	return fmt.Sprintf("%s.%d", peer.GetId(), peer.GetBoot())
}

// gossipLogger keeps memberlist to the debug level: it calls routine events errors.
func gossipLogger(logger hclog.Logger) *log.Logger {
	return logger.Named("gossip").StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug})
}

// enter moves to a cluster's pool or, given no id, to the pool of servers without one.
func (g *gossip) enter(clusterID string) error {
	g.leave()
	meta, err := proto.Marshal(g.self)
	if err != nil {
		return err
	}
	if len(meta) > memberlist.MetaMaxSize { // memberlist would panic.
		return fmt.Errorf("the node's addresses take %d bytes, and gossip carries %d: use a shorter host name", len(meta), memberlist.MetaMaxSize)
	}
	p := &pool{gossip: g, clusterID: clusterID, meta: meta}

	config := memberlist.DefaultLANConfig()
	config.Name, config.Label = memberName(g.self), "gavel/"+cmp.Or(clusterID, "joining")
	config.Transport = borrowedTransport{g.ports.gossip}
	config.AdvertiseAddr, config.AdvertisePort = g.ports.gossipAddress.IP.String(), g.ports.gossipAddress.Port
	config.Delegate, config.Events, config.Logger = p, p, gossipLogger(g.logger)
	config.ProbeInterval, config.ProbeTimeout = 500*time.Millisecond, 250*time.Millisecond
	config.GossipInterval, config.TCPTimeout = 50*time.Millisecond, 2*time.Second
	if p.list, err = memberlist.Create(config); err != nil {
		return fmt.Errorf("cannot start gossip: %w", err)
	}
	g.pool.Store(p)
	return nil
}

func (g *gossip) leave() {
	if p := g.pool.Swap(nil); p != nil {
		_ = p.list.Leave(leavePatience) // A courtesy. The others find out in any case.
		_ = p.list.Shutdown()
	}
}

// meet joins the pool of the server at a gossip address, if that is this node's pool too.
func (g *gossip) meet(address string) {
	if _, err := g.pool.Load().list.Join([]string{address}); err != nil {
		g.logger.Debug("cannot gossip with a server", "address", address, "error", err)
	}
}

func (g *gossip) alive(peer *storedv1.Peer) bool {
	return g.pool.Load().has(peer)
}

// inCluster tells whether a server is alive and has joined this node's cluster.
func (g *gossip) inCluster(peer *storedv1.Peer) bool {
	p := g.pool.Load()
	return p.has(peer) && p.clusterID != ""
}

func (p *pool) has(peer *storedv1.Peer) bool {
	if p == nil {
		return false
	}
	_, ok := p.living.Load(memberName(peer))
	return ok
}

func (p *pool) NotifyJoin(node *memberlist.Node) {
	peer := &storedv1.Peer{}
	if proto.Unmarshal(node.Meta, peer) == nil && memberName(peer) == node.Name && peer.GetId() != p.self.GetId() {
		p.living.Store(node.Name, true)
		p.peers.learn(peer)
	}
}

func (p *pool) NotifyLeave(node *memberlist.Node) { p.living.Delete(node.Name) }
func (p *pool) NodeMeta(int) []byte               { return p.meta }

// Servers say all they have to say in their metadata, which never changes.

func (*pool) NotifyUpdate(*memberlist.Node)   {}
func (*pool) NotifyMsg([]byte)                {}
func (*pool) GetBroadcasts(int, int) [][]byte { return nil }
func (*pool) LocalState(bool) []byte          { return nil }
func (*pool) MergeRemoteState([]byte, bool)   {}

// borrowedTransport keeps the gossip port open from one pool to the next.
type borrowedTransport struct{ *memberlist.NetTransport }

func (borrowedTransport) Shutdown() error { return nil }

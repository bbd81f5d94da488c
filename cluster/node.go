// Package cluster is a Gavel server and a host's agent, for the gavel command or for a program that embeds them.
//
//	node, err := cluster.Open(cluster.Config{DataDir: "state"})
//	...
//	defer node.Close()
//	job, err := driver.Acquire(ctx, node.Client(), "nightly", driver.Options{})
package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/backup"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/gossip"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
	"github.com/gavel/gavel/internal/version"
	"github.com/gavel/gavel/transport"
)

var errClosed = errors.New("the node was closed")

// Node is one server. Any number may run in one process.
type Node struct {
	config Config
	id     string
	dir    *dataDir
	// ports and api are nil in a node that opens no port.
	ports *ports
	api   *transport.API
	// credentials is nil in a node without security.
	credentials *credentials.Store
	metrics     *metrics

	membership struct {
		sync.RWMutex
		clusterID string
		// problem is why there is no cluster yet.
		problem  string
		solitary bool
	}
	peers *peers
	pool  atomic.Pointer[gossip.Pool]
	// troubles is what was last logged of each address. Only keepJoined uses it.
	troubles map[string]string
	agents   *agents
	// alarm is nil unless this node leads and distrusts its own view of the agents.
	alarm atomic.Pointer[string]

	// raft is nil until the node belongs to a cluster.
	raft          atomic.Pointer[raft.Raft]
	raftTransport interface {
		raft.Transport
		raft.WithClose
	}
	// raftLink is raftTransport, in a node with ports. It is set before raft is.
	raftLink *transport.Raft
	log      *overlapped
	machine  *machine
	// small and large are the proposals that wait for the log.
	small, large chan *proposal
	// appending is held while an entry is on its way, and no other starts while handingOver is set.
	appending   sync.Mutex
	handingOver atomic.Bool
	// changing is held during a change of members or of leader.
	changing *semaphore.Weighted
	leader   atomic.Pointer[belief]

	router *transport.Router
	client *client.Client

	// life ends with errClosed, or with the failure that halted the node.
	life    context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup
	// urging is calls that end only with Raft's transport.
	urging   sync.WaitGroup
	leaving  sync.Once
	stopping atomic.Bool
	done     chan struct{}
	closeErr error
}

// Open starts a node and returns at once. Calls through its client wait until the cluster has a leader.
func Open(config Config) (*Node, error) {
	config = config.withDefaults()
	if err := config.check(); err != nil {
		return nil, err
	}
	n := &Node{
		config: config, small: make(chan *proposal, maxWaitingProposals), large: make(chan *proposal, maxWaitingProposals),
		changing: semaphore.NewWeighted(1), done: make(chan struct{}),
	}
	var err error
	if n.credentials, err = credentials.Open(config.Credentials, credentials.Server, config.Logger); err != nil {
		return nil, err
	}
	if config.Bind != "" {
		if n.ports, err = listen(config); err != nil {
			return nil, err
		}
	}
	if n.dir, err = openDataDir(config.DataDir, config.Logger.Named("snapshot")); err != nil {
		if n.ports != nil {
			n.ports.close()
		}
		return nil, inDataDir(config.DataDir, err)
	}

	n.life, n.end = context.WithCancelCause(context.Background())
	if err := n.start(); err != nil {
		n.halt(err)
	}
	go n.stopWhenEnded()
	if n.life.Err() != nil {
		return nil, n.Close()
	}
	return n, nil
}

func (n *Node) start() (err error) {
	identity := n.dir.identity
	n.id, n.membership.clusterID, n.membership.problem = identity.GetId(), identity.GetClusterId(), "starting"
	n.membership.solitary = identity.GetSolitary()
	n.machine, n.peers, n.agents = newMachine(n.life, n.config.features, n.halt), newPeers(identity.GetPeers()), newAgents()
	n.believe(&belief{})
	n.metrics = newMetrics(n)
	n.router = transport.NewRouter(transport.RouterConfig{
		Node: backend{n}, Own: n.ports.ip(), Credentials: n.credentials, Limits: n.config.limits, Metrics: n.metrics.registry,
	})
	n.client = client.InProcess(n.router)

	if identity.GetRebuilding() {
		return errors.New(`"gavel recover" was cut short here: run it again. If it was "gavel snapshot restore", first empty the directory`)
	}
	if n.clusterID() == "" && len(n.config.Join) == 0 {
		if err := n.settle(func() error { return n.dir.found([]string{n.id}) }); err != nil {
			return err
		}
	}
	if n.clusterID() == "" {
		err = n.enterPool()
	} else if !identity.GetUnproven() || n.ports == nil { // Else keepJoined starts it.
		err = n.startAsMember()
	}
	if err != nil || n.ports == nil {
		return err
	}

	if n.api, err = transport.NewAPI(transport.APIConfig{Router: n.router, Profiler: n.config.Profiler, Logger: n.config.Logger.Named("api")}); err != nil {
		return err
	}
	n.workers.Go(func() {
		if err := n.api.Serve(n.ports.api); err != nil {
			n.end(fmt.Errorf("the API stopped: %w", err))
		}
	})
	n.workers.Go(n.keepJoined)
	n.config.Logger.Info("serving", "id", n.id, "api", n.ports.apiAddress, "raft", n.ports.raftAddress, "gossip", n.ports.gossip.Address.String(),
		"secured", n.credentials != nil)
	return nil
}

// Client calls the cluster through this node, with no network hop while it leads. It is closed with the node.
func (n *Node) Client() *client.Client {
	return n.client
}

// Address is where others reach the API. It is empty if the node opens no port.
func (n *Node) Address() string {
	if n.ports == nil {
		return ""
	}
	return n.ports.apiAddress
}

// Done is closed once the node has stopped: after Close, or by itself when it cannot trust its disk or was removed.
func (n *Node) Done() <-chan struct{} {
	return n.done
}

// Close stops the node and frees its ports and its data directory. A leader hands over first. The node stays a member of
// its cluster. If it had stopped by itself, Close returns the cause.
func (n *Node) Close() error {
	n.leaving.Do(n.leave)
	n.end(errClosed)
	<-n.done
	return n.closeErr
}

// halt stops the node for a failure, without waiting.
func (n *Node) halt(cause error) {
	n.end(inDataDir(n.config.DataDir, cause))
}

func (n *Node) stopWhenEnded() {
	defer close(n.done)
	<-n.life.Done()
	if cause := context.Cause(n.life); !errors.Is(cause, errClosed) {
		n.closeErr = cause
	}
	_ = n.client.Close()
	if n.api != nil {
		n.api.Close()
	}
	// Raft must outlive the workers: it never answers a future that is pending when it shuts down.
	n.workers.Wait()
	n.router.Close()
	if n.raftTransport != nil {
		_ = n.raftTransport.Close() // Before Raft, which would wait for its calls to silent peers.
	}
	_ = n.changing.Acquire(context.Background(), 1) // For good: a call that is changing the members needs Raft to answer it.
	n.urging.Wait()
	if r := n.raft.Load(); r != nil {
		n.closeErr = errors.Join(n.closeErr, r.Shutdown().Error())
		_ = n.log.settle() // Its failure has halted the node.
	}
	n.leavePool()
	if n.ports != nil {
		n.ports.close()
	}
	n.closeErr = errors.Join(n.closeErr, n.dir.store.Close())
}

func (n *Node) clusterID() string {
	n.membership.RLock()
	defer n.membership.RUnlock()
	return n.membership.clusterID
}

// backend shows the transport what users should not call.
type backend struct{ *Node }

func (b backend) ClusterID() string        { return b.clusterID() }
func (b backend) Leader() transport.Leader { return b.leader.Load().Leader }
func (b backend) Ready() error             { return b.ready() }

func (b backend) Status(request *gavelv1.GetStatusRequest) (*gavelv1.GetStatusResponse, error) {
	return b.statusFor(request)
}

func (b backend) Execute(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
	return b.execute(ctx, calls)
}

func (b backend) Manage(ctx context.Context, request proto.Message) (proto.Message, error) {
	return b.manage(ctx, request)
}

func (b backend) Snapshot(ctx context.Context, to io.Writer) error {
	if _, err := b.propose(ctx, &fsm.Entry{}); err != nil { // As for any read.
		return err
	}
	header := &storedv1.Backup{ClusterId: b.clusterID(), TakenUnixNanos: b.config.Clock().UnixNano(), Version: version.String()}
	for _, member := range b.Node.Status().GetMembers() {
		if member.GetAddress() != "" {
			header.Addresses = append(header.Addresses, member.GetAddress())
		}
	}
	frozen, _, err := b.machine.freeze()
	if err != nil {
		return err
	}
	return backup.Write(to, header, frozen)
}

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
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/internal/gossip"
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
	api   *http.Server

	membership struct {
		sync.RWMutex
		clusterID string
		// problem is why there is no cluster yet.
		problem string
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
	machine   *machine
	proposals chan *proposal
	leader    atomic.Pointer[belief]

	router *transport.Router
	client *client.Client

	// life ends with errClosed, or with the failure that halted the node.
	life     context.Context
	end      context.CancelCauseFunc
	workers  sync.WaitGroup
	done     chan struct{}
	closeErr error
}

// Open starts a node and returns at once. Calls through its client wait until the cluster has a leader.
func Open(config Config) (*Node, error) {
	config = config.withDefaults()
	if err := config.check(); err != nil {
		return nil, err
	}
	n := &Node{config: config, proposals: make(chan *proposal, maxWaitingProposals), done: make(chan struct{})}
	var err error
	if config.Bind != "" {
		if n.ports, err = listen(config); err != nil {
			return nil, err
		}
	}
	if n.dir, err = openDataDir(config.DataDir, config.Logger.Named("snapshot")); err != nil {
		if n.ports != nil {
			n.ports.close()
		}
		return nil, n.inDataDir(err)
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
	n.machine, n.peers, n.agents = newMachine(n.halt), newPeers(identity.GetPeers()), newAgents()
	n.believe(&belief{})
	n.router = transport.NewRouter(backend{n}, n.ports.ip())
	n.client = client.InProcess(n.router)

	if n.clusterID() == "" && len(n.config.Join) == 0 {
		if err := n.settle(func() error { return n.dir.found([]string{n.id}) }); err != nil {
			return err
		}
	}
	if n.clusterID() == "" {
		err = n.enterPool()
	} else {
		err = n.startAsMember()
	}
	if err != nil || n.ports == nil {
		return err
	}

	if n.api, err = transport.NewAPI(n.router, n.config.Logger.Named("api")); err != nil {
		return err
	}
	n.workers.Go(func() { n.end(fmt.Errorf("the API stopped: %w", n.api.Serve(n.ports.api))) })
	n.workers.Go(n.keepJoined)
	n.config.Logger.Info("serving", "id", n.id, "api", n.ports.apiAddress, "raft", n.ports.raftAddress, "gossip", n.ports.gossip.Address)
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

// Done is closed once the node has stopped: after Close, or by itself when it cannot trust its disk.
func (n *Node) Done() <-chan struct{} {
	return n.done
}

// Close stops the node and frees its ports and its data directory. The node stays a member of its cluster.
// If the node had stopped by itself, Close returns the cause.
func (n *Node) Close() error {
	n.end(errClosed)
	<-n.done
	return n.closeErr
}

// halt stops the node for a failure, without waiting.
func (n *Node) halt(cause error) {
	n.end(n.inDataDir(cause))
}

func (n *Node) inDataDir(err error) error {
	return fmt.Errorf("data directory %q: %w", n.config.DataDir, err)
}

func (n *Node) stopWhenEnded() {
	defer close(n.done)
	<-n.life.Done()
	if cause := context.Cause(n.life); !errors.Is(cause, errClosed) {
		n.closeErr = cause
	}
	_ = n.client.Close()
	if n.api != nil {
		_ = n.api.Close() // A caller that is cut off learns "unknown", and asks another server.
	}
	// Raft must outlive the workers: it never answers a future that is pending when it shuts down.
	n.workers.Wait()
	n.router.Close()
	if n.raftTransport != nil {
		_ = n.raftTransport.Close() // Before Raft, which would wait for its calls to silent peers.
	}
	if r := n.raft.Load(); r != nil {
		n.closeErr = errors.Join(n.closeErr, r.Shutdown().Error())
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

func (b backend) HashState() (uint64, string, error) { return b.machine.hash() }

func (b backend) Execute(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
	return b.execute(ctx, calls)
}

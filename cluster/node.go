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
	"sync"
	"sync/atomic"
	"time"

	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster/internal/datadir"
	"github.com/gavel/gavel/cluster/internal/discovery"
	"github.com/gavel/gavel/cluster/internal/liveness"
	"github.com/gavel/gavel/cluster/internal/replica"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/datacopy"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
	"github.com/gavel/gavel/internal/version"
	"github.com/gavel/gavel/transport"
)

// drainTimeout is how long a closing node waits for the calls under way.
const drainTimeout = 250 * time.Millisecond

// ErrLocked means that another node has the data directory open.
var ErrLocked = datacopy.ErrLocked

// DamageError has the File in a data directory that cannot be used, and the Cause. Its text advises a server's operator.
type DamageError = datadir.DamageError

var errClosed = errors.New("the node was closed")

// Node is one server. Any number may run in one process.
type Node struct {
	config Config
	// credentials is nil in a node without security.
	credentials *credentials.Store
	ports       *ports
	dir         *datadir.Dir
	metrics     *metrics

	state     *replica.State
	agents    *liveness.Reports
	directory *discovery.Directory
	joiner    *discovery.Joiner
	// member is nil until the node belongs to a cluster.
	member atomic.Pointer[member]
	leader atomic.Pointer[leaderView]

	router *transport.Router
	client *client.Client
	// api is nil in a node that opens no port.
	api *transport.API

	// life ends with errClosed, or with the failure that halted the node.
	life     context.Context
	end      context.CancelCauseFunc
	workers  sync.WaitGroup
	stopping atomic.Bool
	done     chan struct{}
	closeErr error
}

// Open starts a node and returns at once. Calls through its client wait until the cluster has a leader.
func Open(config Config) (_ *Node, err error) {
	config = config.withDefaults()
	if err := config.check(); err != nil {
		return nil, err
	}
	n := &Node{config: config, done: make(chan struct{})}
	if n.credentials, err = credentials.Open(config.Credentials, credentials.Server, config.Logger); err != nil {
		return nil, err
	} else if n.ports, err = listen(config); err != nil {
		return nil, err
	} else if n.dir, err = config.openDir(config.DataDir, config.Logger.Named("snapshot")); err != nil {
		n.ports.close()
		return nil, datadir.Explain(config.DataDir, err)
	}
	n.life, n.end = context.WithCancelCause(context.Background())
	n.connectParts()
	if err := n.start(); err != nil {
		n.halt(err)
	}
	go n.stopWhenEnded()
	if n.life.Err() != nil {
		return nil, n.Close()
	}
	return n, nil
}

func (n *Node) connectParts() {
	config, identity := n.config, n.dir.Identity
	self := &storedv1.Peer{
		Id: identity.GetId(), Boot: identity.GetBoot(), ApiAddress: n.ports.apiAddress, RaftAddress: n.ports.raftAddress,
		Version: version.String(), Level: config.features.Level,
	}
	n.state, n.agents = replica.NewState(n.life, config.features), liveness.NewReports()
	n.directory = discovery.NewDirectory(discovery.DirectoryConfig{
		Self: self, Port: n.ports.gossip, Credentials: n.credentials, Agents: n.agents, Logger: config.Logger,
	}, identity.GetPeers())
	n.joiner = discovery.NewJoiner(discovery.JoinerConfig{
		Dir: n.dir, Directory: n.directory, Join: config.Join, Dial: n.ports.dial, Status: n.Status, WasRemoved: n.state.WasRemoved, StartMember: n.startMember,
	})
	n.setLeader(&leaderView{})
	n.metrics = newMetrics(n)
	n.router = transport.NewRouter(transport.RouterConfig{
		Node: backend{n}, Dial: n.ports.dial, Credentials: n.credentials, Limits: config.limits, Metrics: n.metrics.registry,
	})
	n.client = client.InProcess(n.router)
}

func (n *Node) start() (err error) {
	if err := n.joiner.Start(); err != nil || n.ports.api == nil {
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
	n.workers.Go(func() {
		if err := n.joiner.Run(n.life); err != nil {
			n.halt(err)
		}
	})
	n.workers.Go(func() { n.agents.ForgetSilent(n.life, n.directory.Pool) })
	n.config.Logger.Info("serving", "id", n.directory.Self.GetId(), "api", n.ports.apiAddress, "raft", n.ports.raftAddress,
		"gossip", n.ports.gossip.Address.String(), "secured", n.credentials != nil)
	return nil
}

// Client calls the cluster through this node, with no network hop while it leads. It is closed with the node.
func (n *Node) Client() *client.Client {
	return n.client
}

// Address is where others reach the API. It is empty if the node opens no port.
func (n *Node) Address() string {
	return n.ports.apiAddress
}

// Done is closed once the node has stopped: after Close, or by itself when it cannot trust its disk or was removed.
func (n *Node) Done() <-chan struct{} {
	return n.done
}

// Close stops the node and frees its ports and its data directory. A leader hands over first. The node stays a member of
// its cluster. If it had stopped by itself, Close returns the cause.
func (n *Node) Close() error {
	if !n.stopping.Swap(true) {
		n.leave()
		n.end(errClosed)
	}
	<-n.done
	return n.closeErr
}

// leave hands over the lead and lets the calls under way finish, so that callers neither wait for an election nor lose a call.
func (n *Node) leave() {
	if n.api == nil || n.life.Err() != nil {
		return
	} else if m := n.member.Load(); m != nil {
		m.members.Retire(n.life)
	}
	ctx, cancel := context.WithTimeout(n.life, drainTimeout)
	defer cancel()
	n.api.Drain(ctx)
}

// halt stops the node for a failure, without waiting.
func (n *Node) halt(cause error) {
	n.end(datadir.Explain(n.config.DataDir, cause))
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
	n.workers.Wait()
	n.router.Close()
	if m := n.member.Load(); m != nil {
		n.closeErr = errors.Join(n.closeErr, m.raft.Close())
	}
	n.directory.LeavePool()
	n.ports.close()
	n.closeErr = errors.Join(n.closeErr, n.dir.Close())
}

// Package transport is a server's listeners: the API with its forwarding to the leader, and Raft's connections.
// Package cluster puts them together; programs that use Gavel want that package.
// Unlike cluster, this package may change its API.
package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/internal/wire"
)

const (
	// leaderPatience covers an election, so that a caller with no retries of its own mostly does not notice one.
	leaderPatience = 2 * time.Second
	retryInterval  = 100 * time.Millisecond
	// tryTimeout bounds a call whose caller set no deadline, when a leader stays the leader but makes no progress.
	tryTimeout = 30 * time.Second
	// handoverPatience gives a leader that has just handed over time to answer the calls that it already has.
	handoverPatience = 100 * time.Millisecond
)

// Node is the server behind the API.
type Node interface {
	// ClusterID is empty until the server has joined a cluster.
	ClusterID() string
	Leader() Leader
	// Execute runs valid calls on the leader. After an error, any of them may still take effect, unless its reason is NOT_LEADER.
	Execute(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error)
	// Manage and Snapshot are for the leader too.
	Manage(ctx context.Context, request proto.Message) (proto.Message, error)
	Snapshot(ctx context.Context, to io.Writer) error
	Status(*gavelv1.GetStatusRequest) (*gavelv1.GetStatusResponse, error)
	// Ready returns nil, or the reason why the server should get no calls.
	Ready() error
}

// Leader is a server's belief about who leads.
type Leader struct {
	Self bool
	// Address is the API address of another server that leads, if one is known.
	Address string
	// Term is the leader's, or zero if there is none.
	Term uint64
	// Tenure ends when the belief changes.
	Tenure context.Context
}

// RouterConfig describes a Router.
type RouterConfig struct {
	Node Node
	// Dial reaches the leader.
	Dial        wire.DialFunc
	Credentials *credentials.Store
	Limits      Limits
	Metrics     *prometheus.Registry
}

// Router takes calls to the leader, whichever server that is.
type Router struct {
	config              RouterConfig
	node                Node
	remote              *wire.Remote
	watchers, snapshots *allowance
	metrics             *metrics
}

// NewRouter returns a Router, which must be closed.
func NewRouter(config RouterConfig) *Router {
	m := newMetrics(config.Metrics)
	return &Router{
		config: config, node: config.Node, remote: wire.NewRemoteVia(config.Dial, config.Credentials), metrics: m,
		watchers: m.newAllowance("watchers", config.Limits.Watchers), snapshots: m.newAllowance("backups", maxBackups),
	}
}

// Close drops the connections to other servers.
func (r *Router) Close() {
	r.remote.Close()
}

// ClusterID names the node's cluster.
func (r *Router) ClusterID() string {
	return r.node.ClusterID()
}

// Batch returns a result for each call. After an error, any of them may still take effect.
func (r *Router) Batch(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
	return r.batch(ctx, owner(), calls)
}

func (r *Router) batch(ctx context.Context, from caller, calls []*gavelv1.Call) (results []*gavelv1.Result, err error) {
	if len(calls) > fsm.MaxBatchCalls {
		return nil, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_LIMIT_EXCEEDED,
			"the batch has %d calls, and the limit is %d", len(calls), fsm.MaxBatchCalls)
	}
	started, wait := time.Now(), time.Duration(0)
	if !from.forwarded {
		defer func() { r.metrics.count(calls, results, err, started, wait > 0) }()
	}
	results = make([]*gavelv1.Result, len(calls))
	valid := make([]*gavelv1.Call, 0, len(calls))
	for i, call := range calls {
		if err := from.checkCall(call); err != nil {
			results[i] = protocol.NewResult(err)
		} else {
			valid, wait = append(valid, call), max(wait, fsm.Wait(call))
		}
	}
	if len(valid) == 0 && len(calls) > 0 { // An empty batch asks for proof of a leader.
		return results, nil
	} else if wait > 0 {
		if err := r.watchers.take(1); err != nil {
			return nil, err
		}
		defer r.watchers.give(1)
	}

	answered, err := r.execute(ctx, from, valid, wait)
	if err != nil {
		return nil, err
	}
	for i := range results {
		if results[i] == nil {
			results[i], answered = answered[0], answered[1:]
		}
	}
	return results, nil
}

func (r *Router) execute(ctx context.Context, from caller, calls []*gavelv1.Call, wait time.Duration) (results []*gavelv1.Result, err error) {
	ctx, cancel := context.WithTimeout(ctx, wait+tryTimeout)
	defer cancel()
	var patience time.Duration
	writes := slices.ContainsFunc(calls, func(call *gavelv1.Call) bool { return !fsm.IsRead(call) })
	if writes {
		patience = handoverPatience
	}
	err = r.route(ctx, errand{
		forwarded: from.forwarded, patience: patience, repeatable: !writes,
		here: func(ctx context.Context) (err error) {
			results, err = r.node.Execute(ctx, calls)
			return err
		},
		there: func(ctx context.Context, to wire.Target) (err error) {
			results, _, err = r.remote.Batch(ctx, to, calls)
			return err
		},
	})
	if protocol.Refusal(err) != nil { // The leader has refused this server, not its caller.
		return nil, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_NO_LEADER, "the leader refuses this server: %v", err)
	}
	return results, err
}

// Manage takes the request of ListMembers, RemoveMember or TransferLeader.
func (r *Router) Manage(ctx context.Context, request proto.Message) (proto.Message, error) {
	return r.manage(ctx, owner(), request)
}

func (r *Router) manage(ctx context.Context, from caller, request proto.Message) (response proto.Message, err error) {
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	_, isRead := request.(*gavelv1.ListMembersRequest)
	err = r.route(ctx, errand{
		forwarded: from.forwarded, repeatable: isRead, patience: leaderPatience, // A transfer ends the tenure before its answer.
		here: func(ctx context.Context) (err error) {
			response, err = r.node.Manage(ctx, request)
			return err
		},
		there: func(ctx context.Context, to wire.Target) (err error) {
			response, _, err = r.remote.Manage(ctx, to, request)
			return err
		},
	})
	return response, err
}

// Snapshot writes a backup of the leader's state.
func (r *Router) Snapshot(ctx context.Context, into io.Writer) error {
	return r.snapshot(ctx, owner(), into)
}

func (r *Router) snapshot(ctx context.Context, from caller, into io.Writer) error {
	if err := r.snapshots.take(1); err != nil {
		return err
	}
	defer r.snapshots.give(1)
	return r.route(ctx, errand{
		forwarded: from.forwarded, patience: leaderPatience,
		here: func(ctx context.Context) error { return r.node.Snapshot(ctx, into) },
		there: func(ctx context.Context, to wire.Target) error {
			_, err := r.remote.Snapshot(ctx, to, into)
			return err
		},
	})
}

// errand is something for the leader to do.
type errand struct {
	here  func(context.Context) error
	there func(context.Context, wire.Target) error
	// forwarded means that another server sent the errand here, so it is not forwarded again. repeatable means that it
	// changes nothing, so it is safe to try again.
	forwarded, repeatable bool
	// patience is how long to go on waiting for a server that has ceased to lead.
	patience time.Duration
}

// route tries again only if nothing can have changed yet. So a request takes effect at most once, and its answer covers
// all its effects.
func (r *Router) route(ctx context.Context, e errand) error {
	for started := time.Now(); ; {
		leader := r.node.Leader()
		err := r.try(ctx, leader, e)
		typed, _ := errors.AsType[*gavelv1.Error](err)
		switch {
		case err == nil:
			return nil
		case protocol.Refusal(err) != nil || typed.GetReason() == gavelv1.ErrorReason_ERROR_REASON_OVERLOADED:
			return typed
		case e.forwarded && certainlyNotRun(err):
			return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_NOT_LEADER, "this server no longer leads")
		case e.forwarded || ctx.Err() != nil || time.Since(started) > leaderPatience || !e.repeatable && !certainlyNotRun(err):
			return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_NO_LEADER, "the outcome is unknown, ask again: %v", err)
		}
		select {
		case <-ctx.Done():
		case <-leader.Tenure.Done():
		case <-time.After(retryInterval):
		}
	}
}

func (r *Router) try(ctx context.Context, leader Leader, e errand) error {
	// A paused or cut-off leader never answers, so stop waiting for it once Raft has given up on it.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(leader.Tenure, func() { time.AfterFunc(e.patience, cancel) })()

	switch {
	case leader.Self:
		return e.here(ctx)
	case e.forwarded:
		return errNoLeader
	case leader.Address != "":
		if err := e.there(ctx, wire.Target{Address: leader.Address, ClusterID: r.node.ClusterID(), Forwarded: true}); err != nil {
			return fmt.Errorf("forwarding to the leader at %w", err)
		}
		return nil
	default:
		status, _ := r.node.Status(nil)
		return fmt.Errorf("%w: %s", errNoLeader, status.GetProblem())
	}
}

var errNoLeader = errors.New("there is no leader")

func certainlyNotRun(err error) bool {
	return errors.Is(err, errNoLeader) || wire.NeverSent(err) || protocol.ReasonOf(err) == gavelv1.ErrorReason_ERROR_REASON_NOT_LEADER
}

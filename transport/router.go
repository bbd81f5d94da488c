// Package transport is a server's listeners: the API with its forwarding to the leader, and Raft's connections.
// Package cluster puts them together; programs that use Gavel want that one.
// Unlike its API, this one may change.
package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/wire"
)

const (
	// leaderPatience covers an election, so that a caller with no retries of its own mostly does not notice one.
	leaderPatience = 2 * time.Second
	retryInterval  = 100 * time.Millisecond
	// tryTimeout bounds a call whose caller set no deadline, when a leader keeps its office but makes no progress.
	tryTimeout = 30 * time.Second
)

// Node is the server behind the API.
type Node interface {
	// ClusterID is empty until the server has joined a cluster.
	ClusterID() string
	Leader() Leader
	// Execute runs valid calls on the leader. After an error, any of them may still take effect.
	Execute(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error)
	Status() *gavelv1.GetStatusResponse
	HashState() (index uint64, hash string, err error)
}

// Leader is a server's belief about who leads.
type Leader struct {
	Self bool
	// Address is the API address of another server that leads, if one is known.
	Address string
	// Tenure ends when the belief changes.
	Tenure context.Context
}

// Router takes calls to the leader, whichever server that is.
type Router struct {
	node   Node
	remote *wire.Remote
}

// NewRouter returns a Router, which must be closed. own is the address that the node's API is bound to, if any.
func NewRouter(node Node, own net.IP) *Router {
	return &Router{node: node, remote: wire.NewRemoteFrom(own)}
}

// Close drops the connections to other servers.
func (r *Router) Close() {
	r.remote.Close()
}

// ClusterID is the node's.
func (r *Router) ClusterID() string {
	return r.node.ClusterID()
}

// Batch returns a result for each call. After an error, any of them may still take effect.
func (r *Router) Batch(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
	return r.batch(ctx, calls, false)
}

func (r *Router) batch(ctx context.Context, calls []*gavelv1.Call, forwarded bool) ([]*gavelv1.Result, error) {
	if len(calls) > fsm.MaxBatchCalls {
		return nil, wire.Errorf(gavelv1.ErrorReason_ERROR_REASON_LIMIT_EXCEEDED,
			"the batch has %d calls, and the limit is %d", len(calls), fsm.MaxBatchCalls)
	}
	results := make([]*gavelv1.Result, len(calls))
	valid := make([]*gavelv1.Call, 0, len(calls))
	var wait time.Duration
	for i, call := range calls {
		if err := fsm.Validate(call); err != nil {
			results[i] = wire.NewResult(err)
		} else {
			valid, wait = append(valid, call), max(wait, fsm.Wait(call))
		}
	}
	if len(valid) == 0 {
		return results, nil
	}

	ctx, cancel := context.WithTimeout(ctx, wait+tryTimeout)
	defer cancel()
	answered, err := r.route(ctx, valid, forwarded)
	if typed, ok := errors.AsType[*gavelv1.Error](err); ok && typed.GetReason() == gavelv1.ErrorReason_ERROR_REASON_OVERLOADED {
		return nil, typed
	} else if err != nil {
		return nil, wire.Errorf(gavelv1.ErrorReason_ERROR_REASON_NO_LEADER, "the outcome is unknown, ask again: %v", err)
	}
	for i := range results {
		if results[i] == nil {
			results[i], answered = answered[0], answered[1:]
		}
	}
	return results, nil
}

// route tries again only if nothing can have changed yet. So a request takes effect at most once, and an answer tells
// all that it did.
func (r *Router) route(ctx context.Context, calls []*gavelv1.Call, forwarded bool) ([]*gavelv1.Result, error) {
	started, writes := time.Now(), slices.ContainsFunc(calls, func(call *gavelv1.Call) bool { return !fsm.IsRead(call) })
	for {
		leader := r.node.Leader()
		if forwarded && !leader.Self {
			return nil, errors.New("this server no longer leads")
		}
		results, err := r.try(ctx, leader, calls)
		if err == nil || time.Since(started) > leaderPatience || writes && !certainlyNotRun(err) {
			return results, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-leader.Tenure.Done():
		case <-time.After(retryInterval):
		}
	}
}

func (r *Router) try(ctx context.Context, leader Leader, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
	// A paused or cut-off leader never answers, so stop waiting for it once Raft has given up on it.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(leader.Tenure, cancel)()

	switch {
	case leader.Self:
		return r.node.Execute(ctx, calls)
	case leader.Address != "":
		reply, err := r.remote.Batch(ctx, leader.Address, r.node.ClusterID(), true, calls)
		if err != nil {
			return nil, fmt.Errorf("forwarding to the leader at %w", err)
		}
		return reply.Results, nil
	default:
		return nil, fmt.Errorf("%w: %s", errNoLeader, r.node.Status().GetProblem())
	}
}

var errNoLeader = errors.New("there is no leader")

func certainlyNotRun(err error) bool {
	return errors.Is(err, errNoLeader) || errors.Is(err, raft.ErrNotLeader) || wire.NeverSent(err)
}

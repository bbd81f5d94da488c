// Package client calls a Gavel cluster. It follows the leader, sends concurrent calls together, and repeats a call
// until it has an answer or the caller's context ends.
//
// A call ends in one of three ways:
//
//   - A response. For Commit and CanCommit, a denial is a response too: read its verdict.
//   - A refusal, which is a *gavelv1.Error: the cluster answered, and this copy of the call changed nothing.
//   - An error that wraps [ErrUnknown]: the call may have taken effect, or may yet. It is never a denial.
package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

var (
	// ErrUnknown means that no answer came before the context ended or the client was closed. Ask again.
	ErrUnknown = errors.New("no answer from Gavel, so the outcome is unknown")
	// ErrClosed means that the client was closed. It comes with [ErrUnknown] if the call was already under way.
	ErrClosed = errors.New("the Gavel client is closed")

	errNewLeader  = errors.New("another server has taken the lead")
	errWrongReply = fmt.Errorf("%w: the reply is not to this call", ErrUnknown)
)

// Reason gives the cause of a refusal, and ERROR_REASON_UNSPECIFIED for any other error.
func Reason(err error) gavelv1.ErrorReason {
	return protocol.Refusal(err).GetReason()
}

// Config describes a client.
type Config struct {
	// Servers are API addresses, as HOST:PORT. Name them all, so that any one may be down.
	Servers []string
	// Credentials is a directory from "gavel credentials", for a secured cluster. It is read again when it changes.
	Credentials string
	// Logger gets a warning now and then while calls go unanswered. Nil logs nothing.
	Logger hclog.Logger
	// Dial opens each connection to a server, for example through a tunnel. Nil dials TCP directly. TLS is added on top.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Backend sends requests to a cluster. It makes one try at each, and the Client does the retries.
type Backend interface {
	// Batch returns a result for each call. After an error, any of them may still take effect.
	Batch(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error)
	// ClusterID names the cluster that has answered.
	ClusterID() string
}

// operator is what Gavel's own backends offer beyond Backend.
type operator interface {
	// Manage sends the request of ListMembers, RemoveMember or TransferLeader.
	Manage(ctx context.Context, request proto.Message) (proto.Message, error)
	// Snapshot writes a backup.
	Snapshot(ctx context.Context, to io.Writer) error
}

// Client is safe for concurrent use. Share one: its calls then share requests.
type Client struct {
	backend Backend
	// stream is the backend's quickest way for valid calls that do not wait.
	stream batchFunc
	// operator is nil if the backend is a user's own.
	operator operator
	outbox   *outbox

	// life is cancelled by Close, with ErrClosed as its cause.
	life    context.Context
	end     context.CancelCauseFunc
	sender  sync.WaitGroup
	release func()
}

// New returns a client of remote servers. It connects at its first call.
func New(config Config) (*Client, error) {
	servers, err := newServers(config)
	if err != nil {
		return nil, err
	}
	return start(servers, servers.stream, servers, servers.remote.Close), nil
}

// InProcess returns a client of a node in this process. Use the node's Client method instead of calling it.
func InProcess(backend Backend) *Client {
	operator, _ := backend.(operator)
	return start(copyingBackend{backend}, copyingBackend{backend}.Batch, operator, func() {})
}

// copyingBackend keeps a caller from changing the node's state through a result.
type copyingBackend struct{ Backend }

func (b copyingBackend) Batch(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
	results, err := b.Backend.Batch(ctx, calls)
	for i := range results {
		results[i] = proto.CloneOf(results[i])
	}
	return results, err
}

type batchFunc func(context.Context, []*gavelv1.Call) ([]*gavelv1.Result, error)

func start(backend Backend, stream batchFunc, operator operator, release func()) *Client {
	c := &Client{backend: backend, stream: stream, operator: operator, outbox: &outbox{filled: make(chan struct{}, 1)}, release: release}
	c.life, c.end = context.WithCancelCause(context.Background())
	c.sender.Go(c.sendBatches)
	return c
}

// Close makes every call, under way or later, fail with [ErrClosed].
func (c *Client) Close() error {
	c.end(ErrClosed)
	c.sender.Wait()
	c.release()
	return nil
}

// ClusterID names the cluster that first answered this client, which then accepts no other. It is empty until then.
// A cluster that is restored or recovered in its place has the same id, and the client moves on to it.
func (c *Client) ClusterID() string {
	return protocol.Lineage(c.backend.ClusterID())
}

// EpochFloor is 0, unless the cluster that has answered was restored or recovered. In that case, epochs and run ids up
// to the floor date from before the restore or recovery, and the cluster may have lost their jobs.
func (c *Client) EpochFloor() uint64 {
	return protocol.Floor(c.backend.ClusterID())
}

func call[Response proto.Message](ctx context.Context, c *Client, request proto.Message) (none Response, _ error) {
	result, err := c.answer(ctx, protocol.NewCall(proto.Clone(request)))
	if err != nil {
		return none, err
	}
	response, ok := protocol.Unwrap(result).(Response)
	if !ok {
		return none, errWrongReply
	}
	return response, nil
}

// answer must be given a copy of the request, since a call can still be in a batch after its caller has given up.
func (c *Client) answer(ctx context.Context, call *gavelv1.Call) (*gavelv1.Result, error) {
	if c.life.Err() != nil {
		return nil, ErrClosed
	} else if err := fsm.Validate(call); err != nil {
		return nil, err
	} else if fsm.Wait(call) > maxWatchTry {
		return c.watchInTurns(ctx, call)
	}
	return c.repeat(ctx, call)
}

func (c *Client) repeat(ctx context.Context, call *gavelv1.Call) (*gavelv1.Result, error) {
	return retry(ctx, c, func() (*gavelv1.Result, error) {
		result, err := c.try(ctx, call)
		if failure := result.GetError(); failure != nil {
			return nil, failure
		}
		return result, err
	})
}

// retry tries until there is a result or a refusal.
func retry[Result any](ctx context.Context, c *Client, try func() (Result, error)) (none Result, _ error) {
	pauses := backoff.ExponentialBackOff{
		InitialInterval: 10 * time.Millisecond, MaxInterval: 500 * time.Millisecond, Multiplier: 1.5, RandomizationFactor: 0.5,
	}
	var lastFailure string
	for {
		result, err := try()
		if c.life.Err() == nil {
			if err == nil {
				return result, nil
			} else if refusal := protocol.Refusal(err); refusal != nil {
				return none, refusal
			}
		}
		if ctx.Err() == nil && c.life.Err() == nil {
			lastFailure = "; last try: " + err.Error()
		}
		if errors.Is(err, errNewLeader) {
			pauses.Reset() // A driver has only a moment to call AttendJob on the new leader.
		}
		select {
		case <-time.After(pauses.NextBackOff()):
		case <-c.life.Done():
			return none, fmt.Errorf("%w: %w%s", ErrUnknown, ErrClosed, lastFailure)
		case <-ctx.Done():
			return none, fmt.Errorf("%w: %w%s", ErrUnknown, whyEnded(ctx), lastFailure)
		}
	}
}

// whyEnded gives the context's cause. An errgroup may have ended the context with another call's refusal, which is
// turned into text so that it is not mistaken for a refusal of this call.
func whyEnded(ctx context.Context) error {
	cause := context.Cause(ctx)
	if protocol.Refusal(cause) != nil {
		return fmt.Errorf("%w after %q", ctx.Err(), cause.Error())
	}
	return cause
}

func (c *Client) try(ctx context.Context, call *gavelv1.Call) (*gavelv1.Result, error) {
	if fsm.Wait(call) == 0 {
		return c.sendTogether(ctx, call)
	}
	results, err := c.sendAlone(ctx, []*gavelv1.Call{call}) // A watch would hold up its batch.
	if err != nil {
		return nil, err
	}
	return results[0], nil
}

func (c *Client) sendAlone(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
	ctx, done := c.untilClosed(ctx)
	defer done()
	return c.backend.Batch(ctx, calls)
}

func (c *Client) untilClosed(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(c.life, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

package workload

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/internal/wire"
	"github.com/gavel/gavel/jepsen/internal/history"
)

const (
	tryTimeout = time.Second
	// refusedPause is the least time that a failed try takes, so that a dead server is not called in a tight loop.
	refusedPause = 50 * time.Millisecond
	// thrownAwayPercent of the replies to writes are recorded as unknown, and teach the round nothing.
	thrownAwayPercent = 2
)

var errThrownAway = errors.New("the workload threw the reply away")

func isWrite(request proto.Message) bool {
	return history.Op{Call: protocol.NewCall(request)}.Writes()
}

// try sends one copy of a call to one server, and records it. It returns the response or the refusal, or nil for neither.
func (r *round) try(ctx context.Context, client, server int, request proto.Message) proto.Message {
	recorder := r.env.Recorder
	op := history.Op{Key: r.job.name, Client: client, Server: server, Call: protocol.NewCall(request), Start: recorder.Now()}
	reply, err := r.exchange(ctx, client, server, op.Call)
	op.End, op.EndUnixNanos = recorder.Now(), time.Now().UnixNano()
	r.silent[server].Store(err != nil)
	if err != nil {
		defer r.backOff(ctx, op.Start)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil && op.Writes() && r.job.dice.percent(thrownAwayPercent) {
		err = errThrownAway
	} else if err == nil && r.script != nil {
		op.HostDetails, err = r.script.trim(request, reply)
	}
	if err == nil {
		op.Result = protocol.NewResult(reply)
		r.job.observe(request, reply)
		if level := op.Result.GetAcquireJob().GetFeatureLevel(); level > r.level.Load() {
			r.level.Store(level)
		}
	} else {
		reply, op.Failure, op.NeverSent = nil, err.Error(), wire.NeverSent(err)
		if op.Writes() && !op.NeverSent {
			r.unknownWrites++
		}
	}
	recorder.Add(history.Record{Op: &op})
	return reply
}

// exchange fails only if the outcome is unknown. Clients with odd numbers use the Go client's stream.
func (r *round) exchange(ctx context.Context, client, server int, call *gavelv1.Call) (proto.Message, error) {
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	send := r.env.Remote.Batch
	if client%2 == 1 && fsm.Wait(call) == 0 {
		send = r.env.Remote.Stream
	}
	results, _, err := send(ctx, wire.Target{Address: r.env.Addresses()[server]}, []*gavelv1.Call{call})
	if err == nil {
		switch response := protocol.Unwrap(results[0]).(type) {
		case nil:
			err = errors.New("an empty result")
		case *gavelv1.Error:
			err = response
		default:
			return response, nil
		}
	}
	if refusal := protocol.Refusal(err); refusal != nil {
		// The message is for people, and would fill the history.
		return &gavelv1.Error{Code: refusal.GetCode(), Reason: refusal.GetReason()}, nil
	}
	return nil, err
}

func (r *round) backOff(ctx context.Context, started time.Duration) {
	select {
	case <-time.After(started + refusedPause - r.env.Recorder.Now()):
	case <-ctx.Done():
	}
}

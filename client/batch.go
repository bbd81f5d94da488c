package client

import (
	"context"
	"runtime"
	"slices"
	"sync"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/codec"
)

// A batch closes once it is this large. Even with the largest call added, it is still well within a request's limit.
const batchBytes = 1 << 20

type batch struct {
	// calls has nil for each call whose caller gave up before the batch was taken.
	calls []*gavelv1.Call
	size  int
	taken bool

	done    chan struct{}
	results []*gavelv1.Result
	err     error
}

// outbox is the batches that wait to be sent.
type outbox struct {
	mu      sync.Mutex
	waiting []*batch
	closed  bool
	// filled wakes the sender.
	filled chan struct{}
}

// add gives nil once the outbox is closed.
func (o *outbox) add(call *gavelv1.Call) (_ *batch, index int) {
	size := codec.CallSize(call)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return nil, 0
	}
	if last := len(o.waiting) - 1; last < 0 || len(o.waiting[last].calls) == fsm.MaxBatchCalls || o.waiting[last].size >= batchBytes {
		o.waiting = append(o.waiting, &batch{done: make(chan struct{})})
		select {
		case o.filled <- struct{}{}:
		default:
		}
	}
	b := o.waiting[len(o.waiting)-1]
	b.calls, b.size = append(b.calls, call), b.size+size
	return b, len(b.calls) - 1
}

func (o *outbox) withdraw(b *batch, index int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !b.taken {
		b.calls[index] = nil
	}
}

// nextCalls is how many calls the next batch has so far.
func (o *outbox) nextCalls() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.waiting) == 0 {
		return 0
	}
	return len(o.waiting[0].calls)
}

// take gives the next batch, or nil.
func (o *outbox) take() *batch {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.waiting) == 0 {
		return nil
	}
	b := o.waiting[0]
	b.taken, o.waiting = true, slices.Delete(o.waiting, 0, 1)
	return b
}

func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, b := range o.waiting {
		b.err = ErrClosed
		close(b.done)
	}
	o.waiting, o.closed = nil, true
}

// sendTogether makes one try at a call, in the next batch.
func (c *Client) sendTogether(ctx context.Context, call *gavelv1.Call) (*gavelv1.Result, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	b, index := c.outbox.add(call)
	if b == nil {
		return nil, ErrClosed
	}
	select {
	case <-b.done:
		if b.err != nil {
			return nil, b.err
		}
		return b.results[index], nil
	case <-ctx.Done():
		c.outbox.withdraw(b, index)
		return nil, ctx.Err()
	}
}

// sendBatches sends all that is waiting as soon as the last batch has returned. There is no timer, so a lone call is
// sent at once, and batches grow with the load.
func (c *Client) sendBatches() {
	defer c.outbox.close()
	for answered := 0; c.life.Err() == nil; {
		c.yieldToCallers(answered)
		if b := c.outbox.take(); b != nil {
			c.send(b)
			answered = len(b.calls)
			continue
		}
		select {
		case <-c.life.Done():
		case <-c.outbox.filled:
		}
	}
}

// yieldToCallers gives the callers that were just answered time to call again, and yields for as long as the next batch
// grows. Otherwise the quickest caller's call would be sent alone, and the rest would wait for its round trip.
func (c *Client) yieldToCallers(answered int) {
	for seen, now := -1, c.outbox.nextCalls(); answered > 1 && seen < now; seen, now = now, c.outbox.nextCalls() {
		runtime.Gosched()
	}
}

func (c *Client) send(b *batch) {
	defer close(b.done)
	calls := slices.DeleteFunc(slices.Clone(b.calls), func(call *gavelv1.Call) bool { return call == nil })
	if len(calls) == 0 {
		return
	}
	results, err := c.stream(c.life, calls)
	if b.err = err; err != nil {
		return
	}
	b.results = make([]*gavelv1.Result, len(b.calls))
	for i, call := range b.calls {
		if call != nil {
			b.results[i], results = results[0], results[1:]
		}
	}
}

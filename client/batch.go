package client

import (
	"context"
	"runtime"
	"slices"
	"sync"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/codec"
)

const (
	// A batch closes once it is this large. With the largest call on top, it is still well within a request's limit.
	batchBytes = 1 << 20
	// Past this many calls, a larger batch saves less than a second one does: the client works on one while the servers
	// work on the other.
	batchCalls = 512
	// secondBatchCalls is the least that is worth a log entry of its own while another batch is under way.
	secondBatchCalls = batchCalls / 2
)

type batch struct {
	// calls has nil for each whose caller gave up before the batch was taken.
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
	// any and many wake the two senders.
	any, many chan struct{}
}

func newOutbox() *outbox {
	return &outbox{any: make(chan struct{}, 1), many: make(chan struct{}, 1)}
}

func wake(sender chan<- struct{}) {
	select {
	case sender <- struct{}{}:
	default:
	}
}

// add gives nil once the outbox is closed.
func (o *outbox) add(call *gavelv1.Call) (_ *batch, index int) {
	size := codec.CallSize(call)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return nil, 0
	}
	if last := len(o.waiting) - 1; last < 0 || len(o.waiting[last].calls) == batchCalls || o.waiting[last].size >= batchBytes {
		o.waiting = append(o.waiting, &batch{done: make(chan struct{})})
		wake(o.any)
	}
	b := o.waiting[len(o.waiting)-1]
	if b.calls, b.size = append(b.calls, call), b.size+size; len(b.calls) == secondBatchCalls {
		wake(o.many)
	}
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

// take gives the next batch if it has so many calls, or nil.
func (o *outbox) take(least int) *batch {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.waiting) == 0 || len(o.waiting[0].calls) < least {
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

// sendBatches sends all that is waiting as soon as its last batch has returned, if that is at least so many calls.
// With no timer, a lone call waits for nothing, and batches grow with the load.
func (c *Client) sendBatches(woken <-chan struct{}, least int) {
	defer c.outbox.close()
	for answered := 0; c.life.Err() == nil; {
		c.yieldToCallers(answered)
		if b := c.outbox.take(least); b != nil {
			c.send(b)
			answered = len(b.calls)
			continue
		}
		select {
		case <-c.life.Done():
		case <-woken:
		}
	}
}

// yieldToCallers lets those who were just answered call again, for as long as any do. Otherwise the quickest would go
// alone, and the rest would wait out its round trip.
func (c *Client) yieldToCallers(answered int) {
	for seen, now := -1, c.outbox.nextCalls(); answered > 1 && seen < now && now < batchCalls; seen, now = now, c.outbox.nextCalls() {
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

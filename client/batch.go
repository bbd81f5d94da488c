package client

import (
	"context"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
)

// A batch closes once it is this large. With the largest call on top, it is still well within a request's limit.
const batchBytes = 1 << 20

type pending struct {
	ctx  context.Context
	call *gavelv1.Call
	size int

	done   chan struct{}
	result *gavelv1.Result
	err    error
}

// sendTogether makes one try at a call, in the next batch.
func (c *Client) sendTogether(ctx context.Context, call *gavelv1.Call) (*gavelv1.Result, error) {
	p := &pending{ctx: ctx, call: call, size: proto.Size(call), done: make(chan struct{})}
	for queue := c.queue; ; queue = nil {
		select {
		case queue <- p:
		case <-p.done:
			return p.result, p.err
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-c.life.Done():
			return nil, ErrClosed
		}
	}
}

// sendBatches sends all that is waiting as soon as the last batch has returned. With no timer, a lone call waits for
// nothing, and batches grow with the load.
func (c *Client) sendBatches() {
	for {
		select {
		case <-c.life.Done():
			return
		case first := <-c.queue:
			c.send(c.gather(first))
		}
	}
}

func (c *Client) gather(next *pending) []*pending {
	var batch []*pending
	for size := 0; ; next = <-c.queue {
		if next.ctx.Err() == nil {
			batch, size = append(batch, next), size+next.size
		}
		if len(c.queue) == 0 || len(batch) == fsm.MaxBatchCalls || size >= batchBytes {
			return batch
		}
	}
}

func (c *Client) send(batch []*pending) {
	if len(batch) == 0 {
		return
	}
	calls := make([]*gavelv1.Call, len(batch))
	for i, p := range batch {
		calls[i] = p.call
	}
	results, err := c.backend.Batch(c.life, calls)
	for i, p := range batch {
		if p.err = err; err == nil {
			p.result = results[i]
		}
		close(p.done)
	}
}

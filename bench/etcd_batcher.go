package main

import (
	"context"
	"runtime"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// These gave etcd its best throughput here.
const (
	etcdBatchCommits  = 512
	etcdBatchesAtOnce = 2
)

// batcher sends the commits that are waiting as parts of one transaction, with no timer, as Gavel's client does.
type batcher struct {
	client *clientv3.Client
	queue  chan *batched
}

type batched struct {
	commit   clientv3.Op
	done     chan struct{}
	response *clientv3.TxnResponse
	err      error
}

// startBatcher works until the context ends.
func startBatcher(ctx context.Context, client *clientv3.Client, callers int) *batcher {
	b := &batcher{client: client, queue: make(chan *batched, callers)}
	for range etcdBatchesAtOnce {
		go func() {
			for ctx.Err() == nil {
				select {
				case first := <-b.queue:
					for seen := -1; seen < len(b.queue); runtime.Gosched() { // Callers that just got answers can call again.
						seen = len(b.queue)
					}
					b.sendBatch(ctx, b.gather(first))
				case <-ctx.Done():
				}
			}
		}()
	}
	return b
}

func (b *batcher) send(ctx context.Context, _ int, commit clientv3.Op) (*clientv3.TxnResponse, error) {
	item := &batched{commit: commit, done: make(chan struct{})}
	b.queue <- item
	select {
	case <-item.done:
		return item.response, item.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// gather puts a second commit of the same key back in the queue, since a transaction may write a key only once.
func (b *batcher) gather(first *batched) (batch []*batched) {
	keys := map[string]bool{}
	for next, left := first, len(b.queue); ; left-- {
		_, puts, _ := next.commit.Txn()
		if key := string(puts[0].KeyBytes()); keys[key] {
			b.queue <- next
		} else {
			batch, keys[key] = append(batch, next), true
		}
		if left == 0 || len(batch) == etcdBatchCommits {
			return batch
		}
		select {
		case next = <-b.queue:
		default:
			return batch
		}
	}
}

func (b *batcher) sendBatch(ctx context.Context, batch []*batched) {
	commits := make([]clientv3.Op, len(batch))
	for i, item := range batch {
		commits[i] = item.commit
	}
	response, err := b.client.Txn(ctx).Then(commits...).Commit()
	for i, item := range batch {
		if item.err = err; err == nil {
			item.response = (*clientv3.TxnResponse)(response.Responses[i].GetResponseTxn())
		}
		close(item.done)
	}
}

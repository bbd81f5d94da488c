package suite

import (
	"context"
	"slices"
	"sync"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/jepsen/internal/history"
	"github.com/gavel/gavel/jepsen/internal/workload"
)

const (
	hashInterval = 200 * time.Millisecond
	// lastHashTries lets the followers of a quiet cluster reach the leader's index.
	lastHashTries = 50
)

// sampleHashes asks all servers at once, so that some are often at the same index. Once the workloads have settled, it goes on until
// all are.
func sampleHashes(ctx context.Context, env workload.Env, settled <-chan struct{}) {
	for tries := 0; tries < lastHashTries && ctx.Err() == nil; time.Sleep(hashInterval * time.Duration(max(1, env.Slowdown))) {
		addresses := env.Addresses()
		indexes := make([]uint64, len(addresses))
		try, cancel := context.WithTimeout(ctx, time.Second)
		var asking sync.WaitGroup
		for i, address := range addresses {
			asking.Go(func() {
				if status, _ := env.Remote.Status(try, address, &gavelv1.GetStatusRequest{HashState: true}); status.GetHashedIndex() > 0 {
					indexes[i] = status.GetHashedIndex()
					env.Recorder.Add(history.Record{Hash: &history.Hash{Server: i, Index: indexes[i], Hash: status.GetStateHash()}})
				}
			})
		}
		asking.Wait()
		cancel()
		select {
		case <-settled:
			if tries++; slices.Min(indexes) == slices.Max(indexes) && indexes[0] > 0 {
				return
			}
		default:
		}
	}
	if ctx.Err() == nil {
		env.Recorder.Problemf("the servers of a quiet cluster never reached one index, so some were not compared")
	}
}

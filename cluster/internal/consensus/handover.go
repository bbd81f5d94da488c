package consensus

import (
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/gavel/gavel/cluster/internal/poll"
)

// HandOver asks another voter to start an election, and gives the id of the server that then leads. Each of its two steps may take
// the timeout. Only one handover may run at a time.
//
// The library's own transfer is not used: one that is interrupted leaves the server refusing writes for good (hashicorp/raft#696).
func (s *Server) HandOver(ctx context.Context, to string, timeout time.Duration) (leader string, _ error) {
	if !s.futures.TryAcquire(1) { // Close must not be waiting for the workers when one is added.
		return "", ErrNotLeader
	}
	defer s.futures.Release(1)
	// Once no entry is on its way, the successor's log can equal this one, and no call is left with an unknown outcome.
	s.handingOver.Store(true)
	defer s.handingOver.Store(false)
	if !poll.Until(ctx, timeout, func() bool { return s.proposals.Load() == 0 && s.Follower(to).Match >= s.raft.LastIndex() }) {
		return "", fmt.Errorf("server %s did not catch up in time to take the lead", to)
	}
	s.config.Logger.Info("handing over the lead", "to", to)
	s.workers.Go(func() { // It may block for long, and the wait below shows a failure.
		_ = retryIfStale(func() error {
			return s.transport.TimeoutNow(raft.ServerID(to), raft.ServerAddress(to), &raft.TimeoutNowRequest{RPCHeader: s.header()}, &raft.TimeoutNowResponse{})
		})
	})
	replaced := func() bool {
		leader = s.Leader().ID
		return leader != "" && leader != s.config.ID
	}
	if !poll.Until(ctx, timeout, replaced) {
		return "", fmt.Errorf("server %s did not take the lead in time", to)
	}
	return leader, nil
}

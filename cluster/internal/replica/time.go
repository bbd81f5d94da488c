package replica

import (
	"context"
	"time"

	"github.com/gavel/gavel/cluster/internal/poll"
	"github.com/gavel/gavel/fsm"
)

// The state has no clock. These two duties of the leader tell it of time.

const (
	deadlineInterval = 25 * time.Millisecond
	maxAgingInterval = time.Minute
)

// MeetDeadlines ends drains and exclusions on time in a cluster that is otherwise idle. Any entry would end them, so it proposes an
// empty one.
func (p *Proposer) MeetDeadlines(tenure context.Context) {
	poll.Every(tenure, deadlineInterval, func() {
		if p.State.due(p.Clock()) {
			_ = p.Barrier(tenure)
		}
	})
}

// Retention is how long the state remembers old jobs and hosts. A negative time is for ever.
type Retention struct {
	Finished, Abandoned, Hosts time.Duration
}

// ReportElapsedTime tells the state how much time has passed, so that it can forget old jobs and hosts. A report that is lost only
// makes it remember for longer.
func (p *Proposer) ReportElapsedTime(tenure context.Context, keep Retention) {
	last := time.Now()
	interval := maxAgingInterval
	for _, kept := range []time.Duration{keep.Finished, keep.Abandoned, keep.Hosts} {
		if kept > 0 {
			interval = min(interval, max(kept/10, deadlineInterval))
		}
	}
	poll.Every(tenure, interval, func() {
		now := time.Now()
		aging := &fsm.Aging{
			ElapsedNanos: int64(now.Sub(last)), KeepFinishedNanos: int64(keep.Finished), KeepAbandonedNanos: int64(keep.Abandoned), KeepHostsNanos: int64(keep.Hosts),
		}
		last = now
		_ = p.Propose(tenure, &fsm.Entry{Aging: aging})
	})
}

package model

import (
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const defaultDrainGrace = 5 * time.Minute

// grace is the time for which a job with no driver holds drains for its outputs.
type grace struct {
	runs bool
	timer
}

// endLease starts the grace, unless the lease had ended before.
func (j *job) endLease(as gavelv1.LeaseState, at span) {
	if j.lease == live && j.drainGrace != 0 {
		j.grace = grace{true, timer{at, j.drainGrace}}
	}
	j.lease = as
}

// lapse happens in a log entry that no client sees. Its date has no upper bound until a reply shows the grace, since a
// bound would make a state of its own for each call that the lapse may have come before.
func (j *job) lapse() {
	j.endLease(lapsed, span{j.acquiredAfter, never})
}

func (j *job) resumeLease() {
	j.lease, j.grace = live, grace{}
}

// learnGrace takes the start of the grace from the first reply that shows it. It never changes after that.
func (j *job) learnGrace(shown *gavelv1.Host, c *call) {
	if g := &j.grace; g.runs && len(shown.GetWaitingFor()) > 0 {
		g.start.to = min(g.start.to, c.dates.to)
		g.start = g.start.narrow(shown.GetWaitingFor()[0].GetGraceDeadline(), g.timeout)
	}
}

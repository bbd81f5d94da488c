package history

import (
	"cmp"
	"slices"
	"time"
)

const (
	// MinOutage is the shortest wait that counts as an outage.
	MinOutage = 250 * time.Millisecond
	// maxRetryPause is the longest pause between ops that counts as backing off, and not as giving up. With every server down, ops
	// fail at once, so most of that outage has no op in flight.
	maxRetryPause = time.Second
	// onset is how soon after an outage's start a fault may begin and still count for it. The last answer comes a little before the
	// fault that stops the next.
	onset = 100 * time.Millisecond
)

// Outage is a span in which ops were being tried and none was answered.
type Outage struct {
	Start, End time.Duration
	// Faults are those that overlapped its start, in the history's order. There may be none.
	Faults []Fault
}

// Outages returns the outages of at least MinOutage, in order. An outage ends with the next answer, or with the last failure if the
// clients stopped trying.
func (h *History) Outages() []Outage {
	var (
		outages         []Outage
		inFlight        int
		waiting         bool
		since, previous time.Duration
	)
	stopWaiting := func(at time.Duration) {
		if waiting && at-since >= MinOutage {
			outages = append(outages, Outage{Start: since, End: at, Faults: h.faultsDuring(since, since+onset)})
		}
		waiting = false
	}
	for _, e := range h.events() {
		switch e.kind {
		case opStarted:
			if inFlight == 0 && e.at-previous > maxRetryPause {
				stopWaiting(previous)
			}
			inFlight++
		case opFailed:
			inFlight--
		case opAnswered:
			inFlight--
			stopWaiting(e.at)
		}
		if !waiting && inFlight > 0 {
			waiting, since = true, e.at
		}
		previous = e.at
	}
	stopWaiting(previous)
	return outages
}

func (h *History) faultsDuring(from, to time.Duration) []Fault {
	var faults []Fault
	for _, f := range h.Faults {
		if f.Start <= to && f.End >= from {
			faults = append(faults, f)
		}
	}
	return faults
}

type event struct {
	at   time.Duration
	kind int
}

// Events of the same instant count in this order, so that no op ends before it starts.
const (
	opStarted = iota
	opFailed
	opAnswered
)

func (h *History) events() []event {
	events := make([]event, 0, 2*len(h.Ops))
	for _, op := range h.Ops {
		end := event{op.End, opFailed}
		if op.Result != nil {
			end.kind = opAnswered
		}
		events = append(events, event{op.Start, opStarted}, end)
	}
	slices.SortFunc(events, func(a, b event) int { return cmp.Or(cmp.Compare(a.at, b.at), a.kind-b.kind) })
	return events
}

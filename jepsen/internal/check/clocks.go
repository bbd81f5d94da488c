package check

import (
	"slices"
	"time"

	"github.com/gavel/gavel/jepsen/internal/history"
)

// clockSettling is how long a server may still use a wrong date after its fault was undone.
const clockSettling = 3 * time.Second

// clocksWereTrue tells whether no server's date was set wrong while these ops ran.
func clocksWereTrue(h *history.History, ops []history.Op) bool {
	first, last := ops[0].Start, ops[0].End
	for _, op := range ops {
		first, last = min(first, op.Start), max(last, op.End)
	}
	// A fault is recorded when it ends, so a run that was cut short may lack one.
	return h.Run.Healed != 0 && !slices.ContainsFunc(h.Faults, func(f history.Fault) bool {
		return f.Kind == history.ClockFault && f.Start <= last && first <= f.End+clockSettling
	})
}

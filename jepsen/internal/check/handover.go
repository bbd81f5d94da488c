package check

import (
	"slices"
	"time"

	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/jepsen/internal/history"
)

// Handovers counts what a run showed of outputs that outlast their host or their driver.
type Handovers struct {
	// Moves are grants of MoveOutput. Graces were seen to hold a drain. Neither counts after healing.
	Moves, Graces int
	// GracesThroughFaults were seen both before a fault began and after.
	GracesThroughFaults int
}

// CountHandovers tells graces apart by their key and deadline.
func CountHandovers(h *history.History) (count Handovers) {
	type grace struct {
		key      string
		deadline time.Time
	}
	firstSeen, lastSeen, moves := map[grace]time.Duration{}, map[grace]time.Duration{}, map[uint64]bool{}
	beforeHealing := func(at time.Duration) bool { return h.Run.Healed == 0 || at < h.Run.Healed }
	for _, op := range h.Ops {
		if slot := grantIn(&op); slot != nil && op.Call.GetMoveOutput() != nil && beforeHealing(op.End) {
			moves[slot.GetFencingToken()] = true
		}
		for _, host := range history.Hosts(protocol.Unwrap(op.Result)) {
			for _, wait := range host.GetWaitingFor() {
				if wait.GetGraceDeadline() == nil {
					continue
				}
				g := grace{op.Key, wait.GetGraceDeadline().AsTime()}
				if first, known := firstSeen[g]; !known || op.End < first {
					firstSeen[g] = op.End
				}
				lastSeen[g] = max(lastSeen[g], op.Start)
			}
		}
	}
	for g, first := range firstSeen {
		if beforeHealing(first) {
			count.Graces++
		}
		if slices.ContainsFunc(h.Faults, func(f history.Fault) bool { return first < f.Start && f.Start < lastSeen[g] }) {
			count.GracesThroughFaults++
		}
	}
	count.Moves = len(moves)
	return count
}

// isOfFirstRelease tells whether a history was recorded by a version whose workloads have no graces and no moves.
func isOfFirstRelease(h *history.History) bool {
	return !slices.ContainsFunc(h.Ops, func(op history.Op) bool { return op.Result.GetAcquireJob().GetFeatureLevel() > 0 })
}

package liveness

import (
	"slices"
	"time"
)

// silenceWaits counts, for each silent agent, how long the servers have agreed on its silence.
type silenceWaits struct {
	// limit is the wait after which an agent is dead. Negative means never.
	limit time.Duration
	// gather is how much longer an agent's death may be held back for others, so that a fleet that vanished together is lost in one
	// step.
	gather time.Duration

	byName map[string]time.Duration
	// The time between two reviews counts only if the servers agreed at both.
	lastReview time.Duration
	lastAgreed bool
}

// review takes the agents that no server hears, forgets all others, and gives those whose wait is over.
func (w *silenceWaits) review(now time.Duration, silent []string, agreed bool) (due []string) {
	waits := make(map[string]time.Duration, len(silent))
	for _, name := range silent {
		waited, known := w.byName[name]
		if known && agreed && w.lastAgreed {
			waited += now - w.lastReview
		}
		if waits[name] = waited; waited >= w.limit {
			due = append(due, name)
		}
	}
	w.byName, w.lastReview, w.lastAgreed = waits, now, agreed

	isNearlyDue := func(name string) bool { return waits[name] < w.limit && w.limit-waits[name] <= w.gather }
	hasGathered := func(name string) bool { return waits[name]-w.limit >= w.gather }
	if !agreed || w.limit < 0 || slices.ContainsFunc(silent, isNearlyDue) && !slices.ContainsFunc(due, hasGathered) {
		return nil
	}
	return due
}

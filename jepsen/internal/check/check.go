// Package check judges a history.
package check

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gavel/gavel/jepsen/internal/history"
)

const maxViolations = 10

// All makes every check that applies to the run's workloads. The timeout is for the search for a linearization, and zero
// means none.
func All(ctx context.Context, h *history.History, timeout time.Duration) (findings []history.Finding) {
	if len(h.Ops) > 0 || recordsOps(h.Run) {
		keys := splitByKey(h.Ops)
		for i := range keys {
			keys[i].trueClocks = clocksWereTrue(h, keys[i].ops)
		}
		findings = append(findings, linearizable(ctx, keys, timeout), oneWinner(keys), nothingLost(keys), numbersRise(keys))
	}
	if slices.Contains(h.Run.Workloads, driversOnS3) {
		findings = append(findings, cleanBucket(h))
	}
	findings = append(findings, equalHashes(h), progressAfterHealing(h), enoughTraffic(h), noProblems(h))
	for i, f := range findings {
		if more := len(f.Violations) - maxViolations; more > 0 {
			findings[i].Violations = append(f.Violations[:maxViolations], fmt.Sprintf("and %d more", more))
		}
	}
	return findings
}

func recordsOps(run history.Run) bool {
	return slices.Contains(run.Workloads, "commits") || slices.Contains(run.Workloads, "hosts")
}

// keyOps is the ops of one key.
type keyOps struct {
	name string
	ops  []history.Op
	// trueClocks means that every server had the clients' date throughout.
	trueClocks bool
}

// splitByKey keeps the keys in order of their first op.
func splitByKey(ops []history.Op) (keys []keyOps) {
	index := map[string]int{}
	for _, op := range ops {
		i, known := index[op.Key]
		if !known {
			i, index[op.Key] = len(keys), len(keys)
			keys = append(keys, keyOps{name: op.Key})
		}
		keys[i].ops = append(keys[i].ops, op)
	}
	return keys
}

// mayApply tells whether an op can have changed anything.
func mayApply(op *history.Op) bool {
	return op.Writes() && !op.NeverSent && op.Result.GetError() == nil
}

// mayApplyBetween tells whether an op can have taken effect after the first op did and before the second.
func mayApplyBetween(op, first, second *history.Op) bool {
	return mayApply(op) && op.Start <= second.End && (op.Result == nil || op.End >= first.Start)
}

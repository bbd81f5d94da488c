package check

import (
	"fmt"
	"slices"

	"github.com/gavel/gavel/jepsen/internal/history"
)

// oneWinner demands, of any two grants of a partition, a call that can have freed the slot in between.
func oneWinner(keys []keyOps) history.Finding {
	finding := history.Finding{Check: "one winner per partition"}
	var grants, partitions int
	for _, key := range keys {
		for _, seen := range sightings(key) {
			seen = slices.DeleteFunc(seen, func(s sighting) bool { return s.GetAttempt() == nil })
			for i, s := range seen {
				if !slices.ContainsFunc(seen[:i], s.sameGrant) {
					grants++
				}
			}
			partitions++
			if a, b, found := findPair(seen, func(a, b sighting) bool {
				return a.op.End <= b.op.End && !a.sameGrant(b) && !freedBetween(key, a, b) && !freedBetween(key, b, a)
			}); found {
				finding.Violations = append(finding.Violations, fmt.Sprintf("%s was granted twice, and nothing freed it: %v, and %v", a.place(), a.op, b.op))
			}
		}
	}
	finding.Summary = fmt.Sprintf("%d grants of %d partitions", grants, partitions)
	return finding
}

func findPair[T any](list []T, bad func(a, b T) bool) (a, b T, found bool) {
	for _, second := range list {
		for _, first := range list {
			if bad(first, second) {
				return first, second, true
			}
		}
	}
	return a, b, false
}

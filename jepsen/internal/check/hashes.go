package check

import (
	"fmt"
	"time"

	"github.com/gavel/gavel/jepsen/internal/history"
)

// equalHashes compares the servers' states at equal indexes. It demands one comparison, and one more for each minute of faults.
// A slowed run asks for hashes less often, and under faults two servers are at one index only by chance, so it needs fewer.
func equalHashes(h *history.History) history.Finding {
	finding := history.Finding{Check: "equal state hashes at equal indexes"}
	first, compared, differs := map[uint64]history.Hash{}, map[uint64]bool{}, map[uint64]bool{}
	for _, hash := range h.Hashes {
		other, known := first[hash.Index]
		if !known {
			first[hash.Index] = hash
			continue
		}
		if other.Server != hash.Server {
			compared[hash.Index] = true
		}
		if other.Hash != hash.Hash && !differs[hash.Index] {
			differs[hash.Index] = true
			finding.Violations = append(finding.Violations,
				fmt.Sprintf("at index %d, s%d has %.12s and s%d has %.12s", hash.Index, other.Server+1, other.Hash, hash.Server+1, hash.Hash))
		}
	}
	if least := 1 + int(h.Run.Faulty/time.Minute)/max(1, h.Run.Slowdown); len(compared) < least {
		finding.Violations = append(finding.Violations, fmt.Sprintf("servers were compared at %d indexes, and the run needs %d", len(compared), least))
	}
	finding.Summary = fmt.Sprintf("%d hashes, with servers compared at %d indexes", len(h.Hashes), len(compared))
	return finding
}

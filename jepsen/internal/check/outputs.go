package check

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gavel/gavel/jepsen/internal/history"
)

// Outputs checks that each directory that "gavel run" published holds its winners' files and no others.
func Outputs(h *history.History) history.Finding {
	finding := history.Finding{Check: "published files are exactly the winners'"}
	var partitions, seen, byLaterDrivers int
	for _, output := range h.Outputs {
		for _, fault := range faultsOfOutput(output) {
			finding.Violations = append(finding.Violations, output.Job+": "+fault)
		}
		partitions, seen = partitions+output.Partitions, seen+len(output.Winners)
		epochs := map[string]bool{}
		for _, winners := range output.Winners {
			_, rest, _ := strings.Cut(strings.Join(winners, ""), "-")
			epoch, _, _ := strings.Cut(rest, "-")
			epochs[epoch] = true
		}
		byLaterDrivers += min(1, max(0, len(epochs)-1))
	}
	finding.Summary = fmt.Sprintf("%d jobs, %d of them the work of several drivers; the cluster was heard to name the winner of %d of their %d partitions",
		len(h.Outputs), byLaterDrivers, seen, partitions)
	if seen <= partitions/4 {
		finding.Violations = append(finding.Violations, "too few winners were seen to judge by")
	}
	driverFaults := slices.DeleteFunc(slices.Clone(h.Faults), func(f history.Fault) bool { return !strings.HasSuffix(f.Kind, "-driver") })
	if len(driverFaults) >= 15 && byLaterDrivers == 0 {
		finding.Violations = append(finding.Violations, "after many faults of the drivers, no job was ever taken over halfway")
	}
	finding.Violations = finding.Violations[:min(len(finding.Violations), 10)]
	return finding
}

func faultsOfOutput(output history.Output) (faults []string) {
	want := map[string]string{}
	for partition := range output.Partitions {
		part := fmt.Sprintf("part-%05d", partition)
		// With no word from the cluster, the files must still be all of one attempt.
		winner := strings.TrimSpace(output.Files[part])
		if winners := output.Winners[partition]; len(winners) > 1 {
			faults = append(faults, fmt.Sprintf("partition %d had the winners %v", partition, winners))
		} else if len(winners) == 1 {
			winner = winners[0]
		} else if !strings.HasPrefix(winner, fmt.Sprintf("p%d-", partition)) {
			faults = append(faults, fmt.Sprintf("%s is not the output of partition %d", part, partition))
		}
		want[part], want["side-"+winner] = winner+"\n", winner+"\n"
	}
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if got, there := output.Files[name]; !there {
			faults = append(faults, name+" is missing")
		} else if got != want[name] {
			faults = append(faults, fmt.Sprintf("%s holds %q, and the winner wrote %q", name, got, want[name]))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(output.Files)) {
		if _, wanted := want[name]; !wanted && name != "_SUCCESS" {
			faults = append(faults, name+" is no winner's file")
		}
	}
	if !lists(output.Files["_SUCCESS"], want) {
		faults = append(faults, "_SUCCESS does not list exactly the winners' files")
	}
	return faults
}

func lists(success string, files map[string]string) bool {
	type file struct{ Name, SHA256 string }
	var listing struct{ Files []file }
	if json.Unmarshal([]byte(success), &listing) != nil || len(listing.Files) != len(files) {
		return false
	}
	for name, content := range files {
		if !slices.Contains(listing.Files, file{name, fmt.Sprintf("%x", sha256.Sum256([]byte(content)))}) {
			return false
		}
	}
	return true
}

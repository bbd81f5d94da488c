package check

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gavel/gavel/jepsen/internal/history"
	"github.com/gavel/gavel/jepsen/internal/workload"
)

// Outputs checks that each published directory holds its winners' files and no others.
func Outputs(h *history.History) history.Finding {
	finding := history.Finding{Check: "published files are exactly the winners'"}
	// Each workload is counted apart, so that a busy one cannot hide that the other showed nothing.
	counts := map[string]*outputCounts{"run": {}, "drivers": {}, driversOnS3: {}}
	for _, output := range h.Outputs {
		for _, fault := range faultsOfOutput(output) {
			finding.Violations = append(finding.Violations, output.Job+": "+fault)
		}
		counts[workloadOf(output)].add(output)
	}
	var summaries []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		c := counts[name]
		if c.outputs == 0 && !slices.Contains(h.Run.Workloads, name) {
			continue
		}
		summaries = append(summaries, fmt.Sprintf(
			"%d outputs of %s, %d of them the work of several drivers, and the cluster was heard to name the winner of %d of their %d partitions",
			c.outputs, name, c.bySeveralDrivers, c.winnersSeen, c.partitions))
		if c.winnersSeen <= c.partitions/4 {
			finding.Violations = append(finding.Violations, "too few winners were seen to judge the workload "+name)
		}
	}
	finding.Summary = strings.Join(summaries, "; ")
	driverFaults := slices.DeleteFunc(slices.Clone(h.Faults), func(f history.Fault) bool { return !strings.HasSuffix(f.Kind, "-driver") })
	if len(driverFaults) >= 15 && counts["run"].bySeveralDrivers == 0 {
		finding.Violations = append(finding.Violations, "after many faults of the drivers, no job was ever taken over halfway")
	}
	finding.Violations = finding.Violations[:min(len(finding.Violations), 10)]
	return finding
}

const driversOnS3 = "drivers-s3"

func workloadOf(output history.Output) string {
	switch {
	case strings.HasPrefix(output.Job, workload.DriversPrefix):
		return "drivers"
	case strings.HasPrefix(output.Job, workload.DriversOnS3Prefix):
		return driversOnS3
	}
	return "run"
}

// outputCounts is how much one workload gave the check to judge.
type outputCounts struct {
	outputs, bySeveralDrivers, partitions, winnersSeen int
}

func (c *outputCounts) add(output history.Output) {
	c.outputs++
	c.partitions += output.Partitions
	c.winnersSeen += len(output.Winners)
	epochs := map[string]bool{}
	for _, winners := range output.Winners {
		_, rest, _ := strings.Cut(strings.Join(winners, ""), "-")
		epoch, _, _ := strings.Cut(rest, "-")
		epochs[epoch] = true
	}
	if len(epochs) > 1 {
		c.bySeveralDrivers++
	}
}

func faultsOfOutput(output history.Output) (faults []string) {
	want := map[string]string{}
	maps.Copy(want, output.Constants)
	for partition := range output.Partitions {
		part := fmt.Sprintf("part-%05d", partition)
		// If the cluster never named the winner, the files must still be all of one attempt.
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

package check

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gavel/gavel/jepsen/internal/history"
	"github.com/gavel/gavel/jepsen/internal/workload"
)

// These are about a twentieth of what a healthy cluster gives, since faults stop it for half the time and CI is slow.
const (
	faultyTimePerReply             = 100 * time.Millisecond
	faultyTimePerGrant             = 2 * time.Second
	faultyTimePerMove              = 6 * time.Second
	faultyTimePerGrace             = 10 * time.Second
	faultyTimePerGraceThroughFault = 30 * time.Second
	faultyTimePerOutput            = 2 * time.Minute
	faultyTimePerS3Output          = 15 * time.Second
)

// progressAfterHealing demands that each server took a write once the faults were over.
func progressAfterHealing(h *history.History) history.Finding {
	finding := history.Finding{Check: "progress after healing"}
	if h.Run.Healed == 0 {
		finding.Summary, finding.Violations = "nothing", []string{"the run ended before the cluster was healed"}
		return finding
	} else if !recordsOps(h.Run) {
		finding.Summary = "the cluster was healed, and no workload recorded its calls"
		return finding
	}
	servers, total := 1, 0
	writes := map[int]int{}
	for _, op := range h.Ops {
		servers = max(servers, op.Server+1)
		if op.Start >= h.Run.Healed && op.Result != nil && mayApply(&op) {
			writes[op.Server]++
			total++
		}
	}
	for server := range servers {
		if writes[server] == 0 {
			finding.Violations = append(finding.Violations, fmt.Sprintf("no write was answered through s%d after healing", server+1))
		}
	}
	finding.Summary = fmt.Sprintf("%d writes answered, through %d of %d servers", total, len(writes), servers)
	return finding
}

// EnoughTraffic names the check that a run had enough traffic and faults to show anything.
const EnoughTraffic = "enough traffic and faults"

// enoughTraffic fails a run that was too quiet to show anything.
func enoughTraffic(h *history.History) history.Finding {
	finding := history.Finding{Check: EnoughTraffic}
	var counts []string
	demand := func(what string, count, least int) {
		counts = append(counts, fmt.Sprint(count, " ", what))
		if count < least {
			finding.Violations = append(finding.Violations, fmt.Sprintf("too few: %d %s, and the run needs %d", count, what, least))
		}
	}
	onePer := func(interval time.Duration) int { return max(1, int(h.Run.Faulty/interval)) }
	slowdown := time.Duration(max(1, h.Run.Slowdown))
	demand("faults", len(h.Faults), 1)
	for _, name := range []string{"commits", "hosts"} {
		if slices.Contains(h.Run.Workloads, name) {
			replies, grants := trafficBeforeHealing(h, name)
			demand("replies to "+name+" before healing", replies, onePer(faultyTimePerReply*slowdown))
			demand("grants to "+name, grants, onePer(faultyTimePerGrant*slowdown))
		}
	}
	if slices.Contains(h.Run.Workloads, "hosts") && !isOfFirstRelease(h) {
		// A run of a few seconds may end within the rounds' openings, so it need have none of these.
		count, paced := CountHandovers(h), h.Run.Faulty/slowdown
		demand("moved outputs", count.Moves, int(paced/faultyTimePerMove))
		demand("graces that held a drain", count.Graces, int(paced/faultyTimePerGrace))
		demand("graces that held one through a fault", count.GracesThroughFaults, int(paced/faultyTimePerGraceThroughFault))
	}
	if slices.Contains(h.Run.Workloads, "run") {
		ofRun := slices.DeleteFunc(slices.Clone(h.Outputs), func(o history.Output) bool { return workloadOf(o) != "run" })
		demand("published outputs", len(ofRun), onePer(faultyTimePerOutput))
	}
	if slices.Contains(h.Run.Workloads, driversOnS3) {
		traffic := trafficOnS3(h)
		demand("outputs on S3 before healing", traffic.outputsBeforeHealing, onePer(faultyTimePerS3Output))
		demand("drivers struck at an S3 request", traffic.driversStruck, 1)
		for _, fault := range workload.ProxyFaults() {
			demand("S3 faults of the kind "+fault, traffic.proxyFaults[fault], 1)
		}
	}
	finding.Summary = strings.Join(counts, ", ")
	return finding
}

func trafficBeforeHealing(h *history.History, workload string) (replies, grants int) {
	for _, op := range h.Ops {
		if op.Result != nil && strings.HasPrefix(op.Key, workload+"/") && (h.Run.Healed == 0 || op.End < h.Run.Healed) {
			if replies++; grantIn(&op) != nil {
				grants++
			}
		}
	}
	return replies, grants
}

func noProblems(h *history.History) history.Finding {
	finding := history.Finding{Check: "no crashes or other problems", Summary: fmt.Sprintf("%d reported during the run", len(h.Problems))}
	for _, problem := range h.Problems {
		finding.Violations = append(finding.Violations, fmt.Sprintf("at %v: %s", problem.At.Round(time.Millisecond), problem.Text))
	}
	return finding
}

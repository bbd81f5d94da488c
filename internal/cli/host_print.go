package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/brief"
	"github.com/gavel/gavel/internal/hostctl"
)

const waitsInTable = 3

func printHosts(to io.Writer, hosts []*gavelv1.Host) error {
	rows := [][]any{{"HOST", "STATE", "DEADLINE", "GENERATION", "AGENT", "SCHEDULABLE", "BLACKLISTED BY"}}
	for _, host := range hosts {
		agent := "-"
		if host.GetAgentState() != gavelv1.AgentState_AGENT_STATE_UNSPECIFIED {
			agent = enumWord(host.GetAgentState())
		}
		schedulable := map[bool]string{true: "yes", false: "no"}[host.GetSchedulable()]
		rows = append(rows, []any{host.GetHost(), enumWord(host.GetState()), countdown(host), host.GetGeneration(), agent, schedulable, causes(host)})
	}
	rows = addColumn(rows, "WAITS FOR", hosts, func(host *gavelv1.Host) string { return brief.List(awaitedJobs(host), ", ", waitsInTable) })
	rows = addColumn(rows, "ALIASES", hosts, func(host *gavelv1.Host) string { return strings.Join(host.GetAliases(), ",") })
	return printTable(to, rows)
}

// addColumn leaves out a column that would be empty.
func addColumn(rows [][]any, title string, hosts []*gavelv1.Host, describe func(*gavelv1.Host) string) [][]any {
	if slices.ContainsFunc(hosts, func(host *gavelv1.Host) bool { return describe(host) != "" }) {
		rows[0] = append(rows[0], title)
		for i, host := range hosts {
			rows[i+1] = append(rows[i+1], cmp.Or(describe(host), "-"))
		}
	}
	return rows
}

func hostsJSON(hosts []*gavelv1.Host) []apiJSON {
	listed := make([]apiJSON, len(hosts))
	for i, host := range hosts {
		listed[i] = apiJSON{host}
	}
	return listed
}

func isDraining(host *gavelv1.Host) bool {
	return host.GetState() == gavelv1.HostState_HOST_STATE_DECOMMISSIONING
}

func countdown(host *gavelv1.Host) string {
	switch {
	case !isDraining(host):
		return "-"
	case host.GetDeadline() == nil:
		return "never"
	}
	deadline := host.GetDeadline().AsTime()
	return fmt.Sprintf("%s (in %v)", localTime(deadline), max(time.Until(deadline), 0).Round(time.Second))
}

// causes lists why a host is blacklisted. It names what an operator needs to lift each cause: a notice's source, or a bar's
// job and executor.
func causes(host *gavelv1.Host) string {
	var all []string
	for _, e := range host.GetExclusions() {
		switch {
		case e.GetCause() == gavelv1.ExclusionCause_EXCLUSION_CAUSE_OPERATOR || e.GetCause() == gavelv1.ExclusionCause_EXCLUSION_CAUSE_JOB:
			all = append(all, describeBar(e))
		case e.GetCause() == gavelv1.ExclusionCause_EXCLUSION_CAUSE_SILENT:
			all = append(all, "its agent's silence")
		case len(host.GetNotices()) == 0:
			all = append(all, "its agent's death")
		default:
			for _, n := range host.GetNotices() {
				all = append(all, "notice from "+cell(n.GetSource())+because(n.GetReason()))
			}
		}
	}
	if len(all) == 0 {
		return "-"
	}
	return strings.Join(all, "; ")
}

func describeBar(e *gavelv1.Exclusion) string {
	text := "exclusion"
	if e.GetExecutor() != "" {
		text += " of executor " + cell(e.GetExecutor())
	}
	if e.GetJob() != "" {
		text += " for job " + cell(e.GetJob())
	}
	if e.GetDeadline() != nil {
		text += " until " + localTime(e.GetDeadline().AsTime())
	}
	return text + because(e.GetReason())
}

func because(reason string) string {
	if reason == "" {
		return ""
	}
	return " (" + cell(reason) + ")"
}

func warnOfBars(to io.Writer, hosts []*gavelv1.Host) {
	for _, host := range hosts {
		if len(host.GetExclusions()) > 0 {
			fmt.Fprintf(to, "gavel: warning: %s is still blacklisted by: %s\n", cell(host.GetHost()), causes(host))
		}
	}
}

// explainNames tells which names were taken for aliases, and which may be mistakes.
func explainNames(to io.Writer, outcome hostctl.Outcome) {
	for _, match := range outcome.Matches {
		fmt.Fprintf(to, "gavel: %s.\n", match)
	}
	warnOfUnknown(to, outcome.Unknown)
}

func warnOfUnknown(to io.Writer, names []string) {
	var quoted []string
	for _, name := range names {
		quoted = append(quoted, strconv.Quote(name))
	}
	if len(quoted) > 0 {
		fmt.Fprintf(to, "gavel: warning: the cluster had never heard of %s. Name each host as drivers do.\n", brief.List(quoted, ", ", hostctl.ShownInWarning))
	}
}

// showWaits prints a host's line only when the line has changed. So the line gives the deadline as a date, and not as a
// countdown.
func showWaits(to io.Writer) func([]*gavelv1.Host) {
	last := map[string]string{}
	return func(hosts []*gavelv1.Host) {
		for _, host := range hosts {
			if name, line := host.GetHost(), describeWait(host); line != last[name] {
				last[name] = line
				fmt.Fprintln(to, cell(name), line)
			}
		}
	}
}

func describeWait(host *gavelv1.Host) string {
	if !isDraining(host) {
		return "is " + enumWord(host.GetState()) + "."
	}
	until := "with no deadline"
	if host.GetDeadline() != nil {
		until = "until " + localTime(host.GetDeadline().AsTime())
	}
	return fmt.Sprintf("waits for %s, %s.", strings.Join(awaitedJobs(host), ", "), until)
}

func awaitedJobs(host *gavelv1.Host) (jobs []string) {
	for _, w := range host.GetWaitingFor() {
		why, outputs := "not released", count(int(w.GetOutputs()), "shuffle output")
		switch {
		case w.GetGraceDeadline() != nil:
			why = fmt.Sprintf("no driver; %s, held until %s", outputs, localTime(w.GetGraceDeadline().AsTime()))
		case w.GetReleased():
			why = "still needs " + outputs
		case w.GetOutputs() > 0:
			why += ", " + outputs
		}
		jobs = append(jobs, fmt.Sprintf("job %s (%s)", cell(w.GetJob()), why))
	}
	return jobs
}

package cli

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/internal/testcluster"
)

// failOnB is a task whose error has a line that looks like an event, and a terminal's escape sequence.
var failOnB = []string{"a", "b", "--", "sh", "-c", `[ "$1" = a ] || [ -e fixed ] || { printf 'bad row\n2026-01-01 00:00:00  \033[2J' >&2; exit 3; }`, "sh", "{}"}

func withoutTimes(text string) string {
	return regexp.MustCompile(`(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d  `).ReplaceAllString(text, "")
}

func TestHistoryTellsWhyARunFailedAndAHostDrainedAfterAFailover(t *testing.T) {
	t.Parallel()
	dir, s := workspace(t), startServers(t)
	host, err := os.Hostname()
	require.NoError(t, err)
	at := func(status int, args ...string) string {
		return gavel(t, dir, status, append([]string{args[0], "--servers", s.String()}, args[1:]...)...)
	}
	run := append([]string{"run", "--job", "j", "--out", "out", "--attempts", "1", "--parallel", "1"}, failOnB...)
	at(exitFailure, run...)
	at(0, "host", "decommission", "w1", "--reason", "rack 4", "--timeout", "10m")
	s.killLeader()

	require.Regexp(t, `(?s)Output +/.*/out\nWaiting for +a new driver, since 2.*Its last run failed: the task for b failed: exit status 3\n    \| bad row\n`, at(0, "job", "show", "j"))
	require.NoError(t, os.WriteFile(dir+"/fixed", nil, 0o666))
	at(0, run...)
	require.NotContains(t, at(0, "job", "show", "j"), "failed")

	const stderr = "exit status 3\n    | bad row\n    | 2026-01-01 00:00:00  \\x1b[2J"
	require.Equal(t, strings.Join([]string{
		"Driver D acquired the job", `Stage "tasks" started, with 2 partitions`,
		`An attempt at partition 1 of stage "tasks" (b) failed on ` + host + ": " + stderr, "The run failed: the task for b failed: " + stderr,
		"Driver D released the job", "Driver D acquired the job", `Stage "tasks" resumed, and kept 1 of 2 partitions`,
		`Stage "tasks" was sealed, and is being published`, `Stage "tasks" was published`, "The job succeeded", "",
	}, "\n"), regexp.MustCompile(`Driver \S+`).ReplaceAllString(withoutTimes(at(0, "job", "history", "j")), "Driver D"))
	require.Equal(t, "Notice from operator, with 10m to go: rack 4\nDecommissioned, since no job needed it\n", withoutTimes(at(0, "host", "history", "W1")))
	require.Contains(t, at(0, "host", "history", "--json", "w1"), `"kind": "EVENT_KIND_HOST_DRAINED"`)
	require.Contains(t, at(exitFailure, "host", "history", "w2"), `there is no host "w2"`)
}

func TestHistoryOfARunWithNoServers(t *testing.T) {
	t.Parallel()
	dir := workspace(t)
	gavel(t, dir, exitFailure, append([]string{"run", "--out", "out", "--attempts", "1"}, failOnB...)...)
	before := testcluster.Inventory(t, dir+"/out")
	require.Contains(t, gavel(t, dir, 0, "job", "history", "--of-run", "out"), "The run failed: the task for b failed")
	require.Contains(t, gavel(t, dir, 0, "job", "show", "--of-run", "out"), "| bad row")
	require.Equal(t, before, testcluster.Inventory(t, dir+"/out"))
	require.Contains(t, gavel(t, dir, exitFailure, "job", "history", "--of-run", "other"), "has no record")
	require.NoDirExists(t, dir+"/other")
	gavel(t, dir, exitUsage, "job", "history")
}

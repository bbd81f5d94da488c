package report

import (
	"encoding/json"
	"html"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/jepsen/internal/history"
)

var holds = history.Finding{Check: "one winner", Summary: "12 partitions"}

func render(t *testing.T, dir string, h *history.History, findings ...history.Finding) string {
	t.Helper()
	require.NoError(t, Write(dir, h, findings))
	text, err := os.ReadFile(filepath.Join(dir, "report.html"))
	require.NoError(t, err)
	// html/template writes this in place of a value that it distrusts.
	require.NotContains(t, string(text), "ZgotmplZ")
	return string(text)
}

func captures(text, pattern string) []string {
	var found []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, html.UnescapeString(match[1]))
	}
	return found
}

func TestOnlyChecksThatAllHoldPass(t *testing.T) {
	verdict := func(findings ...history.Finding) []string {
		return captures(render(t, t.TempDir(), &history.History{}, findings...), `<(?:h1|b)>(.*?)</`)
	}
	fails := history.Finding{Check: "progress", Violations: []string{"none"}}
	require.Equal(t, []string{"PASSED", "one winner"}, verdict(holds))
	require.Equal(t, []string{"FAILED", "progress", "one winner"}, verdict(holds, fails))
	require.Equal(t, []string{"FAILED"}, verdict())
}

func TestTheTopDescribesTheRun(t *testing.T) {
	h := &history.History{
		Run:    history.Run{Seed: 7, Workloads: []string{"a", "b"}, Healed: 900 * ms},
		Ops:    []history.Op{{End: 1500 * ms, Result: answer}, {}, {}, {NeverSent: true}, {NeverSent: true}, {NeverSent: true}},
		Faults: make([]history.Fault, 4),
	}
	text := render(t, t.TempDir(), h, holds)
	require.Equal(t, []string{"7", "1.50 s", "a, b", "1", "2", "3", "4"}, captures(text, `<dd>(.*?)</dd>`))
	require.Contains(t, text, ">healed</text>")
	require.NotContains(t, text, "cut short")
	require.NotContains(t, text, "<iframe")
}

func TestRunsThatWereCutShort(t *testing.T) {
	for name, test := range map[string]struct {
		history.History
		want string
	}{
		"empty":       {want: "No ops were recorded"},
		"only an op":  {history.History{Ops: []history.Op{{Result: answer}}}, "No faults were injected"},
		"only faults": {history.History{Faults: []history.Fault{{Kind: "clock", End: time.Hour}}}, ">clock</text>"},
		"no answer":   {history.History{Ops: []history.Op{{End: 2 * time.Minute}}}, "Outage of 2 min 0 s"},
	} {
		t.Run(name, func(t *testing.T) {
			text := render(t, t.TempDir(), &test.History, holds)
			require.Contains(t, text, test.want)
			require.Contains(t, text, "cut short")
			require.NotContains(t, text, ">healed</text>")
		})
	}
}

func TestHostileTextStaysText(t *testing.T) {
	const hostile = `"'><xss a=&amp;></title></svg></iframe><script>alert(1)</script>`
	h := &history.History{
		Run:    history.Run{Workloads: []string{hostile}},
		Ops:    []history.Op{{End: time.Second}},
		Faults: []history.Fault{{Kind: hostile, Detail: hostile, End: time.Second}},
	}
	text := render(t, t.TempDir(), h, history.Finding{Check: hostile, Summary: hostile, Violations: []string{hostile}, Picture: []byte(hostile)})
	require.NotContains(t, text, "<xss")
	require.NotContains(t, text, "<script")
	require.Equal(t, []string{hostile}, captures(text, `<li>(.*?)</li>`))

	frames := captures(text, `<iframe title="[^"]*" sandbox="allow-scripts" srcdoc="([^"]*)">`)
	require.Len(t, frames, 1)
	require.Equal(t, 1, strings.Count(frames[0], "</script>"))
	var picture string
	require.NoError(t, json.Unmarshal(regexp.MustCompile(`const picture = (.*)`).FindSubmatch([]byte(frames[0]))[1], &picture))
	require.Equal(t, hostile, picture)
}

func TestLinksAndCommandSurviveOddNames(t *testing.T) {
	parent := t.TempDir()
	dir := filepath.Join(parent, "it's [1]")
	for _, name := range []string{"cluster/s1.log", "cluster/s1/raft.db", "run/job #1?.log"} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o644))
	}
	text := render(t, dir, &history.History{})
	require.Equal(t, []string{"cluster/s1.log", "run/job%20%231%3F.log"}, captures(text, `href="(.*?)"`))
	require.Equal(t, []string{"gavel-jepsen check '" + parent + `/it'\''s [1]'`}, captures(text, `<code>(.*?)</code>`))

	require.NoError(t, os.WriteFile(filepath.Join(dir, "history.jsonl"), nil, 0o644))
	require.Contains(t, render(t, dir, &history.History{}), `href="history.jsonl"`)
}

func TestWriteReportsAMissingDirectory(t *testing.T) {
	require.ErrorIs(t, Write(filepath.Join(t.TempDir(), "missing"), &history.History{}, nil), fs.ErrNotExist)
}

func TestASoakStaysSmall(t *testing.T) {
	flood := history.Finding{Violations: slices.Repeat([]string{strings.Repeat("x", 100_000)}, 10_000)}
	text := render(t, t.TempDir(), synthetic(30*time.Minute, 600_000, 1200), flood)
	require.Less(t, len(text), 3_000_000)
	require.GreaterOrEqual(t, strings.Count(text, `<g class="fault">`), 1200)
	require.Contains(t, text, "And 9,950 more.")
	require.Subset(t, captures(text, `id="(.*?)"`), captures(text, `href="#(.*?)"`))
}

func TestOutagesByKind(t *testing.T) {
	kill, clock, bridge := history.Fault{Kind: "kill"}, history.Fault{Kind: "clock"}, history.Fault{Kind: "bridge"}
	tables := newOutageTables([]history.Outage{
		{End: 900 * ms, Faults: []history.Fault{kill, kill}},
		{End: 300 * ms, Faults: []history.Fault{kill}},
		{End: 400 * ms, Faults: []history.Fault{kill, clock}},
		{End: 500 * ms},
	}, []history.Fault{kill, kill, kill, kill, clock, bridge})
	require.Equal(t, []kindRow{
		{Kind: "kill", Faults: 4, Outages: 3, Median: 400 * ms, Longest: 900 * ms},
		{Kind: "no fault", Outages: 1, Median: 500 * ms, Longest: 500 * ms},
		{Kind: "clock", Faults: 1, Outages: 1, Median: 400 * ms, Longest: 400 * ms},
		{Kind: "bridge", Faults: 1},
	}, tables.ByKind)
	require.Equal(t, 2100*ms, tables.Total)
}

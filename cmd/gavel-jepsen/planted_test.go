//go:build planted

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// edit replaces text in a copy of a source file. In the new text, PLANTED is true in a process that was asked for this bug.
type edit struct{ file, old, new string }

var bugs = []struct {
	name string
	// caughtBy are checks that must each fail.
	caughtBy          []string
	workloads, faults string
	edits             []edit
}{
	{"second-grant", []string{"linearizab", "one winner"}, "commits", "kill-leader", []edit{
		{"fsm/commit.go", "case current.state == committed:", "case current.state == committed && !PLANTED:"},
	}},
	{"stale-read", []string{"linearizab"}, "commits", "isolate-leader,bad-network", []edit{
		{"transport/router.go", "case leader.Self:", "case leader.Self || PLANTED && e.repeatable:"},
		{"cluster/propose.go", "answers, err := n.propose(ctx, &fsm.Entry{Calls: writes})", `answers, err := []fsm.Answer(nil), error(nil)
			if !PLANTED || len(writes) > 0 { answers, err = n.propose(ctx, &fsm.Entry{Calls: writes}) }`},
	}},
	// The leader works out the answers on a copy of its state, and sends them at once.
	{"reply-before-commit", []string{"linearizab"}, "commits", "isolate-leader", []edit{
		{"cluster/propose.go", "answers, err := n.apply(r, entry)", `var answers []fsm.Answer
			var err error
			if PLANTED && r.State() == raft.Leader {
				var saved plantedbytes.Buffer
				n.machine.mu.Lock()
				_ = n.machine.state.Snapshot().Save(&saved)
				n.machine.mu.Unlock()
				copied, _ := fsm.Restore(&saved)
				data, _ := fsm.EncodeEntry(entry)
				answers, err = copied.Apply(data)
				defer n.apply(r, entry)
			} else {
				answers, err = n.apply(r, entry)
			}`},
	}},
	{"ignored-epoch", []string{"linearizab"}, "commits", "kill-leader", []edit{
		{"fsm/commit.go", "case claim.attempt.epoch != j.epoch ||", "case claim.attempt.epoch != j.epoch && !PLANTED ||"},
	}},
	{"snapshot-drops-held-slots", []string{"linearizab"}, "commits", "kill-all", []edit{
		{"fsm/snapshot.go", "for sl := range st.slots.all() {", "for sl := range st.slots.all() {\nif PLANTED && sl.state == held { continue }"},
	}},
	{"publish-by-listing", []string{"published files"}, "run", "kill-driver", []edit{
		{"driver/publish.go", `p.step("moved all")`, `if PLANTED {
				staged, _ := filepath.Glob(p.staging.path("p*-e*/*"))
				for _, source := range staged { _ = os.Rename(source, p.inOutput(filepath.Base(source))) }
			}`},
	}},
	{"log-not-synced", []string{"(linearizab|crashes)"}, "commits", "power-cut", []edit{
		{"cluster/database.go", "NoFreelistSync: true,", "NoFreelistSync: true, NoGrowSync: PLANTED,"},
		{"cluster/database.go", "MsgpackUseNewTimeFormat: true,", "MsgpackUseNewTimeFormat: true, NoSync: PLANTED,"},
		{"cluster/datadir.go", "return d.store.Set([]byte(identityKey), data)", "return errors.Join(d.store.Set([]byte(identityKey), data), d.store.Sync())"},
	}},
	{"replicas-read-their-own-clocks", []string{"hashes"}, "commits", "kill-one", []edit{
		{"fsm/jobs.go", "createdUnixNanos: entry.GetUnixNanos()", "createdUnixNanos: map[bool]int64{false: entry.GetUnixNanos(), true: plantedtime.Now().UnixNano()}[PLANTED]"},
	}},
}

// TestEveryPlantedBugIsCaught builds one binary with all the bugs, each behind a switch. With none on, it must pass.
func TestEveryPlantedBugIsCaught(t *testing.T) {
	binary := buildWithBugs(t)
	run := func(t *testing.T, bug, workloads, faults string) (output string, status int) {
		t.Parallel()
		out := t.TempDir()
		command := exec.Command(binary, "--out", out, "--time", "10s", "--seed", "1", "--workloads", workloads, "--faults", faults)
		command.Env = append(os.Environ(), "PLANTED_BUG="+bug)
		printed, _ := command.CombinedOutput()
		t.Logf("%.3000s", printed)
		require.FileExists(t, filepath.Join(out, "report.html"))
		return string(printed), command.ProcessState.ExitCode()
	}
	t.Run("none", func(t *testing.T) {
		_, status := run(t, "", "commits,run", "isolate-leader,kill-all,kill-driver,power-cut")
		require.Zero(t, status)
	})
	for _, bug := range bugs {
		t.Run(bug.name, func(t *testing.T) {
			output, status := run(t, bug.name, bug.workloads, bug.faults)
			require.Equal(t, 1, status)
			for _, check := range bug.caughtBy {
				require.Regexp(t, `(?m)^FAIL [^:]*`+check, output)
			}
		})
	}
}

func buildWithBugs(t *testing.T) (binary string) {
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	dir, sources := t.TempDir(), map[string]string{}
	for _, bug := range bugs {
		for _, e := range bug.edits {
			path := filepath.Join(root, e.file)
			if sources[path] == "" {
				original, err := os.ReadFile(path)
				require.NoError(t, err)
				sources[path] = strings.Replace(string(original), "import (", `import (plantedos "os"; plantedbytes "bytes"; plantedtime "time"`, 1) +
					"\nvar _, _, _ = plantedos.Args, plantedbytes.MinRead, plantedtime.Second\n"
			}
			require.Equal(t, 1, strings.Count(sources[path], e.old), "%s no longer has the place for %s", e.file, bug.name)
			planted := strings.ReplaceAll(e.new, "PLANTED", fmt.Sprintf(`(plantedos.Getenv("PLANTED_BUG") == %q)`, bug.name))
			sources[path] = strings.Replace(sources[path], e.old, planted, 1)
		}
	}
	replaced := map[string]string{}
	for path, source := range sources {
		replaced[path] = filepath.Join(dir, fmt.Sprint(len(replaced), ".go"))
		require.NoError(t, os.WriteFile(replaced[path], []byte(source), 0o666))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replaced})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o666))
	binary = filepath.Join(dir, "gavel-jepsen")
	printed, err := exec.Command("go", "build", "-overlay", filepath.Join(dir, "overlay.json"), "-o", binary, ".").CombinedOutput()
	require.NoError(t, err, "%s", printed)
	return binary
}

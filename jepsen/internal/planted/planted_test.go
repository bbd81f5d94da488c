//go:build planted

// Package planted shows that the checks can fail, by building bugs into a copy of Gavel.
package planted

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	root = "../../.."
	// faultsToCatch is far more than the rarest bug has needed, since runs are random.
	faultsToCatch = 60_000
	tries         = 4
)

// sample has bugs of each kind that are quick to catch.
var sample = []string{
	"none", "leader-counts-unsynced-write", "follower-answers-before-its-write", "vote-not-stored", "term-not-stored", "reply-before-commit", "second-grant",
	"snapshot-drops-blacklist", "snapshot-drops-releases", "deadlines-fire-early", "attend-accepts-deposed-epoch", "success-written-directly",
	"no-grace", "moved-output-goes-with-old-host",
}

// TestEveryPlantedBugIsCaught builds the simulation and gavel-jepsen with all the bugs, each behind a switch.
func TestEveryPlantedBugIsCaught(t *testing.T) {
	simulated := slices.Concat(consensusBugs, stateBugs, driverBugs)
	// The bugs on S3 are built in too, so that a run without the tag s3 still finds one that has lost its place.
	overlay := writeOverlay(t, slices.Concat(simulated, s3Bugs, []bug{unsyncedLog}))
	simulation, jepsen := build(t, overlay, "./cluster", "test", "-vet=off", "-c"), build(t, overlay, "./cmd/gavel-jepsen", "build")

	// With no bug on, both must pass. The simulation is given nothing that depends on the bug, and stops at a violation.
	for _, b := range append(simulated, bug{name: "none"}) {
		t.Run("simulation/"+b.name, func(t *testing.T) {
			if testing.Short() && !slices.Contains(sample, b.name) {
				t.Skip("it is not in the sample")
			}
			faults := faultsToCatch
			if b.edits == nil {
				faults = 200
			}
			b.requireCaught(t, func(try int) *exec.Cmd {
				run := exec.Command(simulation, "-test.run=TestSimulation", "-test.v", fmt.Sprint("-faults=", faults), fmt.Sprint("-seed=", 1+1000*try))
				run.Env = append(os.Environ(), "GOMAXPROCS=1") // One run at a time, since one is mostly enough.
				return run
			})
		})
	}
	for _, b := range []bug{unsyncedLog, {name: "none"}} {
		t.Run("processes/"+b.name, func(t *testing.T) {
			b.requireCaught(t, func(int) *exec.Cmd {
				return exec.Command(jepsen, "--out", t.TempDir(), "--time=10s", "--seed=1", "--workloads=commits", "--faults=power-cut")
			})
		})
	}
}

func build(t *testing.T, overlay, pkg string, command ...string) (program string) {
	program = filepath.Join(t.TempDir(), filepath.Base(pkg))
	printed, err := exec.Command("go", slices.Concat([]string{"-C", root}, command, []string{"-overlay", overlay, "-o", program, pkg})...).CombinedOutput()
	require.NoError(t, err, "%s", printed)
	return program
}

// requireCaught runs a program, which must fail every time. Another check may notice first, so it has a few tries to
// fail the one that the bug names.
func (b bug) requireCaught(t *testing.T, command func(try int) *exec.Cmd) {
	t.Parallel()
	named := regexp.MustCompile(`FAIL  [^:]*` + b.caughtBy + `|(: |\\n)` + b.caughtBy + `:`)
	var printed []byte
	for try := range tries {
		run := command(try)
		run.Env = append(run.Environ(), "PLANTED_BUG="+b.name, "TMPDIR="+t.TempDir())
		var err error
		if printed, err = run.CombinedOutput(); b.edits == nil {
			require.NoError(t, err, "%.5000s", printed)
			return
		}
		require.Error(t, err, "it was not caught")
		if named.Match(printed) {
			t.Logf("caught at try %d, after %s", try+1, regexp.MustCompile(`\d+ faults`).Find(printed))
			return
		}
	}
	t.Errorf("only other checks have failed: %.5000s", printed)
}

func writeOverlay(t *testing.T, bugs []bug) (path string) {
	root, err := filepath.Abs(root)
	require.NoError(t, err)
	dir, sources := t.TempDir(), map[string]string{}
	for _, bug := range bugs {
		for _, e := range bug.edits {
			path := filepath.Join(root, e.file)
			if sources[path] == "" {
				original, err := os.ReadFile(path)
				require.NoError(t, err)
				sources[path] = strings.Replace(string(original), "\nimport ", `
import (plantedos "os"; plantedbytes "bytes"; plantedtime "time"); import `, 1) +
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
	return filepath.Join(dir, "overlay.json")
}

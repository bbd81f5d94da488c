package cluster_test

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/cluster/internal/simulation"
	"github.com/gavel/gavel/jepsen/suite"
)

var (
	simulatedFaults = flag.Int("faults", 2000, "how many faults the simulation injects, or a tenth as many with -short")
	firstSeed       = flag.Uint64("seed", 1, "the seed of the simulation's first run")
)

// comparedStates is counted from the verdicts. One run may by chance compare states only at its end, but all runs may not.
const comparedStates = "indexes at which states were compared before a run's end"

var comparedIndexes = regexp.MustCompile(`servers compared at (\d+) indexes`)

var simulationHooks = simulation.Hooks{
	Open: cluster.OpenSimulated, OpenAgent: cluster.OpenSimulatedAgent, Compact: (*cluster.Node).Compact, CrashAgent: (*cluster.Agent).Crash,
}

// TestSimulation makes runs of one simulated minute, with one seed after another, until it has enough faults or one fails.
func TestSimulation(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // Raft's buffers make much garbage.
	wanted := *simulatedFaults
	if testing.Short() {
		wanted /= 10
	}
	var mu sync.Mutex
	total, seed := simulation.Counts{}, *firstSeed
	next := func(done simulation.Counts) (_ uint64, more bool) {
		mu.Lock()
		defer mu.Unlock()
		for name, count := range done {
			total[name] += count
		}
		seed++
		return seed - 1, total[simulation.Faults] < wanted && !t.Failed()
	}
	var runners sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		runners.Go(func() {
			for seed, more := next(nil); more; {
				var counts simulation.Counts
				t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { simulate(t, seed, &counts) })
				if counts == nil { // It was filtered out, or could not run.
					return
				}
				seed, more = next(counts)
			}
		})
	}
	runners.Wait()
	for _, name := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%9d %s", total[name], name)
	}
	if t.Failed() || wanted < 1000 {
		return
	}
	// A cluster that is always down shows nothing. These are about a quarter of the usual counts.
	for name, per1000Faults := range map[string]int{
		simulation.Elections: 20, simulation.Commits: 1500, simulation.Installs: 10, simulation.Changes: 20, simulation.Comparisons: 10_000,
		simulation.Moves: 10, simulation.Graces: 3, comparedStates: 20,
	} {
		require.GreaterOrEqual(t, 1000*total[name], per1000Faults*total[simulation.Faults], name)
	}
}

func simulate(t *testing.T, seed uint64, counts *simulation.Counts) {
	dir, err := os.MkdirTemp("", fmt.Sprintf("gavel-simulation-%d-", seed))
	require.NoError(t, err)
	defer func() {
		if t.Failed() {
			t.Logf("the history and the logs are in %s", dir)
		} else {
			require.NoError(t, os.RemoveAll(dir))
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		*counts, err = simulation.Run(simulationHooks, seed, dir)
		require.NoError(t, err)
	})
	var verdicts bytes.Buffer
	passed, err := suite.CheckSimulated(t.Context(), dir, 10*time.Minute, &verdicts)
	require.NoError(t, err)
	require.True(t, passed, "%s", &verdicts)
	compared, err := strconv.Atoi(comparedIndexes.FindStringSubmatch(verdicts.String())[1])
	require.NoError(t, err)
	(*counts)[comparedStates] = compared - 1
}

package driver_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	everyStep = flag.Bool("every-step", false, "play every schedule of the publishing scripts, where the default is a sample")
	onlySteps = flag.String("steps", "", "play only the schedule with these steps, such as 12,5")
)

func TestScriptsOnADirectory(t *testing.T) {
	t.Parallel()
	playScripts(t, newDirectory, strides{1, 5})
}

// strides are the distances between the steps that are tried: first for scripts that hold one driver, then for those that
// hold two.
type strides [2]int

// playScripts plays the scripts of testdata/publishing, whose README defines their language.
func playScripts(t *testing.T, newSite func(*testing.T) site, sample strides) {
	paths, _ := filepath.Glob("testdata/publishing/*.txt")
	require.NotEmpty(t, paths)
	c := newMemoryCluster(t)
	var scripts sync.WaitGroup
	for _, path := range paths {
		// The scripts mostly wait, so more of them run at once than t.Parallel would allow.
		scripts.Go(func() {
			t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
				commands, holds := readScript(t, path)
				stride := sample[holds-1]
				if *everyStep {
					stride = 1
				}
				count := eachSchedule(t, holds, stride, func(t *testing.T, steps []int) []bool {
					return newSchedule(t, c, newSite(t), steps).play(commands)
				})
				t.Logf("%d schedules", count)
			})
		})
	}
	scripts.Wait()
}

func readScript(t *testing.T, path string) (commands [][]string, holds int) {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		switch words[0] {
		case "needs":
			t.Skip("this driver only overwrites a whole output")
		case "start":
			holds++
		}
		commands = append(commands, words)
	}
	return commands, holds
}

// eachSchedule counts through the steps like an odometer with one wheel for each held driver. A wheel turns over when its
// driver ends without reaching the step. A sample starts at a random step, so that runs differ. A failed subtest's name
// gives its steps, to pass to -steps.
func eachSchedule(t *testing.T, holds, stride int, play func(t *testing.T, steps []int) (held []bool)) (count int) {
	var steps []int
	if *onlySteps != "" {
		for word := range strings.SplitSeq(*onlySteps, ",") {
			step, err := strconv.Atoi(word)
			require.NoError(t, err)
			steps = append(steps, step)
		}
	}
	for {
		for len(steps) < holds {
			steps = append(steps, rand.N(stride))
		}
		var held []bool
		count++
		name := strings.ReplaceAll(strings.Trim(fmt.Sprint(steps), "[]"), " ", ",")
		if !t.Run(name, func(t *testing.T) { held = play(t, steps) }) || *onlySteps != "" {
			return count
		}
		if !slices.Contains(held, true) {
			require.Greater(t, count, 1, "no driver was ever held")
			return count
		}
		for !held[len(steps)-1] {
			steps = steps[:len(steps)-1]
		}
		steps[len(steps)-1] += stride
	}
}

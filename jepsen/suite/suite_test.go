package suite_test

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/jepsen/suite"
)

func options(t *testing.T, faults ...string) suite.Options {
	if t.Parallel(); runtime.GOOS != "linux" {
		t.Skip("the suite needs Linux")
	}
	return suite.Options{Dir: t.TempDir(), Time: 5 * time.Second, Seed: 1, Workloads: suite.Workloads(), Faults: faults, Progress: io.Discard}
}

func check(t *testing.T, dir string, timeout time.Duration) (passed bool, printed string) {
	var out strings.Builder
	passed, err := suite.Check(t.Context(), dir, timeout, &out)
	require.NoError(t, err)
	return passed, out.String()
}

func TestShortRunPassesButNotWithoutTimeToCheckOrWithoutItsFaults(t *testing.T) {
	o := options(t, "kill-driver", "left-behind", "clock")
	require.NoError(t, suite.Run(t.Context(), o))
	passed, printed := check(t, o.Dir, time.Minute)
	require.True(t, passed, printed)
	require.FileExists(t, filepath.Join(o.Dir, "report.html"))
	require.ErrorContains(t, suite.Run(t.Context(), o), "is not empty")

	passed, printed = check(t, o.Dir, time.Nanosecond)
	require.False(t, passed)
	require.Contains(t, printed, "FAIL  linearizability")

	path := filepath.Join(o.Dir, "history.jsonl")
	recorded, err := os.ReadFile(path)
	require.NoError(t, err)
	var calm strings.Builder
	for line := range strings.Lines(string(recorded)) {
		if !strings.HasPrefix(line, `{"Fault"`) {
			calm.WriteString(line)
		}
	}
	require.NoError(t, os.WriteFile(path, []byte(calm.String()), 0o666))
	passed, printed = check(t, o.Dir, time.Minute)
	require.False(t, passed)
	require.Contains(t, printed, "FAIL  enough")

	require.NoError(t, os.WriteFile(path, recorded[:bytes.LastIndexByte(bytes.TrimSpace(recorded), '\n')], 0o666))
	_, err = suite.Check(t.Context(), o.Dir, time.Minute, io.Discard)
	require.ErrorContains(t, err, "cut short")
}

type writerFunc func()

func (f writerFunc) Write(text []byte) (int, error) {
	f()
	return len(text), nil
}

func TestInterruptedRunKeepsItsHistoryAndFails(t *testing.T) {
	o := options(t, "pause-driver")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	o.Time, o.Progress = time.Hour, writerFunc(interrupt)
	require.NoError(t, suite.Run(ctx, o))
	passed, printed := check(t, o.Dir, time.Minute)
	require.False(t, passed)
	require.Contains(t, printed, "FAIL  progress after healing")
}

func TestWorkloadOnS3SaysThatItNeedsSeaweedFS(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	o := suite.Options{Dir: t.TempDir(), Time: time.Second, Workloads: []string{suite.S3Workload}}
	require.ErrorContains(t, suite.Run(t.Context(), o), "need SeaweedFS")
	require.NotContains(t, suite.Workloads(), suite.S3Workload)
}

func TestMistakesAreNamed(t *testing.T) {
	o := options(t, "meteor")
	require.ErrorContains(t, suite.Run(t.Context(), o), `no fault "meteor": choose from kill-one`)
	o.Faults, o.Workloads = []string{"kill-driver"}, []string{"commits"}
	require.ErrorContains(t, suite.Run(t.Context(), o), "needs the workload run")
	_, err := suite.Check(t.Context(), o.Dir, time.Minute, io.Discard)
	require.ErrorIs(t, err, os.ErrNotExist)
}

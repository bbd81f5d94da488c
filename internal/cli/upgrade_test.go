//go:build upgrade

package cli

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/testcluster"
)

// firstReleaseSteps are those of the only release that published without a log.
var firstReleaseSteps = []string{
	"1 committed: partition", "1 publishing: planned", "1 publishing: sealed", "1 publishing: drafted", "1 publishing: removed",
	"1 publishing: cleared", "1 publishing: moved:", "1 publishing: moved all", "2 publishing: drafted", "1 publishing: marked",
	"1 publishing: ended",
}

// buildRelease gives a release's test binary, which is its gavel command with a way to hold it at a step.
func buildRelease(t *testing.T, commit string) (binary string) {
	dir := testcluster.ReleaseSource(t, commit)
	testcluster.RunIn(t, dir, "go", "test", "-c", "-vet=off", "-o", "gavel", "./internal/cli")
	return filepath.Join(dir, "gavel")
}

// upgraded is a directory in which both a release and this version run jobs that copy their inputs.
type upgraded struct {
	t            *testing.T
	release, dir string
	flags        []string
}

func (u upgraded) args(line string) []string {
	return slices.Concat([]string{"run", "--out", "out", "--name", "{name}", "--log-level", "debug"}, u.flags, strings.Fields(line), []string{"--", "cat"})
}

func (u upgraded) startRelease(holdAt, line string) *testcluster.Process {
	p := testcluster.StartProgram(u.t, u.release, u.dir, []string{holdVariable + "=" + holdAt}, u.args(line)...)
	if holdAt == "" {
		require.Zero(u.t, p.Wait(), p.Stderr())
	} else {
		p.WaitForText(heldMark)
	}
	return p
}

func (u upgraded) run(line string) string { return gavel(u.t, u.dir, 0, u.args(line)...) }

func (u upgraded) requireOutput(names ...string) {
	u.t.Helper()
	files := output(u.t, u.dir)
	require.Equal(u.t, names, slices.Sorted(maps.Keys(files)))
	for name, content := range files {
		require.Equal(u.t, "input "+name, content)
	}
}

func (u upgraded) requireNoLeftovers() {
	u.t.Helper()
	for _, pattern := range []string{"staging/*/*/*", "owners", "listings"} {
		left, _ := filepath.Glob(filepath.Join(u.dir, "out/_gavel", pattern))
		require.Empty(u.t, left)
	}
}

func TestUpgradeFromEachStepOfLaterReleasesPublishing(t *testing.T) {
	later := testcluster.Releases(t)[1:]
	require.NotEmpty(t, later)
	for _, commit := range later {
		release := buildRelease(t, commit)
		for _, holdAt := range holdPoints[1:] { // At the first, there is no work to keep.
			holdAt = strings.Replace(holdAt, "100 ", "1 ", 1) // These jobs have two tasks.
			for _, flag := range []string{"--overwrite", "--incremental"} {
				t.Run(commit+"/"+flag+"/"+holdAt, func(t *testing.T) {
					t.Parallel()
					u := upgraded{t: t, release: release, dir: testcluster.MemoryDir(t)}
					testcluster.WriteFiles(t, u.dir, map[string]string{"a": "input a", "b": "input b", "c": "input c"})
					u.startRelease("", "a c")
					u.startRelease(holdAt, flag+" a b").Kill()
					require.NotContains(t, u.run(flag+" a b"), " 0 earlier")
					u.requireOutput("a", "b")
					require.Contains(t, u.run("--incremental a b c"), " 1 task ran now")
					u.requireOutput("a", "b", "c")
				})
			}
		}
	}
}

func TestUpgradeFromEachStepOfTheFirstReleasesPublishing(t *testing.T) {
	release, address := buildRelease(t, testcluster.Releases(t)[0]), testcluster.Addresses(t, 1)[0]
	testcluster.Open(t, cluster.Config{DataDir: testcluster.MemoryDir(t), Bind: address})
	t.Run("clean", func(t *testing.T) { testCleanAfterTheFirstRelease(t, release, address) })
	atEachStep := func(name string, servers bool, test func(u upgraded, holdAt string)) {
		for _, holdAt := range firstReleaseSteps {
			t.Run(name+"/"+holdAt, func(t *testing.T) {
				t.Parallel()
				u := upgraded{t: t, release: release, dir: testcluster.MemoryDir(t)}
				if servers {
					u.flags = []string{"--servers", address, "--takeover"}
				}
				testcluster.WriteFiles(t, u.dir, map[string]string{"a": "input a", "b": "input b", "c": "input c", "d": "input d"})
				test(u, holdAt)
			})
		}
	}

	// This has its own directory, since the first release cannot open a node whose feature level has been raised.
	t.Run("finished", func(t *testing.T) {
		u := upgraded{t: t, release: release, dir: workspace(t)}
		u.startRelease("", "a c")
		require.Contains(t, u.run("a c"), "nothing to do")
		require.Contains(t, u.run("--incremental a b"), "2 tasks ran now")
		require.Equal(t, map[string]string{"a": "apple\n", "b": "banana\n"}, output(t, u.dir))
		require.NoFileExists(t, filepath.Join(u.dir, "out/_gavel/run.json"))
	})
	atEachStep("resumed in a new directory", false, func(u upgraded, holdAt string) {
		if strings.HasSuffix(holdAt, "removed") {
			u.t.Skip("there is nothing to remove")
		}
		u.startRelease(holdAt, "a b").Kill()
		require.NotContains(u.t, u.run("a b"), " 0 earlier")
		u.requireOutput("a", "b")
		require.Contains(u.t, u.run("a b"), "nothing to do")
	})
	atEachStep("resumed over an old output", false, func(u upgraded, holdAt string) {
		u.startRelease("", "a c")
		u.startRelease(holdAt, "--overwrite a b").Kill()
		require.NotContains(u.t, u.run("--overwrite a b"), " 0 earlier")
		u.requireOutput("a", "b")
		u.run("--overwrite d")
		u.requireOutput("d")
		u.requireNoLeftovers()
	})
	atEachStep("replaced by another job", true, func(u upgraded, holdAt string) {
		u.startRelease("", "a c")
		u.startRelease(holdAt, "--overwrite a b").Kill()
		other := "--job other:" + u.dir + " d"
		require.Contains(u.t, gavel(u.t, u.dir, exitFailure, u.args(other)...), "is in use")
		u.run("--overwrite " + other)
		u.requireOutput("d")
		u.requireNoLeftovers()
	})
	atEachStep("deposed and woken", true, func(u upgraded, holdAt string) {
		u.startRelease("", "a c")
		old := u.startRelease(holdAt, "--overwrite a b")
		old.Signal(syscall.SIGSTOP)
		u.run("--overwrite a b")
		u.requireOutput("a", "b")
		u.run("--overwrite --job other:" + u.dir + " a c")
		want := testcluster.ReadFiles(u.t, filepath.Join(u.dir, "out"))
		old.Signal(syscall.SIGUSR1)
		old.Signal(syscall.SIGCONT)
		require.Equal(u.t, exitFailure, old.Wait())
		require.Equal(u.t, want, testcluster.ReadFiles(u.t, filepath.Join(u.dir, "out")))
	})
	// With --overwrite it may take the directory back, in its own way, from a job that it knows nothing about.
	atEachStep("replaced and woken", true, func(u upgraded, holdAt string) {
		u.startRelease("", "a c")
		old := u.startRelease(holdAt, "--overwrite a b")
		u.run("--overwrite --job other:" + u.dir + " c d")
		u.requireOutput("c", "d")
		old.Signal(syscall.SIGUSR1)
		if old.Wait(); output(u.t, u.dir)["a"] == "" {
			u.requireOutput("c", "d")
		} else {
			u.requireOutput("a", "b")
		}
		u.run("--overwrite --job last:" + u.dir + " d")
		u.requireOutput("d")
	})
}

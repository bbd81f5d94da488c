package cli

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/internal/testcluster"
)

const sourceFiles = 200

// sources is the input of a job that sorts files of Go's own source, with the output that a plain loop gives.
type sources struct {
	inputs []string
	want   map[string]string
}

var loadSources = sync.OnceValues(func() (*sources, error) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return nil, err
	}
	paths, _ := filepath.Glob(filepath.Join(strings.TrimSpace(string(root)), "src", "*", "*.go"))
	s := &sources{inputs: paths[:sourceFiles], want: map[string]string{}}
	for i, path := range s.inputs {
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		command := exec.Command("sort")
		command.Stdin = bytes.NewReader(content)
		sorted, err := command.Output()
		if err != nil {
			return nil, err
		}
		s.want[fmt.Sprintf("part-%05d", i)] = string(sorted)
	}
	return s, nil
})

// The places at which a driver is stopped, as holdVariable takes them.
var holdPoints = []string{
	"1 acquired the job",
	"100 committed: partition",
	"1 publishing: planned",
	"1 publishing: sealed",
	"1 publishing: logged",
	"1 publishing: removed",
	"1 publishing: cleared",
	"100 publishing: moved:",
	"1 publishing: moved all",
	"1 publishing: drafted",
	"1 publishing: logged the mark",
	"1 publishing: marked",
	"1 publishing: ended",
	"1 publishing: swept",
}

// sortJob is one "gavel run". Its directory holds an earlier run's output, so that publishing has something to remove.
type sortJob struct {
	*sources
	t    *testing.T
	dir  string
	args []string
}

func newSortJob(t *testing.T, flags ...string) *sortJob {
	s, err := loadSources()
	require.NoError(t, err)
	j := &sortJob{sources: s, t: t, dir: t.TempDir()}
	testcluster.WriteFiles(t, j.dir, map[string]string{
		"list":           strings.Join(s.inputs, "\n"),
		"out/part-00000": "old",
		"out/part-99999": "old",
		"out/_SUCCESS":   fmt.Sprintf(`{"format":1,"files":[{"name":"part-99999","size":3,"sha256":"%x"}]}`, sha256.Sum256([]byte("old"))),
	})
	j.args = append([]string{"run", "--out", "out", "--overwrite", "--inputs", "list", "--parallel", "4", "--log-level", "debug"}, flags...)
	return j
}

// start runs a copy of the job, whose tasks note their index in a file named for the copy.
func (j *sortJob) start(name, holdAt string, flags ...string) *testcluster.Process {
	args := append(append(j.args[:len(j.args):len(j.args)], flags...), "--", "sh", "-c", `echo "$GAVEL_TASK_INDEX" >> "ran-$COPY"; exec sort`)
	p := testcluster.Start(j.t, j.dir, []string{"COPY=" + name, holdVariable + "=" + holdAt}, args...)
	if holdAt != "" {
		p.WaitForText(heldMark)
	}
	return p
}

func (j *sortJob) ran(name string) []string {
	data, _ := os.ReadFile(filepath.Join(j.dir, "ran-"+name))
	return strings.Fields(string(data))
}

// requireDone waits for the run, and checks that its output equals the plain loop's.
func (j *sortJob) requireDone(p *testcluster.Process) {
	require.Zero(j.t, p.Wait(), p.Stderr())
	got := testcluster.ReadFiles(j.t, filepath.Join(j.dir, "out"))
	require.Equal(j.t, sourceFiles, strings.Count(got["_SUCCESS"], `"sha256"`))
	require.Len(j.t, got, sourceFiles+1)
	for name, want := range j.want {
		require.True(j.t, want == got[name], "%s differs", name)
	}
}

// requireResumed checks that the second copy ran no task that the first saw committed.
func (j *sortJob) requireResumed(first *testcluster.Process, holdAt string) {
	committed := regexp.MustCompile(`committed: partition=(\d+)`).FindAllStringSubmatch(first.Stderr(), -1)
	require.True(j.t, len(committed) >= 100 || holdAt == holdPoints[0])
	second := j.ran("second")
	for _, match := range committed {
		require.NotContains(j.t, second, match[1])
	}
}

// atEachHoldPoint runs a test at every hold point. With -short, which is for the race detector, it uses only one point
// among the tasks and one in publishing.
func atEachHoldPoint(t *testing.T, test func(t *testing.T, holdAt string)) {
	for _, holdAt := range holdPoints {
		if testing.Short() && !strings.HasPrefix(holdAt, "100 ") {
			continue
		}
		t.Run(holdAt, func(t *testing.T) { test(t, holdAt) })
	}
}

func TestEmbeddedRunResumesAfterAKill(t *testing.T) {
	t.Parallel()
	atEachHoldPoint(t, func(t *testing.T, holdAt string) {
		j := newSortJob(t)
		first := j.start("first", holdAt)
		first.Kill()
		if marked, err := os.ReadFile(filepath.Join(j.dir, "out/_SUCCESS")); err == nil && bytes.Contains(marked, []byte("part-99999")) {
			require.Len(t, testcluster.ReadFiles(t, filepath.Join(j.dir, "out")), 3, "the old mark outlived the old output")
		}
		j.requireDone(j.start("second", ""))
		j.requireResumed(first, holdAt)
		require.NoDirExists(t, filepath.Join(j.dir, "out/_gavel/staging"))

		third := j.start("third", "")
		j.requireDone(third)
		require.Contains(t, third.Stdout(), "nothing to do")
		require.Empty(t, j.ran("third"))
	})
}

func TestStandbyFinishesAfterTheDriverIsKilled(t *testing.T) {
	t.Parallel()
	s := startServers(t)
	atEachHoldPoint(t, func(t *testing.T, holdAt string) {
		j := newSortJob(t, "--servers", s.String(), "--ttl", "500ms")
		first := j.start("first", holdAt)
		first.Kill()
		j.requireDone(j.start("second", ""))
		j.requireResumed(first, holdAt)
	})
}

func TestRunGoesOnAfterTheLeaderIsKilled(t *testing.T) {
	t.Parallel()
	s := startServers(t)
	atEachHoldPoint(t, func(t *testing.T, holdAt string) {
		j := newSortJob(t, "--servers", s.String())
		only := j.start("only", holdAt)
		defer s.killLeader()()
		only.Signal(syscall.SIGUSR1)
		j.requireDone(only)
		require.Len(t, j.ran("only"), sourceFiles)
	})
}

func TestRunResumesAfterTheDriverAndTheLeaderAreKilled(t *testing.T) {
	t.Parallel()
	s := startServers(t)
	atEachHoldPoint(t, func(t *testing.T, holdAt string) {
		j := newSortJob(t, "--servers", s.String())
		first := j.start("first", holdAt)
		defer s.killLeader()()
		first.Kill()
		j.requireDone(j.start("second", "", "--takeover"))
		j.requireResumed(first, holdAt)
	})
}

func TestPausedDriverIsReplacedAndWakesToChangeNothing(t *testing.T) {
	t.Parallel()
	s := startServers(t)
	atEachHoldPoint(t, func(t *testing.T, holdAt string) {
		j := newSortJob(t, "--servers", s.String())
		first := j.start("first", holdAt)
		first.Signal(syscall.SIGSTOP)
		second := j.start("second", "", "--takeover")
		j.requireDone(second)
		j.requireResumed(first, holdAt)

		first.Signal(syscall.SIGUSR1)
		first.Signal(syscall.SIGCONT)
		require.Equal(t, exitFailure, first.Wait())
		require.Contains(t, first.Stderr(), "another driver has taken over")
		j.requireDone(second)
	})
}

func TestStandbyWaitsForALiveDriverAndThenHasNothingToDo(t *testing.T) {
	t.Parallel()
	j := newSortJob(t, "--servers", startServers(t).String(), "--ttl", "1h")
	first := j.start("first", "100 publishing: moved:")
	second := j.start("second", "")
	second.WaitForText("Waiting as standby")
	first.Signal(syscall.SIGUSR1)
	j.requireDone(first)
	j.requireDone(second)
	require.Contains(t, second.Stdout(), "nothing to do")
	require.Empty(t, j.ran("second"))
}

package cli

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/testcluster"
)

// startInShell runs a script in which gavel is "$0".
func startInShell(t *testing.T, dir, script string) *testcluster.Process {
	self, err := os.Executable()
	require.NoError(t, err)
	return testcluster.StartProgram(t, "sh", dir, nil, "-c", script, self)
}

func waitForFile(t *testing.T, path string) (content string) {
	testcluster.WaitFor(t, path, func() bool {
		data, _ := os.ReadFile(path)
		content = string(data)
		return strings.HasSuffix(content, "\n")
	})
	return strings.TrimSpace(content)
}

func waitForEnd(t *testing.T, pidText string) {
	pid, err := strconv.Atoi(pidText)
	require.NoError(t, err)
	testcluster.WaitFor(t, "a task's child to end", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return syscall.Kill(pid, 0) != nil || strings.Contains(string(stat), ") Z ")
	})
}

func walk(t *testing.T, dir string, visit func(name string, info fs.FileInfo)) {
	require.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			visit(strings.TrimPrefix(path, dir), info)
		}
		return err
	}))
}

func startOneServer(t *testing.T) (address string) {
	address = testcluster.Addresses(t, 1)[0]
	testcluster.Open(t, cluster.Config{DataDir: testcluster.MemoryDir(t), Bind: address})
	return address
}

func TestOutputAndItsNewParentsFollowTheUmask(t *testing.T) {
	t.Parallel()
	for umask, want := range map[string]fs.FileMode{"022": 0o755, "007": 0o770} {
		dir := workspace(t)
		require.Zero(t, startInShell(t, dir, "umask "+umask+`; exec "$0" run --out new/out --name x/{name} a -- cat`).Wait())
		walk(t, dir+"/new", func(name string, info fs.FileInfo) {
			if info.Name() == "snapshots" { // Raft makes it, and lets only its owner write.
				require.Equal(t, want&0o755, info.Mode().Perm())
			} else if info.IsDir() {
				require.Equal(t, want, info.Mode().Perm(), name)
			} else if info.Name() != "gavel.db" {
				require.Equal(t, want&0o666, info.Mode().Perm(), name)
			}
		})
	}
}

func TestEveryListOfInputsCounts(t *testing.T) {
	t.Parallel()
	dir := workspace(t)
	testcluster.WriteFiles(t, dir, map[string]string{"first": "c\n", "second": "b\n"})
	gavel(t, dir, 0, "run", "--out", "out", "--inputs", "first", "--inputs", "second", "a", "--", "cat")
	require.Equal(t, map[string]string{"part-00000": "apple\n", "part-00001": "cherry\n", "part-00002": "banana\n"}, output(t, dir))
}

func TestKeepGoingListsEveryFailureAndATimeoutIsOne(t *testing.T) {
	t.Parallel()
	dir := workspace(t)
	args := strings.Fields("run --out out --keep-going --parallel 1 --attempts 1 a b c -- sh -c")
	args = append(args, `test -e fixed || case {} in a) exit 7;; b) trap 'exit 0' TERM; echo stuck >&2; sleep 1000 & wait;; esac; cat {}`)
	p := testcluster.Start(t, dir, []string{"GAVEL_ATTEMPT_TIMEOUT=2500ms", "GAVEL_TIMEOUT=never"}, args...)
	require.Equal(t, exitFailure, p.Wait())
	require.Contains(t, p.Stderr(), "2 of 3 inputs failed:\n  \"a\": exit status 7\n  \"b\": timed out after 2.5s\n")
	require.Contains(t, p.Stderr(), "  | stuck\n")
	require.Regexp(t, `0/3 tasks committed.*\n`, p.Stderr(), "a run that commits nothing must report too")
	require.Empty(t, testcluster.ReadFiles(t, dir+"/out"))

	testcluster.WriteFiles(t, dir, map[string]string{"fixed": ""})
	require.Contains(t, gavel(t, dir, 0, args...), "2 tasks ran now, 1 earlier")
}

func TestTimeoutEndsAChildThatHasLeftTheTasksGroup(t *testing.T) {
	if _, err := exec.LookPath("setsid"); err != nil || runtime.GOOS != "linux" {
		t.Skip("only on Linux is such a child found")
	}
	t.Parallel()
	dir := workspace(t)
	gavel(t, dir, exitFailure, "run", "--out", "out", "--attempts", "1", "--timeout", "3s", "a", "--", "sh", "-c", `setsid sleep 1000 >&- 2>&- & echo $! > pid; wait`)
	waitForEnd(t, strings.TrimSpace(waitForFile(t, dir+"/pid")))
}

func TestEstimateGoesByThisRunsPace(t *testing.T) {
	t.Parallel()
	now := time.Now()
	resumed := tally{started: now.Add(-time.Minute), total: 1000, committed: 900}
	require.Equal(t, "900/1000 tasks committed", resumed.line(now))
	resumed.committed, resumed.commits, resumed.failed = 918, 18, 2
	require.Equal(t, "918/1000 tasks committed, 2 failed, about 4m0s left", resumed.line(now))
}

func TestKillEndsTasksChildrenAndLeavesNothingForReadersToFind(t *testing.T) {
	t.Parallel()
	dir, children := workspace(t), `env -i sleep 1000 & echo $! >> pids;`
	if _, err := exec.LookPath("setsid"); err == nil && runtime.GOOS == "linux" {
		children += `setsid sleep 1000 & echo $! >> pids;`
	}
	p := testcluster.Start(t, dir, nil, "run", "--out", "out", "--log-level", "debug", "--name", "{name}.json", "a", "b", "--", "sh", "-c",
		`echo rows > "$GAVEL_TASK_DIR/{}.parquet"; test {} = a && exit; `+children+` echo "$GAVEL_TASK_DIR" > started; wait`)
	taskDir := waitForFile(t, dir+"/started")
	p.WaitForText("committed: partition=0")
	walk(t, dir+"/out", func(name string, _ fs.FileInfo) {
		require.True(t, filepath.Ext(name) == "" || name == "/_gavel/node/gavel.db", name)
	})
	p.Kill()
	for pid := range strings.FieldsSeq(waitForFile(t, dir+"/pids")) {
		waitForEnd(t, pid)
	}
	testcluster.WaitFor(t, "the task's files to go", func() bool { return os.Remove(filepath.Dir(taskDir)) == nil })
}

func TestSignalEndsARunWhoseStderrNobodyReads(t *testing.T) {
	t.Parallel()
	dir := workspace(t)
	require.NoError(t, syscall.Mkfifo(dir+"/pipe", 0o666))
	pipe, err := os.OpenFile(dir+"/pipe", os.O_RDWR, 0)
	require.NoError(t, err)
	defer pipe.Close()
	p := startInShell(t, dir, `exec "$0" run --out out a b c -- sh -c 'seq 100000 >&2' 2>pipe`)
	_, err = pipe.Read(make([]byte, 1)) // The rest of that write is more than a pipe holds.
	require.NoError(t, err)
	p.Signal(syscall.SIGTERM)
	require.Equal(t, exitInterrupted, p.Wait())
}

func TestSignalEndsARunWhoseListNobodyFinishes(t *testing.T) {
	t.Parallel()
	dir := workspace(t)
	require.NoError(t, syscall.Mkfifo(dir+"/pipe", 0o666))
	p := testcluster.Start(t, dir, nil, "run", "--out", "out", "--inputs", "pipe", "--", "cat")
	pipe, err := os.OpenFile(dir+"/pipe", os.O_WRONLY, 0) // This waits for the reader.
	require.NoError(t, err)
	defer pipe.Close()
	p.Signal(syscall.SIGTERM)
	require.Equal(t, exitInterrupted, p.Wait())
}

func TestFinishedJobIsDoneThoughItsCommitsAreOutOfReach(t *testing.T) {
	t.Parallel()
	server, dir := startOneServer(t), workspace(t)
	run := func(status int, args string) string {
		return gavel(t, dir, status, strings.Fields("run "+args+" -- cat")...)
	}
	run(0, "--out shared --job j --empty-success --servers "+server+" a b")
	forgetful := startOneServer(t)
	require.Contains(t, run(0, "--out shared --job j --empty-success --servers "+forgetful+" a b"), "nothing to do: shared has its 2 files")
	require.Contains(t, run(exitFailure, "--out shared --job j --empty-success --servers "+forgetful+" b a"), "the order or number of the inputs")
	require.NoError(t, os.Remove(dir+"/shared/part-00001"))
	require.Contains(t, run(exitFailure, "--out shared --job j --empty-success --servers "+forgetful+" a b"), "--overwrite")

	// Permissions do not stop root, so a directory in the database's place is what makes the node impossible to open.
	run(0, "--out out a b")
	require.NoError(t, os.Remove(dir+"/out/_gavel/node/gavel.db"))
	require.NoError(t, os.Mkdir(dir+"/out/_gavel/node/gavel.db", 0o777))
	require.Contains(t, run(0, "--out out a b"), "nothing to do")
	require.Contains(t, run(exitFailure, "--out out a c"), "gavel.db")
}

func TestAdviceFitsWhereTheCommitsAre(t *testing.T) {
	t.Parallel()
	server, dir := startOneServer(t), workspace(t)
	run := func(status int, flags string) string {
		return gavel(t, dir, status, strings.Fields("run --attempts 1 --parallel 1 "+flags+" a b -- grep apple")...)
	}
	run(exitFailure, "--out out")
	printed := run(exitFailure, "--out out --servers "+server)
	require.Contains(t, printed, "unset GAVEL_SERVERS")
	require.NotContains(t, printed, "--overwrite")
	run(exitFailure, "--out shared --servers "+server)
	require.Contains(t, run(exitFailure, "--out shared"), "give the same --servers")

	require.NoError(t, os.Truncate(dir+"/out/_gavel/node/gavel.db", 10_000))
	printed = run(exitFailure, "--out out")
	require.Regexp(t, `Remove ".*out/_gavel/node", and run again`, printed)
	require.NotContains(t, printed, "member remove")
	require.NoError(t, os.RemoveAll(dir+"/out/_gavel/node"))
	testcluster.WriteFiles(t, dir, map[string]string{"b": "pineapple\n"})
	require.Contains(t, run(0, "--out out --incremental"), "1 task ran now, 1 earlier")
}

func TestLargeNodeIsDroppedOnceItsJobHasSucceeded(t *testing.T) {
	t.Parallel()
	dir := workspace(t)
	gavel(t, dir, 0, "run", "--out", "out", "--incremental", "a", "--", "cat")
	require.NoError(t, os.Truncate(dir+"/out/_gavel/node/gavel.db", 64<<20))
	gavel(t, dir, 0, "run", "--out", "out", "--incremental", "a", "b", "--", "cat")
	require.NoDirExists(t, dir+"/out/_gavel/node")
	require.Contains(t, gavel(t, dir, 0, "run", "--out", "out", "--incremental", "a", "b", "--", "cat"), "nothing to do")
	require.Contains(t, gavel(t, dir, 0, "run", "--out", "out", "--incremental", "b", "c", "--", "cat"), "1 task ran now, 1 earlier")
}

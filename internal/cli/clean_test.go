package cli

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/leftovers"
	"github.com/gavel/gavel/internal/testcluster"
)

// stagingState runs "gavel clean --json" and gives the state of the one staging, or "" if there is none.
func stagingState(t *testing.T, dir string, environment []string, args ...string) (state leftovers.State) {
	t.Helper()
	p := testcluster.Start(t, dir, environment, append([]string{"clean", "--json"}, args...)...)
	require.Zero(t, p.Wait(), p.Stderr()+p.Stdout())
	var report struct{ Leftovers []leftovers.Item }
	require.NoError(t, json.Unmarshal([]byte(p.Stdout()), &report))
	for _, item := range report.Leftovers {
		if item.Kind == "staging" {
			require.Empty(t, state, p.Stdout())
			state = item.State
		}
	}
	return state
}

// copyJob is a "gavel run" that copies three inputs to "out".
type copyJob struct {
	t       *testing.T
	dir     string
	servers []string
}

func newCopyJob(t *testing.T, servers ...string) copyJob {
	t.Parallel()
	j := copyJob{t, testcluster.MemoryDir(t), servers}
	testcluster.WriteFiles(t, j.dir, map[string]string{"a": "apple\n", "b": "banana\n", "c": "cherry\n"})
	return j
}

func (j copyJob) start(holdAt string, flags ...string) *testcluster.Process {
	p := testcluster.Start(j.t, j.dir, []string{holdVariable + "=" + holdAt}, slices.Concat(
		[]string{"run", "--out", "out", "--job", j.dir, "--log-level", "debug"}, j.servers, flags,
		[]string{"a", "b", "c", "--", "sh", "-c", `echo "$GAVEL_TASK_INDEX" >> ran; exec cat`})...)
	if holdAt != "" {
		p.WaitForText(heldMark)
	}
	return p
}

func (j copyJob) clean(flags ...string) leftovers.State {
	j.t.Helper()
	return stagingState(j.t, j.dir, nil, slices.Concat(j.servers, flags, []string{"."})...)
}

func (j copyJob) finish(flags ...string) {
	j.t.Helper()
	p := j.start("", flags...)
	require.Zero(j.t, p.Wait(), p.Stderr())
	require.Empty(j.t, j.clean("--remove"))
	require.Equal(j.t, map[string]string{"part-00000": "apple\n", "part-00001": "banana\n", "part-00002": "cherry\n"}, output(j.t, j.dir))
}

func (j copyJob) tasksRun() int {
	ran, err := os.ReadFile(filepath.Join(j.dir, "ran"))
	require.NoError(j.t, err)
	return len(strings.Fields(string(ran)))
}

func (j copyJob) everyFile() map[string]string {
	files := map[string]string{}
	require.NoError(j.t, fs.WalkDir(os.DirFS(j.dir), ".", func(name string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(filepath.Join(j.dir, name))
		files[name] = string(content)
		return err
	}))
	return files
}

func TestCleanLeavesAKilledRunAllThatItNeeds(t *testing.T) {
	t.Parallel()
	for holdAt, want := range map[string]leftovers.State{
		"1 publishing: planned":         leftovers.Resumable,
		"1 publishing: sealed":          leftovers.Publishing,
		"2 publishing: moved:":          leftovers.Publishing,
		"1 publishing: logged the mark": leftovers.Publishing,
		"1 publishing: ended":           leftovers.Removed,
	} {
		t.Run(holdAt, func(t *testing.T) {
			j := newCopyJob(t)
			first := j.start(holdAt)
			require.Equal(t, leftovers.Live, j.clean("--remove", "--give-up"))
			first.Kill()
			before := j.everyFile()
			j.clean("--give-up")
			require.Equal(t, before, j.everyFile(), "a dry run changed something")
			require.Equal(t, want, j.clean("--remove"))
			if want == leftovers.Publishing {
				require.Equal(t, want, j.clean("--remove", "--give-up"))
			}
			j.finish()
			require.Equal(t, 3, j.tasksRun())
		})
	}
}

func TestCleanGivesUpARunOnlyWhenAsked(t *testing.T) {
	j := newCopyJob(t)
	j.start("1 publishing: planned").Kill()
	require.Regexp(t, `resumable +staging +/\S+ +3 +20 B .*--give-up`, gavel(t, j.dir, 0, "clean", "out"))
	require.Contains(t, gavel(t, j.dir, 0, "clean", "--give-up", "out"), "Nothing was changed")
	require.Equal(t, leftovers.Removed, j.clean("--give-up", "--remove"))
	require.NoDirExists(t, filepath.Join(j.dir, "out/_gavel/staging"))
	j.finish()
	require.Equal(t, 6, j.tasksRun())
}

func TestCleanAfterAJobIsDeletedUnderItsPausedDriver(t *testing.T) {
	t.Parallel()
	address := testcluster.Addresses(t, 1)[0]
	testcluster.Open(t, cluster.Config{DataDir: testcluster.MemoryDir(t), Bind: address})
	for holdAt, want := range map[string]leftovers.State{
		"1 publishing: planned":         leftovers.Removed,
		"1 publishing: sealed":          leftovers.Removed,
		"2 publishing: moved:":          leftovers.Publishing,
		"1 publishing: logged the mark": leftovers.Publishing,
		"1 publishing: marked":          leftovers.Removed,
	} {
		t.Run(holdAt, func(t *testing.T) {
			j := newCopyJob(t, "--servers", address)
			paused := j.start(holdAt, "--ttl", "1m")
			require.Equal(t, leftovers.Live, j.clean("--remove", "--give-up"))
			paused.Signal(syscall.SIGSTOP)
			gavel(t, j.dir, 0, "job", "delete", "--force", "--servers", address, j.dir)
			require.Equal(t, leftovers.Unknown, stagingState(t, j.dir, nil, "--remove", "out"), "without the servers")
			require.Equal(t, want, j.clean("--remove"))

			j.finish("--overwrite")
			published := testcluster.ReadFiles(t, filepath.Join(j.dir, "out"))
			paused.Signal(syscall.SIGUSR1)
			paused.Signal(syscall.SIGCONT)
			require.Equal(t, exitFailure, paused.Wait())
			require.Equal(t, published, testcluster.ReadFiles(t, filepath.Join(j.dir, "out")))
		})
	}
}

func TestCleanWithATokenForAPrefixKeepsWhatItCannotSee(t *testing.T) {
	j := newCopyJob(t)
	address := testcluster.Addresses(t, 1)[0]
	gavel(t, j.dir, 0, "credentials", "init", "keys", "127.0.0.1")
	gavel(t, j.dir, 0, "credentials", "token", "--authority", "keys/authority", "--out", "keys/etl", "--role", "driver", "--prefix", "etl/")
	testcluster.Open(t, cluster.Config{DataDir: testcluster.MemoryDir(t), Bind: address, Credentials: filepath.Join(j.dir, "keys/server")})
	j.servers = []string{"--servers", address, "--credentials", "keys/admin"}
	j.start("1 publishing: planned", "--ttl", "1m")
	require.Equal(t, leftovers.Live, j.clean("--remove"))
	require.Equal(t, leftovers.Unknown, j.clean("--remove", "--credentials", "keys/etl"))
}

func TestCleanNamesMistakesAndPrintsNamesAsText(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.Contains(t, gavel(t, dir, exitUsage, "clean", "--remove", ".", "hdfs://nn/out"), "mount it")
	require.Contains(t, gavel(t, dir, exitUsage, "clean", ""), "empty")
	require.Contains(t, gavel(t, dir, exitFailure, "clean", "missing"), "no such file")
	require.Contains(t, gavel(t, dir, 0, "clean", "--json", "."), `"leftovers": []`)

	testcluster.WriteFiles(t, dir, map[string]string{"a\x1b[2J\n/_gavel/staging/c/1/s/file": ""})
	require.Contains(t, gavel(t, dir, 0, "clean", "."), `a\x1b[2J\n/_gavel`)
	require.Contains(t, gavel(t, dir, exitFailure, "clean", "--remove", "--servers", testcluster.Addresses(t, 1)[0], "--connect-timeout", "50ms", "."), "cannot list the jobs")
	testcluster.WriteFiles(t, dir, map[string]string{"a\x1b[2J\n/_gavel/node/gavel.db": "cut"})
	require.Contains(t, gavel(t, dir, exitFailure, "clean", "--remove", "--give-up", "."), "could not judge or remove 1 leftover")
}

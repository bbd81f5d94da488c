package cli

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/testcluster"
)

// workspace has the inputs a, b and c.
func workspace(t *testing.T) string {
	dir := t.TempDir()
	testcluster.WriteFiles(t, dir, map[string]string{"a": "apple\n", "b": "banana\n", "c": "cherry\n"})
	return dir
}

func output(t *testing.T, dir string) map[string]string {
	files := testcluster.ReadFiles(t, filepath.Join(dir, "out"))
	require.Contains(t, files, "_SUCCESS")
	delete(files, "_SUCCESS")
	return files
}

func TestRunPublishesStandardOutputAndTaskFilesAndListsThem(t *testing.T) {
	t.Parallel()
	dir := workspace(t)
	printed := gavel(t, dir, 0, "run", "--out", "out", "b", "a", "--", "sh", "-c",
		`test -z "$(ls -A "$GAVEL_TASK_DIR")" && mkdir "$GAVEL_TASK_DIR/copies" && cp {} "$GAVEL_TASK_DIR/copies" && echo note-{} >&2 && { (sleep 0.1; echo late-{}) & }`)
	require.Equal(t, map[string]string{"part-00000": "late-b\n", "part-00001": "late-a\n", "copies/a": "apple\n", "copies/b": "banana\n"}, output(t, dir))
	require.Contains(t, printed, "note-a\n")
	require.Contains(t, printed, "2/2 tasks committed\n")
	require.NotContains(t, printed, "\r")

	var listing struct{ Files []driver.File }
	require.NoError(t, json.Unmarshal([]byte(testcluster.ReadFiles(t, filepath.Join(dir, "out"))["_SUCCESS"]), &listing))
	require.Len(t, listing.Files, 4)
	require.Equal(t, driver.File{Name: "copies/a", Partition: 1, Input: "a", Size: 6, SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte("apple\n")))}, listing.Files[2])
}

func TestAwkwardPathsStayPaths(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	files := map[string]string{"two words": "1", "-n": "2", "$(touch pwned); {}": "3", "line\nbreak": "4", "ünï/x.txt": "5"}
	testcluster.WriteFiles(t, dir, files)
	list := ""
	for name := range files {
		list += name + "\x00"
	}
	testcluster.WriteFiles(t, dir, map[string]string{"-list": list})
	gavel(t, dir, 0, "run", "--out", "-the out", "--name", "{path}", "--inputs", "-list", "--", "cat", "{}")
	require.NoError(t, os.Rename(filepath.Join(dir, "-the out"), filepath.Join(dir, "out")))
	require.Equal(t, files, output(t, dir))
	require.NoFileExists(t, filepath.Join(dir, "pwned"))
	require.Contains(t, gavel(t, dir, 0, "run", "--out", "out", "--name", "{path}", "--inputs", "-list", "--", "cat", "{}"), "nothing to do")
}

func TestMistakesAreNamedAndLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	dir := workspace(t)
	require.NoError(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o666))
	require.NoError(t, os.Mkdir(filepath.Join(dir, "folder"), 0o777))
	for _, mistake := range []struct {
		status     int
		args, want string
	}{
		{exitUsage, "a cat", "give the command after --"},
		{exitUsage, "-- cat", "there are no inputs"},
		{exitUsage, "--parallel 0 a -- cat", "at least 1"},
		{exitUsage, "--servers , a -- cat", "no address"},
		{exitUsage, "--job= a -- cat", "--job is empty"},
		{exitFailure, "a nope -- cat", `input "nope": no such file`},
		{exitFailure, "pipe -- cat", "a pipe or a device"},
		{exitFailure, "folder -- cat", "put {} in the command"},
		{exitFailure, ". -- ls {}", "holds the output directory"},
		{exitFailure, "--inputs nope -- cat", "--inputs: open nope"},
		{exitFailure, "a -- no-such-program", `cannot run "no-such-program"`},
		{exitUsage, "--name ../{name} a -- cat", "not a plain path"},
		{exitUsage, "--name same a b -- cat", `gives "same" for both`},
		{exitUsage, "--name {title} a -- cat", "has no field"},
		{exitUsage, "--name _SUCCESS a -- cat", "Gavel's own"},
		{exitUsage, "--job " + strings.Repeat("n", 513) + " a -- cat", "the limit is 512"},
		{exitUsage, "--servers nowhere a -- cat", "is not HOST:PORT"},
		{exitFailure, "--connect-timeout 200ms --servers " + testcluster.Addresses(t, 1)[0] + " a -- cat", "cannot reach the cluster"},
		{exitUsage, "--out gs://bucket/out a -- touch ran", "give a path, or s3://BUCKET/PREFIX"},
		{exitUsage, "--out s3a://bucket/out a -- touch ran", "give a path, or s3://BUCKET/PREFIX"},
		{exitUsage, "--out file:///out a -- touch ran", "give a path, or s3://BUCKET/PREFIX"},
		{exitUsage, "--out s3:/bucket/out a -- touch ran", "give a path, or s3://BUCKET/PREFIX"},
		{exitUsage, "--out s3:// --work-dir work a -- touch ran", "names no bucket"},
		{exitUsage, "--out s3://bucket/out --empty-success a -- cat", "cannot be empty"},
		{exitUsage, "--timeout -1s a -- cat", "cannot be negative"},
		{exitFailure, "--inputs /dev/zero -- cat", "the limit of 256 MiB"},
		{exitFailure, "--out a b -- cat", "not a directory"},
		{exitFailure, "--out . --overwrite a -- cat", "inside the output directory"},
	} {
		require.Contains(t, gavel(t, dir, mistake.status, append([]string{"run", "--out", "out"}, strings.Fields(mistake.args)...)...), mistake.want)
		entries, _ := os.ReadDir(dir)
		require.Len(t, entries, 5, mistake.args)
	}
}

func TestFailingTaskIsShownAndTheCommitsStay(t *testing.T) {
	t.Parallel()
	dir := workspace(t)
	args := []string{"run", "--out", "out", "--parallel", "1", "--attempts", "2", "a", "c", "b", "--", "sh", "-c",
		`echo {} >> ran; cat {}; if test {} = b -a ! -e fixed; then seq 100000 >&2; printf 'out of \033[31mbananas' >&2; exit 7; fi`}
	printed := gavel(t, dir, exitFailure, args...)
	require.Contains(t, printed, `the task for "b" failed: exit status 7`)
	require.Contains(t, printed, "  | 100000\n  | out of \\x1b[31mbananas\n")
	require.Less(t, len(printed), 2000)
	require.Empty(t, testcluster.ReadFiles(t, filepath.Join(dir, "out")))

	testcluster.WriteFiles(t, dir, map[string]string{"fixed": ""})
	require.Contains(t, gavel(t, dir, 0, args...), "1 task ran now, 2 earlier")
	require.Equal(t, "a\nc\nb\nb\nb\n", testcluster.ReadFiles(t, dir)["ran"])
	require.Equal(t, map[string]string{"part-00000": "apple\n", "part-00001": "cherry\n", "part-00002": "banana\n"}, output(t, dir))
}

func TestChangesAreRefusedUntilOverwrite(t *testing.T) {
	t.Parallel()
	server := testcluster.Addresses(t, 1)[0]
	testcluster.Start(t, t.TempDir(), nil, "server", "--data-dir", "data", "--bind", server)
	for mode, flags := range map[string]string{"embedded": "", "servers": "--servers " + server} {
		for _, change := range []struct {
			args, want string
			do         func(dir string) error
		}{
			{"a b c -- cat -u", `the command has changed since the earlier run: it was \["cat"\]`, nil},
			{"a c -- cat", `"b" is no longer among them`, nil},
			{"c b a -- cat", "the order or number of the inputs", nil},
			{"--name {name} a b c -- cat", `\(--name\) have changed`, nil},
			{"--empty-success a b c -- cat", "has --empty-success", nil},
			{"--job other a b c -- cat", "the output directory is in use", nil},
			{"a b c -- cat", `the content of input "b" has changed`, func(dir string) error { return os.WriteFile(dir+"/b", []byte("BANANA\n"), 0o666) }},
			{"a b c -- cat", `recorded as published, but ".*out/part-00001" is gone`, func(dir string) error { return os.Remove(dir + "/out/part-00001") }},
			{"a b c -- cat", `recorded as published, but ".*out/_SUCCESS" is gone`, func(dir string) error { return os.Remove(dir + "/out/_SUCCESS") }},
		} {
			dir := workspace(t)
			run := func(status int, args string) string {
				return gavel(t, dir, status, strings.Fields("run --out out "+flags+" "+args)...)
			}
			run(0, "a b c -- cat")
			if change.do != nil {
				require.NoError(t, change.do(dir))
			}
			before := testcluster.ReadFiles(t, dir+"/out")
			printed := run(exitFailure, change.args)
			require.Regexp(t, change.want, printed, mode)
			require.Contains(t, printed, "--overwrite")
			require.Equal(t, before, testcluster.ReadFiles(t, dir+"/out"))

			require.Contains(t, run(0, "--overwrite "+change.args), "ran now, 0 earlier")
			require.Contains(t, run(0, "--overwrite "+change.args), fmt.Sprintf("nothing to do: out has its %d files", len(output(t, dir))))
		}
	}
}

func TestInputThatWasOnlyTouchedIsNoChangeButOneEditedDuringTheRunIs(t *testing.T) {
	t.Parallel()
	dir := workspace(t)
	gavel(t, dir, 0, "run", "--out", "out", "a", "--", "touch", "{}")
	require.Contains(t, gavel(t, dir, 0, "run", "--out", "out", "a", "--", "touch", "{}"), "nothing to do")
	require.Contains(t, gavel(t, dir, exitFailure, "run", "--out", "other", "a", "--", "cp", "b", "{}"), "changed while the job was running")
}

func TestDirectoryWithOtherFilesIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	dir := workspace(t)
	testcluster.WriteFiles(t, dir, map[string]string{"out/notes": "mine", "out/part-00000": "theirs"})
	printed := gavel(t, dir, exitFailure, "run", "--out", "out", "a", "--", "cat")
	require.Contains(t, printed, `holds other files, such as "notes"`)
	require.Contains(t, printed, "--overwrite")
	require.NoDirExists(t, dir+"/out/_gavel")

	gavel(t, dir, 0, "run", "--out", "out", "--overwrite", "a", "--", "cat")
	require.Equal(t, map[string]string{"notes": "mine", "part-00000": "apple\n"}, output(t, dir))
}

func TestEmbeddedRunOpensNoSocketKeepsATwinOutAndEndsItsTasksWhenInterrupted(t *testing.T) {
	t.Parallel()
	dir := workspace(t)
	args := []string{"run", "--out", "out", "a", "--", "sh", "-c", `echo $PPID > driver; sleep 100 & echo $! > pid.tmp; mv pid.tmp pid; wait`}
	p := testcluster.Start(t, dir, nil, args...)
	testcluster.WaitFor(t, "the task", func() bool { _, err := os.Stat(dir + "/pid"); return err == nil })
	pidIn := func(name string) int {
		data, _ := os.ReadFile(filepath.Join(dir, name))
		pid, err := strconv.Atoi(strings.TrimSpace(string(data)))
		require.NoError(t, err)
		return pid
	}
	if runtime.GOOS == "linux" {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pidIn("driver")))
		require.NotEmpty(t, descriptors)
		for _, descriptor := range descriptors {
			target, _ := os.Readlink(descriptor)
			require.NotContains(t, target, "socket")
		}
	}
	require.Contains(t, gavel(t, dir, exitFailure, args...), "another gavel run is using")

	p.Signal(syscall.SIGINT)
	require.Equal(t, exitInterrupted, p.Wait())
	waitForEnd(t, waitForFile(t, dir+"/pid"))
}

func TestSpeculationFinishesARunWithAStuckTask(t *testing.T) {
	t.Parallel()
	dir := workspace(t)
	gavel(t, dir, 0, "run", "--out", "out", "--speculate", "--parallel", "2", "a", "b", "c", "--", "sh", "-c",
		`case $GAVEL_TASK_ATTEMPT in p0-*-n0) echo stuck; sleep 1000;; esac; cat`)
	require.Equal(t, "apple\n", output(t, dir)["part-00000"])
}

func TestTaskEndsWithTheLastWriterOfItsOutputButAFailureAtOnce(t *testing.T) {
	t.Parallel()
	dir := workspace(t)
	gavel(t, dir, 0, "run", "--out", "out", "a", "--", "sh", "-c", `exec 2>&1; (sleep 0.2; echo late) &`)
	require.Equal(t, map[string]string{"part-00000": "late\n"}, output(t, dir))
	require.Contains(t, gavel(t, dir, exitFailure, "run", "--out", "other", "--attempts", "1", "a", "--", "sh", "-c", `sleep 1000 & exit 3`), "exit status 3")
}

func TestPatternThatComesToMatchTheOutputDirectoryStillResumes(t *testing.T) {
	t.Parallel()
	dir := workspace(t)
	gavel(t, dir, 0, "run", "--out", "out", "a", "b", "--", "cat")
	require.Contains(t, gavel(t, dir, 0, "run", "--out", "out", "a", "out", "b", "out/_gavel/_run", "--", "cat"), "nothing to do")
}

func TestParentOfALinkedWorkingDirectoryIsTheRealOne(t *testing.T) {
	t.Parallel()
	dir, home := t.TempDir(), t.TempDir()
	testcluster.WriteFiles(t, dir, map[string]string{"project/a": "apple"})
	require.NoError(t, os.Symlink(dir+"/project", home+"/project"))
	p := testcluster.Start(t, home+"/project", []string{"PWD=" + home + "/project"}, "run", "--out", "../out", "a", "--", "cat")
	require.Zero(t, p.Wait())
	require.Equal(t, map[string]string{"part-00000": "apple"}, output(t, dir))
	require.NoDirExists(t, home+"/out")
}

func TestEditedScriptResumesWithAWarning(t *testing.T) {
	t.Parallel()
	dir, args := workspace(t), []string{"run", "--out", "out", "--attempts", "1", "a", "b", "--", "sh", "script"}
	testcluster.WriteFiles(t, dir, map[string]string{"script": "grep apple"})
	gavel(t, dir, exitFailure, args...)
	testcluster.WriteFiles(t, dir, map[string]string{"script": "cat"})
	require.Regexp(t, "has changed; tasks committed before .* file=script", gavel(t, dir, 0, args...))
}

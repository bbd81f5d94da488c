package testcluster

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Releases gives the commit of each release, oldest first. It needs a clone with its history.
func Releases(t testing.TB) (commits []string) {
	t.Helper()
	return strings.Fields(RunIn(t, cloneRoot(t), ".ci/list-releases"))
}

// ReleaseSource unpacks the source of a release.
func ReleaseSource(t testing.TB, commit string) (dir string) {
	t.Helper()
	dir, archive := t.TempDir(), filepath.Join(t.TempDir(), "release.tar")
	RunIn(t, cloneRoot(t), "git", "archive", "--output", archive, commit)
	RunIn(t, dir, "tar", "-xf", archive)
	return dir
}

func cloneRoot(t testing.TB) string {
	return RunIn(t, "", "git", "rev-parse", "--show-toplevel")
}

// RunIn runs a program in a directory, and fails the test if the program fails.
func RunIn(t testing.TB, dir, program string, args ...string) (stdout string) {
	t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), program, args...)
	command.Dir, command.Stderr = dir, &stderr
	printed, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v: %s", command, err, &stderr)
	}
	return strings.TrimSpace(string(printed))
}

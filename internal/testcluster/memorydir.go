package testcluster

import (
	"os"
	"testing"
)

// MemoryDir is t.TempDir in memory, where the system has such a place. It is for tests that would mostly wait for syncs.
func MemoryDir(t testing.TB) string {
	dir, err := os.MkdirTemp("/dev/shm", "gavel-test-")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() {
		if err := os.RemoveAll(dir); err != nil {
			t.Error(err)
		}
	})
	return dir
}

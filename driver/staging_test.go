package driver

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

// A driver that wakes after its job was published still sweeps, and so removes the empty directories that a later
// job is about to use.
func TestLateSweepDoesNotFailALaterJobThatMakesItsStaging(t *testing.T) {
	out := t.TempDir()
	earlier, later := stagingOf(out, owner{Cluster: "c", RunID: 1, Stage: "s"}), stagingOf(out, owner{Cluster: "c", RunID: 2, Stage: "s"})
	for range 200 {
		var both errgroup.Group
		both.Go(func() error { return earlier.sweep(t.Context()) })
		both.Go(later.create)
		require.NoError(t, both.Wait())
		require.DirExists(t, string(later))
		require.NoError(t, later.sweep(t.Context()))
		require.NoError(t, os.MkdirAll(string(earlier), 0o777))
	}
}

package publish

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// A driver that wakes after its job was published still sweeps, and so removes the empty directories that a later
// job is about to use.
func TestLateSweepDoesNotFailALaterJobThatMakesItsStaging(t *testing.T) {
	out := &renames{directory: directory(t.TempDir())}
	earlier, later := stagingOf(&gavelv1.Writer{Cluster: "c", RunId: 1, Stage: "s"}), stagingOf(&gavelv1.Writer{Cluster: "c", RunId: 2, Stage: "s"})
	for range 200 {
		var both errgroup.Group
		both.Go(func() error { return out.sweep(t.Context(), earlier, allClaims) })
		both.Go(func() error { return out.open(t.Context(), later) })
		require.NoError(t, both.Wait())
		require.DirExists(t, out.locate(later.dir))
		require.NoError(t, out.sweep(t.Context(), later, allClaims))
		require.NoError(t, os.MkdirAll(out.locate(earlier.dir), 0o777))
	}
}

//go:build upgrade

package cli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/internal/leftovers"
	"github.com/gavel/gavel/internal/testcluster"
)

// testCleanAfterTheFirstRelease shares that release's binary, which is slow to build.
func testCleanAfterTheFirstRelease(t *testing.T, release, address string) {
	for holdAt, want := range map[string]struct{ embedded, deleted leftovers.State }{
		"1 committed: partition": {leftovers.Resumable, leftovers.Removed},
		"1 publishing: moved:":   {leftovers.Publishing, leftovers.Publishing},
		"1 publishing: ended":    {leftovers.Removed, leftovers.Publishing},
	} {
		t.Run(holdAt, func(t *testing.T) {
			t.Parallel()
			u := upgraded{t: t, release: release, dir: testcluster.MemoryDir(t)}
			testcluster.WriteFiles(t, u.dir, map[string]string{"a": "input a", "b": "input b"})
			u.startRelease(holdAt, "a b").Kill()
			require.Equal(t, want.embedded, stagingState(t, u.dir, nil, "--remove", "out"))
			u.startRelease("", "a b") // That release can still open its node.
			u.requireOutput("a", "b")

			u.flags = []string{"--servers", address, "--job", u.dir, "--overwrite"}
			u.startRelease(holdAt, "a b").Kill()
			gavel(t, u.dir, 0, "job", "delete", "--force", "--servers", address, u.dir)
			require.Equal(t, want.deleted, stagingState(t, u.dir, nil, "--remove", "--servers", address, "out"))
			u.run("b")
			u.requireOutput("b")
			u.requireNoLeftovers()
		})
	}
}

//go:build s3

package cli

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/internal/leftovers"
	"github.com/gavel/gavel/internal/s3test"
)

// testCleanOnS3 shares the server of TestRunOnS3, which is slow to start.
func testCleanOnS3(t *testing.T, server *s3test.Server, address string) {
	clean := func(r *bucketRun, flags ...string) leftovers.State {
		return stagingState(r.t, r.dir, server.Env(server.Endpoint), slices.Concat(flags,
			[]string{"--remove", "--servers", address, "--work-dir", "work", "s3a://" + server.Bucket.Name + "/" + r.prefix})...)
	}
	kill := func(r *bucketRun, holdAt string) {
		first := r.start([]string{holdVariable + "=" + holdAt}, "a b")
		first.WaitForText(heldMark)
		first.Kill()
		require.Len(r.t, r.ran(), 2)
	}
	want := map[string]string{"part-00000": "apple\n", "part-00001": "banana\n"}

	for holdAt, state := range map[string]leftovers.State{
		"1 publishing: planned": leftovers.Resumable, "1 publishing: moved:": leftovers.Publishing, "1 publishing: ended": leftovers.Removed,
	} {
		t.Run("resumed/"+holdAt, func(t *testing.T) {
			t.Parallel()
			r := newBucketRun(t, server)
			kill(r, holdAt)
			require.Equal(t, state, clean(r))
			r.run(0, "a b")
			require.Empty(t, r.ran())
			r.requireOutput(want)
		})
	}
	t.Run("given up", func(t *testing.T) {
		t.Parallel()
		r := newBucketRun(t, server)
		kill(r, "1 publishing: planned")
		scratch := func() []string {
			dirs, err := fs.Glob(os.DirFS(r.dir), "work/*/_gavel/.gavel-tasks-*")
			require.NoError(t, err)
			return dirs
		}
		require.NotEmpty(t, scratch())
		require.Equal(t, leftovers.Removed, clean(r, "--give-up"))
		uploads, err := server.Bucket.Uploads(t.Context(), r.prefix)
		require.NoError(t, err)
		require.Empty(t, uploads)
		require.Empty(t, scratch())
		r.run(0, "a b")
		r.requireOutput(want)
	})
	t.Run("deleted with its marker staged", func(t *testing.T) {
		t.Parallel()
		r := newBucketRun(t, server, "--servers", address)
		kill(r, "1 publishing: logged the mark")
		gavel(t, r.dir, 0, "job", "delete", "--force", "--servers", address, "run:s3://"+filepath.Join(server.Bucket.Name, r.prefix))
		require.Equal(t, leftovers.Publishing, clean(r))
		r.run(0, "--overwrite a b")
		r.requireOutput(want)
	})
}

//go:build s3

package cli

import (
	"crypto/rand"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/s3test"
	"github.com/gavel/gavel/internal/testcluster"
)

// bucketRun is "gavel run" with a prefix of its own.
type bucketRun struct {
	t           *testing.T
	server      *s3test.Server
	dir, prefix string
	flags       []string
}

func newBucketRun(t *testing.T, server *s3test.Server, flags ...string) *bucketRun {
	r := &bucketRun{t: t, server: server, dir: testcluster.MemoryDir(t), prefix: rand.Text() + "/"}
	r.flags = append([]string{"run", "--out", "s3://" + server.Bucket.Name + "/" + r.prefix, "--work-dir", "work", "--log-level", "debug"}, flags...)
	testcluster.WriteFiles(t, r.dir, map[string]string{"a": "apple\n", "b": "banana\n", "c": "cherry\n"})
	return r
}

func (r *bucketRun) start(environment []string, args string) *testcluster.Process {
	return testcluster.Start(r.t, r.dir, append(r.server.Env(r.server.Endpoint), environment...),
		slices.Concat(r.flags, strings.Fields(args), []string{"--", "sh", "-c", `echo "$GAVEL_TASK_INPUT" >> ran; exec cat`})...)
}

func (r *bucketRun) run(wantStatus int, args string, environment ...string) (printed string) {
	r.t.Helper()
	p := r.start(environment, args)
	require.Equal(r.t, wantStatus, p.Wait(), p.Stderr())
	return p.Stderr() + p.Stdout()
}

// ran gives the tasks that have run since it was last called.
func (r *bucketRun) ran() []string {
	data, _ := os.ReadFile(filepath.Join(r.dir, "ran"))
	require.NoError(r.t, os.RemoveAll(filepath.Join(r.dir, "ran")))
	return strings.Fields(string(data))
}

func (r *bucketRun) requireOutput(want map[string]string) {
	r.t.Helper()
	got, err := r.server.Bucket.Read(r.t.Context(), r.prefix)
	require.NoError(r.t, err)
	require.Contains(r.t, got, "_SUCCESS")
	maps.DeleteFunc(got, func(name, _ string) bool { return name == "_SUCCESS" || strings.HasPrefix(name, "_gavel/log/") })
	require.Equal(r.t, want, got)
	uploads, err := r.server.Bucket.Uploads(r.t.Context(), r.prefix)
	require.NoError(r.t, err)
	require.Empty(r.t, uploads)
	kept, _ := fs.Glob(os.DirFS(r.dir), "work/*/_gavel/*")
	for _, path := range kept {
		require.Contains(r.t, []string{"_run", "_results", "node"}, filepath.Base(path))
	}
	require.NotEmpty(r.t, kept)
}

func TestRunOnS3(t *testing.T) {
	t.Parallel()
	server, err := s3test.Start(testcluster.MemoryDir(t))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	address := testcluster.Addresses(t, 1)[0]
	testcluster.Open(t, cluster.Config{DataDir: testcluster.MemoryDir(t), Bind: address})
	t.Run("clean", func(t *testing.T) { testCleanOnS3(t, server, address) })

	for name, flags := range map[string][]string{"embedded": nil, "with servers": {"--servers", address, "--takeover"}} {
		// At these steps every upload that has begun is also recorded, so a sweep finds them all.
		for _, holdAt := range []string{"2 committed: partition", "1 publishing: sealed", "1 publishing: moved:", "1 publishing: logged the mark", "1 publishing: ended"} {
			t.Run(name+"/"+holdAt, func(t *testing.T) {
				t.Parallel()
				testKillAndResume(newBucketRun(t, server, flags...), holdAt)
			})
		}
	}
	t.Run("incremental", func(t *testing.T) {
		t.Parallel()
		testIncremental(newBucketRun(t, server, "--incremental"))
	})
	t.Run("mistakes", func(t *testing.T) {
		t.Parallel()
		r := newBucketRun(t, server)
		nowhere := "http://" + testcluster.Addresses(t, 1)[0]
		require.Contains(t, r.run(exitFailure, "a", append(server.Env(nowhere), "AWS_MAX_ATTEMPTS=1")...), "connection refused")
		require.Contains(t, r.run(exitFailure, "a", "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=", "AWS_WEB_IDENTITY_TOKEN_FILE=",
			"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=", "AWS_CONTAINER_CREDENTIALS_FULL_URI="), "found no AWS credentials")
		require.Contains(t, r.run(exitFailure, "a", "AWS_SECRET_ACCESS_KEY=wrong"), "SignatureDoesNotMatch")
		require.NoError(t, server.Bucket.Put(t.Context(), r.prefix, map[string]string{"notes": "mine"}))
		require.Contains(t, r.run(exitFailure, "a"), `holds other files, such as "notes"`)
		require.Empty(t, r.ran())
		require.NoDirExists(t, filepath.Join(r.dir, "work"))
	})
}

func testKillAndResume(r *bucketRun, holdAt string) {
	r.run(0, "c b a")
	require.Contains(r.t, r.run(exitFailure, "a b"), "Pass --overwrite")
	require.Len(r.t, r.ran(), 3)

	first := r.start([]string{holdVariable + "=" + holdAt}, "--overwrite a b")
	first.WaitForText(heldMark)
	first.Kill()
	require.Len(r.t, r.ran(), 2)
	require.Contains(r.t, r.run(0, "--overwrite a b"), "Published 2 files in s3://")
	require.Contains(r.t, r.run(0, "a b"), "nothing to do")
	require.Empty(r.t, r.ran())
	r.requireOutput(map[string]string{"part-00000": "apple\n", "part-00001": "banana\n"})
}

// testIncremental reuses one result that was published, and one that was only uploaded.
func testIncremental(r *bucketRun) {
	r.run(0, "c")
	first := r.start([]string{holdVariable + "=1 publishing: sealed"}, "b c")
	first.WaitForText(heldMark)
	first.Kill()
	require.Equal(r.t, []string{"c", "b"}, r.ran())
	r.run(0, "a b c")
	require.Equal(r.t, []string{"a"}, r.ran())
	require.NoError(r.t, r.server.Bucket.Put(r.t.Context(), r.prefix, map[string]string{"part-00001": "BANANA\n"}))
	r.run(0, "c b")
	require.Equal(r.t, []string{"b"}, r.ran())
	r.requireOutput(map[string]string{"part-00000": "cherry\n", "part-00001": "banana\n"})
	require.Contains(r.t, r.run(0, "--work-dir elsewhere c b"), "nothing to do")
}

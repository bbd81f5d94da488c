//go:build s3

package driver_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/s3test"
	"github.com/gavel/gavel/internal/testcluster"
)

// This test is not parallel, since it counts all that the process allocates.
func TestS3LargeFileGoesInParallelPartsAndIsNeverInMemory(t *testing.T) {
	const size, parts = 64<<20 + 1, 5
	p := newPrefix(t, testBucket)
	var started atomic.Int32
	all, patience := make(chan struct{}), testcluster.Context(t)
	out := p.through(roundTripper(func(r *http.Request) (*http.Response, error) {
		if request := s3test.Classify(r, p.bucket.Name); request.Operation == "UploadPart" && request.Key == p.key+"large" {
			if started.Add(1) == parts {
				close(all)
			}
			select {
			case <-all:
			case <-patience.Done():
				return nil, errors.New("the parts are not sent at once")
			}
		}
		return p.proxy.RoundTrip(r)
	}))
	job, want, got := takeOver(t, newMemoryCluster(t), "j"), sha256.New(), sha256.New()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := job.Write(driver.Stage{Name: "s", Partitions: 1}, out, func(_ context.Context, task driver.Task) error {
		file, err := os.Create(filepath.Join(task.Dir, "large"))
		if err != nil {
			return err
		}
		_, err = io.CopyN(io.MultiWriter(file, want), rand.NewChaCha8([32]byte{}), size)
		return errors.Join(err, file.Close())
	})
	runtime.ReadMemStats(&after)
	require.NoError(t, err)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(size/4), "less than one part")

	object, err := p.bucket.Client.GetObject(t.Context(), &s3.GetObjectInput{Bucket: &p.bucket.Name, Key: new(p.key + "large")})
	require.NoError(t, err)
	defer object.Body.Close()
	_, err = io.Copy(got, object.Body)
	require.NoError(t, err)
	require.Equal(t, want.Sum(nil), got.Sum(nil))
	p.checkClean()
}

func (b *bucketJobs) writeFiles(job string, files map[string]string) error {
	_, err := takeOver(b.t, b.client, job).Write(driver.Stage{Name: "s", Partitions: 1}, b.out, func(_ context.Context, task driver.Task) error {
		testcluster.WriteFiles(b.t, task.Dir, files)
		return nil
	})
	return err
}

func TestS3OddNamesAndEmptyFilesArePublishedAndRemoved(t *testing.T) {
	b := newBucketJobs(t)
	b.key += "a b+c%20é/"
	b.out = b.through(b.proxy)
	files := map[string]string{"empty": "", "two words": "1", "two+words": "2", "100%": "3", "%41": "4", "ünï/日本語": "5", "a&b=<c>?#": "6"}
	require.NoError(t, b.writeFiles("first", files))
	b.requireFiles(files)
	require.NoError(t, b.writeFiles("second", map[string]string{"only": "7"}))
	b.requireFiles(map[string]string{"only": "7"})
	b.checkClean()
}

func TestS3NamesThatCannotBePublishedBeginNoUpload(t *testing.T) {
	t.Parallel()
	for want, name := range map[string]string{
		"S3 takes 1024":  strings.Repeat(strings.Repeat("n", 200)+"/", 5) + "file",
		"is Gavel's own": "_gavel/log/_entries/_9999999997/_entry",
	} {
		t.Run(want, func(t *testing.T) {
			b := newBucketJobs(t)
			require.ErrorContains(t, b.writeFiles("j", map[string]string{name: "x", "fine": "x"}), want)
			require.Zero(t, b.proxy.Counts().Operations["CreateMultipartUpload"])
		})
	}
}

func TestS3ListsTooLongForGavelGoInObjects(t *testing.T) {
	t.Parallel()
	p := newPrefix(t, newMemoryBucket(t)) // In memory, since the test takes thousands of requests.
	b := &bucketJobs{p, newMemoryCluster(t), p.through(p.proxy)}
	files := map[string]string{}
	for i := range 200 { // Each control character takes six bytes in JSON.
		files[fmt.Sprint(strings.Repeat(strings.Repeat("\x01", 230)+"/", 4), i)] = ""
	}
	var overflows atomic.Int32
	b.client = intercept(t, b.client, func(call *gavelv1.Call) {
		if strings.Contains(string(call.GetCommit().GetManifest())+string(call.GetSealStage().GetPlan()), "overflow") {
			overflows.Add(1)
		}
	})
	require.NoError(t, b.writeFiles("long manifest", files))
	require.Len(t, b.keys("\x01"), len(files))
	require.NoError(t, b.writeFiles("long plan", map[string]string{"only": "new"}))
	b.requireFiles(map[string]string{"only": "new"})
	require.EqualValues(t, 2, overflows.Load())
	b.checkClean()
}

func TestS3OverwriteKeepsForeignAndEditedFiles(t *testing.T) {
	b := newBucketJobs(t)
	require.NoError(t, b.write(takeOver(t, b.client, "old"), "a", "edited", "copied", "stale"))
	kept := map[string]string{"edited": "OLD", "notes": "mine"}
	require.NoError(t, b.bucket.Put(t.Context(), b.key, kept))
	require.NoError(t, b.bucket.Put(t.Context(), b.key, map[string]string{"copied": "old"})) // The same bytes, without the metadata.
	require.NoError(t, b.writeNew())
	maps.Copy(kept, map[string]string{"a": "j", "b": "j"})
	b.requireFiles(kept)
}

func TestS3PrefixWithOtherFilesNeedsOverwrite(t *testing.T) {
	b := newBucketJobs(t)
	b.out.Overwrite = false
	require.NoError(t, b.bucket.Put(t.Context(), strings.TrimSuffix(b.key, "/"), map[string]string{"-sibling/file": "x"}))
	require.NoError(t, b.out.CheckEmpty())
	require.NoError(t, b.bucket.Put(t.Context(), b.key, map[string]string{"notes": "mine"}))
	require.ErrorIs(t, b.writeNew(), driver.ErrOccupied)
	require.Equal(t, []string{b.key + "notes"}, b.keys(""))
}

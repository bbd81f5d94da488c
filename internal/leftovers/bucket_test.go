//go:build s3

package leftovers

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/internal/s3test"
	"github.com/gavel/gavel/internal/testcluster"
)

func TestOnS3OnlyADeadWritersOwnUploadsAreAborted(t *testing.T) {
	s := newSite(t)
	server, err := s3test.Start(testcluster.MemoryDir(t))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	b := server.Bucket
	s.ctx, s.location, s.options.S3, s.options.WorkDir = testcluster.Context(t), "s3://"+b.Name+"/w", b.Client, t.TempDir()
	s.put = func(files map[string]string) { require.NoError(t, b.Put(s.ctx, "w/", files)) }
	upload := func(key string) (id, etag string) {
		begun, err := b.Client.CreateMultipartUpload(s.ctx, &s3.CreateMultipartUploadInput{Bucket: &b.Name, Key: &key})
		require.NoError(t, err)
		sent, err := b.Client.UploadPart(s.ctx, &s3.UploadPartInput{Bucket: &b.Name, Key: &key, UploadId: begun.UploadId, PartNumber: new(int32(1)), Body: strings.NewReader("rows")})
		require.NoError(t, err)
		return *begun.UploadId, strings.Trim(*sent.ETag, `"`)
	}
	record := func(staging, name, key string) (file string) {
		id, etag := upload(key)
		file = fmt.Sprintf(`{"name":%q,"size":4,"upload":{"id":%q,"parts":[{"etag":%q}]},"attempt":"mark-ab"}`, name, id, etag)
		s.put(map[string]string{staging + "/uploads/0-ab": file})
		return file
	}
	requirePending := func(want ...string) {
		t.Helper()
		uploads, err := b.Uploads(s.ctx, "")
		require.NoError(t, err)
		var keys []string
		for _, one := range uploads {
			keys = append(keys, one.Key)
		}
		require.ElementsMatch(t, want, keys)
	}

	dead, live := s.begin("dead").stage().prepare(1).delete(), s.begin("live").stage()
	s.put(map[string]string{"out/old": "published", "__magic_job-" + dead.tag + "/0/0/0/a b+.pending": "{}", "__magic/" + dead.tag + "/x": ""})
	upload("w/out/day=1/part-00000-" + dead.tag + "-1-0-0.json")
	record(".gavel-"+dead.tag, "old", "w/out/old")
	// A copy of a Go output, whose record is of the original's upload.
	record(fmt.Sprintf("copy/_gavel/staging/%s/%d/tasks", dead.Cluster, dead.RunId), "file", "w/original/file")
	others := []string{"w/out/old", "w/backup/part-00000-" + dead.tag + "-1-0-0.json", "w2/out/x", "w/out/part-00000-" + live.tag + "-1-0-0.json"}
	for _, key := range others {
		upload(key)
	}
	others = append(others, "w/original/file")

	listed := s.clean(false)
	own := listed[slices.IndexFunc(listed, func(item Item) bool { return item.Kind == kindUploads && item.Job == "dead" })]
	require.Equal(t, Item{Kind: kindUploads, Path: s.location + "/out", Extent: Extent{2, 8, own.Modified}, State: Unneeded},
		Item{Kind: own.Kind, Path: own.Path, Extent: own.Extent, State: own.State})
	requirePending(append(others, "w/out/old", "w/out/day=1/part-00000-"+dead.tag+"-1-0-0.json")...)
	s.clean(true)
	requirePending(others...)
	left, err := b.Read(s.ctx, "w/")
	require.NoError(t, err)
	maps.DeleteFunc(left, func(name, _ string) bool { return strings.Contains(name, live.tag) })
	require.ElementsMatch(t, []string{"out/old", entryFile(1)}, slices.Collect(maps.Keys(left)))

	marking := s.begin("marking").stage().log(2, "PUBLISH", "").delete()
	marking.log(3, "MARK", `,"marker":`+record(".gavel-"+marking.tag, "_SUCCESS", "w/out/_SUCCESS"))
	s.requireStates("staging live", "uploads live", "shuffles live", "uploads unknown", "staging publishing", "uploads publishing", "shuffles unneeded")
	requirePending(append(others, "w/out/_SUCCESS")...)
}

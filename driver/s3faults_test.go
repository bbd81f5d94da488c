//go:build s3

package driver_test

import (
	"context"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/s3test"
)

// bucketJobs is a cluster, and a prefix in the test bucket for its jobs to write.
type bucketJobs struct {
	*prefix
	client *client.Client
	out    driver.Output
}

func newBucketJobs(t *testing.T) *bucketJobs {
	t.Parallel()
	p := newPrefix(t, testBucket)
	return &bucketJobs{p, newMemoryCluster(t), p.through(p.proxy)}
}

// replacing starts from an output that has a file to replace, and one to remove.
func replacing(t *testing.T) *bucketJobs {
	b := newBucketJobs(t)
	require.NoError(t, b.write(takeOver(t, b.client, "old"), "a", "stale"))
	return b
}

// write puts the job's name in each file.
func (b *bucketJobs) write(job *driver.Job, names ...string) error {
	stage, task := writing(b.t, job.Name(), names...)
	_, err := job.Write(stage, b.out, task)
	return err
}

func (b *bucketJobs) writeNew() error { return b.write(takeOver(b.t, b.client, "j"), "a", "b") }

func (b *bucketJobs) requireFiles(want map[string]string) {
	b.t.Helper()
	files := b.files()
	checkListing(b.t, files)
	delete(files, driver.SuccessFile)
	require.Equal(b.t, want, files)
}

func (b *bucketJobs) requireNew() {
	b.t.Helper()
	b.requireFiles(map[string]string{"a": "j", "b": "j"})
}

// requireRepairable has another job overwrite what job "j" could not finish.
func (b *bucketJobs) requireRepairable() {
	b.t.Helper()
	require.NoError(b.t, b.write(takeOver(b.t, b.client, "repair"), "c"))
	b.requireFiles(map[string]string{"c": "repair"})
	require.ErrorIs(b.t, b.writeNew(), driver.ErrOccupied)
	b.checkClean()
}

func (b *bucketJobs) inject(rule s3test.Rule) {
	rule.Key = b.key + rule.Key
	b.set(s3test.Settings{Rules: []s3test.Rule{rule}})
	b.t.Cleanup(func() { require.Positive(b.t, b.proxy.Counts().Faults[rule.Fault], "the fault never fired") })
}

func (b *bucketJobs) expire(name string) {
	before := len(b.uploads())
	require.NoError(b.t, b.bucket.AbortUploads(b.t.Context(), b.key+name))
	require.Len(b.t, b.uploads(), before-1)
}

func TestS3FaultsThatPassDoNotFailAWrite(t *testing.T) {
	t.Parallel()
	const complete = "CompleteMultipartUpload"
	for name, rule := range map[string]s3test.Rule{
		"throttling":                 {Fault: s3test.Throttle, Every: 3},
		"500s":                       {Fault: s3test.InternalError, Every: 3},
		"409s on the log":            {Fault: s3test.Conflict, Operation: "PutObject", Key: "_gavel/log/_entries", Every: 2},
		"409s on deletes":            {Fault: s3test.Conflict, Operation: "DeleteObject", Every: 2},
		"errors in 200s":             {Fault: s3test.ErrorIn200, Every: 2},
		"lost replies to Complete":   {Fault: s3test.LoseReply, Operation: complete},
		"lost replies from the log":  {Fault: s3test.LoseReply, Operation: "PutObject", Key: "_gavel/log/_entries"},
		"a lost reply to the probe":  {Fault: s3test.LoseReply, Operation: "PutObject", Times: 1},
		"lost replies to parts":      {Fault: s3test.LoseReply, Operation: "UploadPart", Every: 2},
		"lost replies to deletes":    {Fault: s3test.LoseReply, Operation: "DeleteObject", Every: 2},
		"a lost reply to a removal":  {Fault: s3test.LoseReply, Operation: "DeleteObject", Key: "stale", Times: 1},
		"a lost reply to a sweep":    {Fault: s3test.LoseReply, Operation: "DeleteObjects", Key: "_gavel/staging", Times: 1},
		"an expired _SUCCESS upload": {Fault: s3test.Expire, Key: driver.SuccessFile, Times: 1},
	} {
		t.Run(name, func(t *testing.T) {
			b := replacing(t)
			b.inject(rule)
			require.NoError(t, b.writeNew())
			b.requireNew()
			b.checkClean()
		})
	}
}

func TestS3LostReplyToCreateLeavesOnlyAnUploadWithNoParts(t *testing.T) {
	b := replacing(t)
	b.inject(s3test.Rule{Fault: s3test.LoseReply, Operation: "CreateMultipartUpload", Key: "b", Times: 1})
	require.NoError(t, b.writeNew())
	b.requireNew()
	left := b.uploads()
	require.Len(t, left, 1)
	listed, err := b.bucket.Client.ListParts(t.Context(), &s3.ListPartsInput{Bucket: &b.bucket.Name, Key: &left[0].Key, UploadId: &left[0].ID})
	require.NoError(t, err)
	require.Empty(t, listed.Parts)
}

func TestS3OutageInMidPublishIsNamedAndTheJobResumes(t *testing.T) {
	b := replacing(t)
	b.inject(s3test.Rule{Fault: s3test.InternalError, Operation: "CompleteMultipartUpload", Key: "b"})
	err := b.writeNew()
	require.ErrorContains(t, err, b.key+"b")
	require.NotErrorIs(t, err, driver.ErrOutputMissing)
	require.NotContains(t, b.files(), driver.SuccessFile)
	b.set(s3test.Settings{})
	require.NoError(t, b.writeNew())
	b.requireNew()
	b.checkClean()
}

func TestS3UploadThatExpiresBeforeTheSealIsMadeAgain(t *testing.T) {
	b := replacing(t)
	require.ErrorIs(t, b.write(stopAt(t, b.client, "planned"), "a", "b"), context.Canceled)
	b.expire("b")
	require.NoError(t, b.writeNew())
	b.requireNew()
	b.checkClean()
}

func TestS3UploadThatExpiresBeforeTheLogLeavesTheOldOutputWhole(t *testing.T) {
	b := replacing(t)
	require.ErrorIs(t, b.write(stopAt(t, b.client, "sealed"), "a", "b"), context.Canceled)
	b.expire("b")
	err := b.writeNew()
	require.ErrorIs(t, err, driver.ErrOutputMissing)
	require.ErrorContains(t, err, b.key+"b")
	b.requireFiles(map[string]string{"a": "old", "stale": "old"})
	b.requireRepairable()
}

func TestS3UploadThatExpiresInMidPublishLeavesNoSuccess(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"b", "stale"} {
		t.Run(name, func(t *testing.T) {
			b := replacing(t)
			b.inject(s3test.Rule{Fault: s3test.Expire, Key: name, Times: 1})
			for range 2 {
				err := b.writeNew()
				require.ErrorIs(t, err, driver.ErrOutputMissing)
				require.ErrorContains(t, err, b.key+name)
			}
			files := b.files()
			require.NotContains(t, files, driver.SuccessFile)
			require.Equal(t, "old", files["stale"])
			b.requireRepairable()
		})
	}
}

func TestS3OldFileWhoseTombstoneExpiredCanBeDeletedAsTheErrorSays(t *testing.T) {
	b := replacing(t)
	b.inject(s3test.Rule{Fault: s3test.Expire, Key: "stale", Times: 1})
	require.ErrorContains(t, b.writeNew(), "Delete it, and run again")
	require.NoError(t, b.bucket.Delete(t.Context(), b.key+"stale"))
	require.NoError(t, b.writeNew())
	b.requireNew()
	b.checkClean()
}

// The first cluster's uploads are still pending when its job resumes, but the second cluster's later writes would win over them.
func TestS3ClustersTakeAnOutputFromEachOther(t *testing.T) {
	b := newBucketJobs(t)
	require.ErrorIs(t, b.write(stopAt(t, b.client, "planned"), "a", "b"), context.Canceled)
	other := takeOver(t, newMemoryCluster(t), "other")
	b.out.Overwrite = false
	require.ErrorContains(t, b.write(other, "a", "c"), "another Gavel cluster")
	b.out.Overwrite = true
	require.NoError(t, b.write(other, "a", "c"))
	require.Len(t, b.uploads(), 2)

	require.NoError(t, b.writeNew())
	b.requireNew()
	require.Zero(t, b.proxy.Counts().Superseded)
	b.checkClean()
}

func TestS3CompleteThatAnotherProgramsWriteBeatsIsNoSuccess(t *testing.T) {
	b := newBucketJobs(t)
	if b.isReal() {
		t.Skip("a store may or may not let the later write win")
	}
	job := acquire(t, b.client, "j", driver.Options{Logger: onStep{hclog.NewNullLogger(), func(step string) {
		if step == "logged" {
			viaProxy := s3test.Bucket{Name: b.bucket.Name, Client: b.out.S3}
			require.NoError(t, viaProxy.Put(t.Context(), b.key, map[string]string{"a": "J"}))
		}
	}}})
	require.ErrorIs(t, b.write(job, "a"), driver.ErrOutputMissing)
	require.Equal(t, 1, b.proxy.Counts().Superseded)
	require.Equal(t, map[string]string{"a": "J"}, b.files())
}

func TestS3StoreThatIgnoresAConditionIsRefusedBeforeAnyTask(t *testing.T) {
	t.Parallel()
	for want, settings := range map[string]s3test.Settings{
		"If-None-Match on a put": {IgnoreIfNoneMatch: true},
		"If-Match on a delete":   {IgnoreDeleteIfMatch: true},
	} {
		t.Run(want, func(t *testing.T) {
			b := newBucketJobs(t)
			b.set(settings)
			_, err := takeOver(t, b.client, "j").Write(driver.Stage{Name: "s", Partitions: 1}, b.out, func(context.Context, driver.Task) error {
				t.Error("a task ran")
				return nil
			})
			require.ErrorContains(t, err, "does not honour "+want)
			require.Empty(t, b.keys(""))
		})
	}
}

func TestS3UploadsOfOtherProgramsSurvive(t *testing.T) {
	b := newBucketJobs(t)
	for _, name := range []string{"a", "stale", "theirs", driver.SuccessFile} {
		b.begin(name)
	}
	theirs := b.uploads()
	require.Len(t, theirs, 4)
	require.ErrorIs(t, b.write(stopAt(t, b.client, "planned"), "a", "stale"), context.Canceled)
	require.NoError(t, takeOver(t, b.client, "j").Discard("test"))
	require.NoError(t, b.writeNew())
	b.requireNew()
	require.Equal(t, 2, b.proxy.Counts().Operations["AbortMultipartUpload"], "the discarded run's own")
	require.ElementsMatch(t, theirs, b.uploads())
}

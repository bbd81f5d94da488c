//go:build s3

package s3test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var absent, wrongETag = aws.String("*"), aws.String(`"0123"`)

func TestFaults(t *testing.T) {
	for fault, want := range map[Fault]struct {
		err, content string
		pending      int
	}{
		Throttle:      {"StatusCode: 503.*SlowDown", "", 1},
		InternalError: {"StatusCode: 500.*InternalError", "", 1},
		Conflict:      {"StatusCode: 409.*ConditionalRequestConflict", "", 1},
		ErrorIn200:    {"InternalError", "", 1},
		LoseReply:     {"request send failed", "new", 0},
		Expire:        {"NoSuchUpload", "", 0},
	} {
		bothWays(t, string(fault), func(f *fixture) {
			f.set(Settings{Rules: []Rule{{Fault: fault, Operation: opComplete, Times: 1}}})
			assert.Regexp(f, want.err, f.complete(f.begin("k", "new")))
			assert.Equal(f, want.content, f.objects()["k"])
			assert.Len(f, f.uploads(), want.pending)
			assert.Equal(f, Counts{Operations: map[string]int{opCreate: 1, opUploadPart: 1, opComplete: 1}, Faults: map[Fault]int{fault: 1}}, f.proxy.Counts())
		})
		bothWays(t, string(fault)+" under an SDK that retries", func(f *fixture) {
			f.set(Settings{Rules: []Rule{{Fault: fault, Operation: opComplete, Times: 1}}})
			_, err := f.client.CompleteMultipartUpload(f.Context(), f.begin("k", "new"), func(o *s3.Options) { o.Retryer = promptRetryer() })
			assert.Equal(f, fault == Conflict || fault == Expire, err != nil, "%v", err)
		})
	}
}

func TestRuleCountsItsMatches(t *testing.T) {
	f := newFixture(t, false)
	f.set(Settings{Rules: []Rule{{Fault: Throttle, Key: "/hit", Every: 3, Times: 2}}})
	var failed []int
	for i := 1; i <= 9; i++ {
		require.NoError(t, f.put("miss", "", nil))
		if f.put("hit", "", nil) != nil {
			failed = append(failed, i)
		}
	}
	assert.Equal(t, []int{3, 6}, failed)
}

func TestDelay(t *testing.T) {
	f := newFixture(t, false)
	f.set(Settings{DelayMillis: 200})
	start := time.Now()
	require.NoError(t, f.delete("k", nil))
	assert.GreaterOrEqual(t, time.Since(start), 200*time.Millisecond)
}

func TestIgnoredConditions(t *testing.T) {
	bothWays(t, "If-None-Match", func(f *fixture) {
		require.NoError(f, f.put("k", "old", absent))
		require.ErrorContains(f, f.put("k", "refused", absent), "PreconditionFailed")
		f.set(Settings{IgnoreIfNoneMatch: true})
		require.NoError(f, f.put("k", "new", absent))
		require.ErrorContains(f, f.delete("k", wrongETag), "PreconditionFailed")
		assert.Equal(f, map[string]string{"k": "new"}, f.objects())
	})
	bothWays(t, "If-Match", func(f *fixture) {
		require.NoError(f, server.Bucket.Put(f.Context(), f.prefix, map[string]string{"one": "1", "two": "2"}))
		require.True(f, f.deleteBatch("two", wrongETag))
		f.set(Settings{IgnoreDeleteIfMatch: true})
		require.ErrorContains(f, f.put("one", "refused", absent), "PreconditionFailed")
		require.NoError(f, f.delete("one", wrongETag))
		require.False(f, f.deleteBatch("two", wrongETag))
		assert.Empty(f, f.objects())
	})
}

func TestPrecedence(t *testing.T) {
	for name, test := range map[string]struct {
		// meanwhile runs after the upload under test has begun. The upload called earlier began before that one.
		meanwhile func(f *fixture, earlier *completion)
		want      string
	}{
		"put":            {func(f *fixture, _ *completion) { require.NoError(f, f.put("k", "put", nil)) }, "put"},
		"delete":         {func(f *fixture, _ *completion) { require.NoError(f, f.delete("k", nil)) }, ""},
		"batch delete":   {func(f *fixture, _ *completion) { require.False(f, f.deleteBatch("k", nil)) }, ""},
		"later upload":   {func(f *fixture, _ *completion) { require.NoError(f, f.complete(f.begin("k", "later"))) }, "later"},
		"earlier upload": {func(f *fixture, earlier *completion) { require.NoError(f, f.complete(earlier)) }, "upload"},
		"refused put":    {func(f *fixture, _ *completion) { require.Error(f, f.put("k", "put", absent)) }, "upload"},
		"refused delete": {func(f *fixture, _ *completion) { require.Error(f, f.delete("k", wrongETag)) }, "upload"},
		"refused batch":  {func(f *fixture, _ *completion) { require.True(f, f.deleteBatch("k", wrongETag)) }, "upload"},
		"delete with a lost reply": {func(f *fixture, _ *completion) {
			f.set(Settings{Rules: []Rule{{Fault: LoseReply, Times: 1}}})
			require.Error(f, f.delete("k", nil))
		}, ""},
		"turned off": {func(f *fixture, _ *completion) {
			require.NoError(f, f.delete("k", nil))
			f.set(Settings{NoPrecedence: true})
		}, "upload"},
	} {
		bothWays(t, name, func(f *fixture) {
			require.NoError(f, f.put("k", "old", nil))
			earlier, upload := f.begin("k", "earlier"), f.begin("k", "upload")
			test.meanwhile(f, earlier)
			require.NoError(f, f.complete(upload))
			assert.Equal(f, test.want, f.objects()["k"])
			assert.NotContains(f, f.uploads(), Upload{*upload.Key, *upload.UploadId})
			assert.Equal(f, test.want != "upload", f.proxy.Counts().Superseded == 1)
		})
	}
}

func TestSupersededCompleteCanStillBeRefused(t *testing.T) {
	f := newFixture(t, false)
	upload := f.begin("k", "upload")
	require.NoError(t, f.put("k", "put", nil))
	upload.IfNoneMatch = absent
	require.ErrorContains(t, f.complete(upload), "PreconditionFailed")
	require.NoError(t, server.Bucket.AbortUploads(t.Context(), f.prefix))
	upload.IfNoneMatch = nil
	require.ErrorContains(t, f.complete(upload), "NoSuchUpload")
}

func TestLastUploadToBeginWinsARace(t *testing.T) {
	f := newFixture(t, true)
	want := map[string]string{}
	var uploads []*completion
	for i := range 80 {
		name, content := fmt.Sprint(i%10), fmt.Sprint(i)
		uploads, want[name] = append(uploads, f.begin(name, content)), content
	}
	var racers sync.WaitGroup
	for _, upload := range uploads {
		racers.Go(func() { assert.NoError(t, f.complete(upload)) })
	}
	racers.Wait()
	assert.Equal(t, want, f.objects())
	assert.Empty(t, f.uploads())
	require.NoError(t, server.Bucket.Delete(t.Context(), f.prefix))
	assert.Empty(t, f.objects())
}

func TestListedUploadsHaveTheirStartTime(t *testing.T) {
	bothWays(t, "listing", func(f *fixture) {
		before := time.Now().Truncate(time.Millisecond)
		f.begin("k", "")
		after := time.Now()
		listed, err := f.client.ListMultipartUploads(f.Context(), &s3.ListMultipartUploadsInput{Bucket: f.bucket, Prefix: &f.prefix})
		require.NoError(f, err)
		require.Len(f, listed.Uploads, 1)
		assert.WithinRange(f, aws.ToTime(listed.Uploads[0].Initiated), before, after)
	})
}

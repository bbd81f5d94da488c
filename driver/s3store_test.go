//go:build s3

package driver_test

import (
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/stretchr/testify/require"
)

// These tests check the store itself, for what publishing relies on and AWS does not document.

const pendingContent = "pending"

// begin leaves an upload pending, and returns a function that completes it.
func (p *prefix) begin(name string) (complete func() error) {
	ctx, b, key := p.t.Context(), p.bucket, new(p.key+name)
	begun, err := b.Client.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{Bucket: &b.Name, Key: key})
	require.NoError(p.t, err)
	part, err := b.Client.UploadPart(ctx, &s3.UploadPartInput{
		Bucket: &b.Name, Key: key, UploadId: begun.UploadId, PartNumber: new(int32(1)), Body: strings.NewReader(pendingContent),
	}, withoutChecksums)
	require.NoError(p.t, err)
	return func() error {
		_, err := b.Client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
			Bucket: &b.Name, Key: key, UploadId: begun.UploadId,
			MultipartUpload: &types.CompletedMultipartUpload{Parts: []types.CompletedPart{{PartNumber: new(int32(1)), ETag: part.ETag}}},
		})
		return err
	}
}

func withoutChecksums(o *s3.Options) {
	o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
}

func TestS3RepeatedCompleteNeverRevivesAnObject(t *testing.T) {
	t.Parallel()
	p := newPrefix(t, testBucket)
	deleted, replaced := p.begin("deleted"), p.begin("replaced")
	require.NoError(t, deleted())
	require.NoError(t, replaced())
	require.NoError(t, p.bucket.Delete(t.Context(), p.key+"deleted"))
	require.NoError(t, p.bucket.Put(t.Context(), p.key, map[string]string{"replaced": "later"}))
	_, _ = deleted(), replaced() // Stores differ in their replies.
	require.Equal(t, map[string]string{"replaced": "later"}, p.files())
}

func TestS3RefusedDeleteDoesNotSpoilAPendingUpload(t *testing.T) {
	t.Parallel()
	p := newPrefix(t, testBucket)
	require.NoError(t, p.bucket.Put(t.Context(), p.key, map[string]string{"present": "old"}))
	for _, name := range []string{"present", "absent"} {
		complete := p.begin(name)
		_, err := p.bucket.Client.DeleteObject(t.Context(), &s3.DeleteObjectInput{
			Bucket: &p.bucket.Name, Key: new(p.key + name), IfMatch: new(`"0123456789abcdef0123456789abcdef"`),
		})
		if name == "present" {
			require.ErrorContains(t, err, "PreconditionFailed")
		}
		require.NoError(t, complete())
	}
	require.Equal(t, map[string]string{"present": pendingContent, "absent": pendingContent}, p.files())
}

//go:build s3

package s3test

import (
	"crypto/rand"
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/stretchr/testify/require"
)

var server *Server

type completion = s3.CompleteMultipartUploadInput

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "s3test")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if server, err = Start(dir); err != nil {
		log.Panic(err)
	}
	defer server.Close()
	m.Run()
}

// fixture has its own proxy and prefix, and a client that never retries.
type fixture struct {
	*testing.T
	proxy    *Proxy
	client   *s3.Client
	endpoint string
	bucket   *string
	prefix   string
}

func newFixture(t *testing.T, served bool) *fixture {
	f := &fixture{T: t, proxy: NewProxy(server.Bucket), bucket: &server.Bucket.Name, prefix: rand.Text() + "/a b+c=é/"}
	options := server.Client(f.proxy).Options()
	if served {
		listener, err := f.proxy.Listen(server.Endpoint)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, listener.Close()) })
		f.endpoint, options = listener.Endpoint, server.Client(newTransport()).Options()
		options.BaseEndpoint = &f.endpoint
	}
	options.Retryer = aws.NopRetryer{}
	f.client = s3.New(options)
	return f
}

func bothWays(t *testing.T, name string, test func(*fixture)) {
	t.Run(name+" as a transport", func(t *testing.T) { test(newFixture(t, false)) })
	t.Run(name+" served", func(t *testing.T) { test(newFixture(t, true)) })
}

func (f *fixture) key(name string) *string { return aws.String(f.prefix + name) }

func (f *fixture) set(settings Settings) { require.NoError(f, f.proxy.Set(settings)) }

func (f *fixture) put(name, content string, ifNoneMatch *string) error {
	_, err := f.client.PutObject(f.Context(), &s3.PutObjectInput{Bucket: f.bucket, Key: f.key(name), Body: strings.NewReader(content), IfNoneMatch: ifNoneMatch})
	return err
}

func (f *fixture) delete(name string, ifMatch *string) error {
	_, err := f.client.DeleteObject(f.Context(), &s3.DeleteObjectInput{Bucket: f.bucket, Key: f.key(name), IfMatch: ifMatch})
	return err
}

func (f *fixture) deleteBatch(name string, etag *string) (refused bool) {
	objects := []types.ObjectIdentifier{{Key: f.key("other")}, {Key: f.key(name), ETag: etag}}
	result, err := f.client.DeleteObjects(f.Context(), &s3.DeleteObjectsInput{Bucket: f.bucket, Delete: &types.Delete{Objects: objects, Quiet: aws.Bool(true)}})
	require.NoError(f, err)
	return len(result.Errors) > 0
}

// begin leaves an upload pending.
func (f *fixture) begin(name, content string) *completion {
	upload, err := f.client.CreateMultipartUpload(f.Context(), &s3.CreateMultipartUploadInput{Bucket: f.bucket, Key: f.key(name)})
	require.NoError(f, err)
	one := aws.Int32(1)
	part, err := f.client.UploadPart(f.Context(), &s3.UploadPartInput{Bucket: f.bucket, Key: f.key(name), UploadId: upload.UploadId, PartNumber: one, Body: strings.NewReader(content)})
	require.NoError(f, err)
	return &completion{Bucket: f.bucket, Key: f.key(name), UploadId: upload.UploadId,
		MultipartUpload: &types.CompletedMultipartUpload{Parts: []types.CompletedPart{{ETag: part.ETag, PartNumber: one}}}}
}

func (f *fixture) complete(upload *completion) error {
	_, err := f.client.CompleteMultipartUpload(f.Context(), upload)
	return err
}

func (f *fixture) objects() map[string]string {
	objects, err := server.Bucket.Read(f.Context(), f.prefix)
	require.NoError(f, err)
	return objects
}

func (f *fixture) uploads() []Upload {
	uploads, err := server.Bucket.Uploads(f.Context(), f.prefix)
	require.NoError(f, err)
	return uploads
}

func promptRetryer() aws.Retryer {
	return retry.AddWithMaxBackoffDelay(retry.NewStandard(), time.Millisecond)
}

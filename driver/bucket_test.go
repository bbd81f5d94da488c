//go:build s3

package driver_test

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"log"
	"net/http"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/gavel/gavel/internal/publish"
	"github.com/gavel/gavel/internal/s3test"
)

var ownBucket = flag.String("bucket", "", "run the S3 tests under a new prefix in s3://BUCKET/PREFIX, with the SDK's usual credentials and endpoint")

// Every test works under testRoot in testBucket.
var (
	testBucket *s3test.Bucket
	testRoot   string
)

func TestMain(m *testing.M) {
	flag.Parse()
	run := withSeaweedFS
	if *ownBucket != "" {
		run = withOwnBucket
	}
	if err := run(m); err != nil {
		log.Fatal(err)
	}
}

func withSeaweedFS(m *testing.M) error {
	dir, err := os.MkdirTemp("/dev/shm", "gavel-test-")
	if err != nil {
		if dir, err = os.MkdirTemp("", "gavel-test-"); err != nil {
			return err
		}
	}
	server, err := s3test.Start(dir)
	if err == nil {
		testBucket, testRoot = server.Bucket, "tests"
		m.Run()
		err = server.Close()
	}
	return errors.Join(err, os.RemoveAll(dir))
}

func withOwnBucket(m *testing.M) error {
	if !publish.InBucket(*ownBucket) {
		return errors.New("-bucket takes s3://BUCKET/PREFIX")
	}
	location, err := publish.Resolve(*ownBucket)
	if err != nil {
		return err
	}
	ctx := context.Background()
	client, err := publish.NewS3Client(ctx)
	if err != nil {
		return err
	}
	client = s3.New(client.Options(), func(o *s3.Options) { o.DisableLogOutputChecksumValidationSkipped = true })
	name, prefix, _ := strings.Cut(strings.TrimPrefix(location, "s3://"), "/")
	testBucket, testRoot = &s3test.Bucket{Name: name, Client: client}, path.Join(prefix, "gavel-test-"+rand.Text())
	if _, err := testBucket.Uploads(ctx, testRoot+"/"); err != nil {
		return err
	}
	log.Printf("working under s3://%s/%s, which is removed at the end", name, testRoot)
	m.Run()
	return errors.Join(testBucket.AbortUploads(ctx, testRoot+"/"), testBucket.Delete(ctx, testRoot+"/"))
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func clientThrough(bucket *s3test.Bucket, transport http.RoundTripper) *s3.Client {
	return s3.New(bucket.Client.Options(), func(o *s3.Options) {
		o.HTTPClient = &http.Client{Transport: transport}
		if *ownBucket == "" {
			o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) {
				o.MaxAttempts, o.MaxBackoff, o.RateLimiter = 8, time.Millisecond, ratelimit.None
			})
		}
	})
}

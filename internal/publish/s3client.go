package publish

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

const (
	requestTries   = 8
	maxRequestRest = 5 * time.Second
	// replyTimeout ends the wait for a server that has taken a request and gone silent.
	replyTimeout = 2 * time.Minute
)

// NewS3Client uses the SDK's usual credentials, region and endpoint. It retries for long enough to outlast a burst of throttling.
func NewS3Client(ctx context.Context) (*s3.Client, error) {
	settings, err := config.LoadDefaultConfig(ctx,
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
			t.MaxIdleConnsPerHost, t.ResponseHeaderTimeout = bucketWorkers, replyTimeout
		})))
	if err != nil {
		return nil, fmt.Errorf("the AWS settings: %w", err)
	}
	// The retryer is set after loading, since giving it to LoadDefaultConfig would make the SDK ignore AWS_MAX_ATTEMPTS.
	settings.Retryer = func() aws.Retryer {
		return retry.NewStandard(func(o *retry.StandardOptions) {
			o.MaxAttempts, o.MaxBackoff, o.RateLimiter = requestTries, maxRequestRest, ratelimit.None
		})
	}
	settings.Credentials = explained{settings.Credentials}
	return s3.NewFromConfig(settings, func(o *s3.Options) {
		if o.BaseEndpoint != nil { // S3 servers other than AWS's seldom have a host name for each bucket, or a region.
			o.UsePathStyle, o.Region = true, cmp.Or(o.Region, "us-east-1")
		}
	}), nil
}

// explained adds advice to the error for missing credentials. The SDK's own error names only the last source that it tried.
type explained struct{ aws.CredentialsProvider }

func (e explained) Retrieve(ctx context.Context) (aws.Credentials, error) {
	found, err := e.CredentialsProvider.Retrieve(ctx)
	if err != nil {
		err = fmt.Errorf("found no AWS credentials: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY: %w", err)
	}
	return found, err
}

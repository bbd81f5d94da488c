package driver_test

import (
	"errors"
	"net/http"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/driver"
)

func TestOutputsThatCannotBeUsedAreRefusedBeforeTheStageStarts(t *testing.T) {
	t.Parallel()
	c := newMemoryCluster(t)
	job := takeOver(t, c, "j")
	for dir, want := range map[string]string{
		"":                  "no output directory",
		"gs://bucket/out":   "give a path, or s3://",
		"s3a://bucket/out":  "give a path, or s3://",
		"file:///out":       "give a path, or s3://",
		"s3:/bucket/out":    "give a path, or s3://",
		"s3://":             "names no bucket",
		"s3:///out":         "names no bucket",
		"s3://key:s@b/out":  "names no bucket",
		"s3://bucket/a//b":  "not a plain prefix",
		"s3://bucket/../b":  "not a plain prefix",
		"s3://bucket/\xffb": "not a plain prefix",
	} {
		_, err := job.Write(driver.Stage{Name: "s", Partitions: 1}, driver.Output{Dir: dir, S3: offline}, nil)
		require.ErrorContains(t, err, want, dir)
	}
	_, err := job.Write(driver.Stage{Name: "s", Partitions: 1, OnExecutors: true}, driver.Output{Dir: "s3://bucket/out", S3: offline}, nil)
	require.ErrorContains(t, err, "needs an Output.WorkDir")
	stages, err := c.ListAllStages(t.Context(), "j")
	require.NoError(t, err)
	require.Empty(t, stages)
}

// offline is a client that sends nothing, in case a bad URL is accepted by mistake.
var offline = s3.New(s3.Options{Region: "none", Retryer: aws.NopRetryer{}, HTTPClient: smithyhttp.ClientDoFunc(func(*http.Request) (*http.Response, error) {
	return nil, errors.New("a request was made")
})})

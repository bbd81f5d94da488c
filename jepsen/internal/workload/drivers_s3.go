package workload

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/s3test"
	"github.com/gavel/gavel/jepsen/internal/history"
)

const (
	// s3Tries is so high that proxyRules never fail them all, so any error of a driver is a finding.
	s3Tries = 20
	s3Rest  = 10 * time.Millisecond
)

// The periods are primes, so that the faults do not keep falling on the same requests of each job.
var proxyRules = []s3test.Rule{
	{Fault: s3test.LoseReply, Every: 29},
	{Fault: s3test.Throttle, Every: 31},
	{Fault: s3test.InternalError, Every: 37},
	{Fault: s3test.ErrorIn200, Every: 13},
}

// ProxyFaults lists the kinds of fault that [DriversOnS3] adds to requests.
func ProxyFaults() (kinds []string) {
	for _, rule := range proxyRules {
		kinds = append(kinds, string(rule.Fault))
	}
	return kinds
}

// DriversOnS3 is the workload of drivers that publish to a server's bucket. Their tasks write under workDir.
func DriversOnS3(server *s3test.Server, workDir string) func(context.Context, Env) error {
	return driversWorkload{
		jobPrefix: DriversOnS3Prefix, onS3: true, newsDelay: 300 * time.Millisecond,
		open: func(name string) (outputStore, error) {
			s := &bucketStore{server: server, proxy: s3test.NewProxy(server.Bucket), prefix: name + "/", workDir: filepath.Join(workDir, name)}
			return s, s.proxy.Set(s3test.Settings{Rules: proxyRules})
		},
	}.work
}

// bucketStore implements outputStore.
type bucketStore struct {
	server          *s3test.Server
	proxy           *s3test.Proxy
	prefix, workDir string

	// These are for the current round.
	uploads       uploadLedger
	driversStruck atomic.Int64
}

func (s *bucketStore) outputFor(d *faultyDriver) driver.Output {
	client := s3.New(s.server.Client(s3Link{s, d}).Options(), func(o *s3.Options) {
		o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) {
			o.MaxAttempts, o.RateLimiter = s3Tries, ratelimit.None
			o.Backoff = retry.BackoffDelayerFunc(func(int, error) (time.Duration, error) { return s3Rest, nil })
		})
	})
	return driver.Output{Dir: "s3://" + s.server.Bucket.Name + "/" + s.prefix, S3: client, WorkDir: s.workDir}
}

// read does not list under _gavel, which grows with each job. Any other directory shows as an empty file.
func (s *bucketStore) read(ctx context.Context) (map[string]string, error) {
	bucket := s.server.Bucket
	// A listing has up to 1,000 keys, and a tenth of that already fails the check.
	listed, err := bucket.Client.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: &bucket.Name, Prefix: &s.prefix, Delimiter: new("/")})
	if err != nil {
		return nil, err
	}
	files := map[string]string{}
	for _, dir := range listed.CommonPrefixes {
		if name := strings.TrimPrefix(*dir.Prefix, s.prefix); name != driver.PrivateDir+"/" {
			files[name] = ""
		}
	}
	for _, entry := range listed.Contents {
		object, err := bucket.Client.GetObject(ctx, &s3.GetObjectInput{Bucket: &bucket.Name, Key: entry.Key})
		if _, gone := errors.AsType[*types.NoSuchKey](err); gone {
			continue // The check will report it as missing.
		} else if err != nil {
			return nil, err
		}
		content, err := io.ReadAll(object.Body)
		if err := errors.Join(err, object.Body.Close()); err != nil {
			return nil, err
		}
		files[strings.TrimPrefix(*entry.Key, s.prefix)] = string(content)
	}
	return files, nil
}

// endRound aborts the uploads that it has recorded, as a lifecycle rule would, so that each is judged once.
func (s *bucketStore) endRound(ctx context.Context, record *history.Output) error {
	pending, err := s.server.Bucket.Uploads(ctx, s.prefix)
	if err != nil {
		return err
	}
	counts := s.proxy.Counts()
	s.proxy.ResetCounts()
	record.Bucket = &history.Bucket{
		Requests: counts.Operations, ProxyFaults: map[string]int{}, DriversStruck: int(s.driversStruck.Swap(0)), Uploads: s.uploads.settle(pending),
	}
	for fault, count := range counts.Faults {
		record.Bucket.ProxyFaults[string(fault)] = count
	}
	return s.server.Bucket.AbortUploads(ctx, s.prefix)
}

func (s *bucketStore) remove() error {
	s.proxy.CloseIdleConnections()
	return os.RemoveAll(s.workDir)
}

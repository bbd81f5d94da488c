package check_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/jepsen/internal/check"
	"github.com/gavel/gavel/jepsen/internal/history"
	"github.com/gavel/gavel/jepsen/internal/workload"
)

// violationsOnS3 judges a sound run of one round, after a change to it.
func violationsOnS3(t *testing.T, change func(*history.History, *history.Bucket)) string {
	bucket := &history.Bucket{Requests: map[string]int{"PutObject": 1}, ProxyFaults: map[string]int{}, DriversStruck: 1}
	for _, fault := range workload.ProxyFaults() {
		bucket.ProxyFaults[fault] = 1
	}
	h := &history.History{
		Run:     history.Run{Workloads: []string{"drivers-s3"}, Faulty: time.Second, Healed: time.Second},
		Faults:  []history.Fault{{}},
		Outputs: []history.Output{{Job: workload.DriversOnS3Prefix + "1"}, {Job: workload.DriversOnS3Prefix + "1", Bucket: bucket}},
	}
	change(h, bucket)
	var violations []string
	for _, finding := range check.All(t.Context(), h, 0) {
		if !strings.Contains(finding.Check, "hashes") {
			violations = append(violations, finding.Violations...)
		}
	}
	return strings.Join(violations, "\n")
}

func TestOnlyUploadsThatNoDriverCouldAbortMayStay(t *testing.T) {
	for upload, allowed := range map[history.Upload]bool{
		{ReplyLost: true}:  true,
		{DriverDied: true}: true,
		{HasPart: true, Recorded: true, NeverResumed: true}: true,
		{}:                                 false,
		{DriverDied: true, Recorded: true}: false,
		{DriverDied: true, HasPart: true}:  false,
		{HasPart: true, Recorded: true}:    false,
	} {
		violations := violationsOnS3(t, func(_ *history.History, b *history.Bucket) { b.Uploads = []history.Upload{upload} })
		require.Equal(t, allowed, violations == "", "%+v: %s", upload, violations)
	}
}

func TestRunOnS3FailsWithACopyOrTooLittleTraffic(t *testing.T) {
	for want, spoil := range map[string]func(*history.History, *history.Bucket){
		"1 copy requests":                  func(_ *history.History, b *history.Bucket) { b.Requests["CopyObject"] = 1 },
		"2 copy requests":                  func(_ *history.History, b *history.Bucket) { b.Requests["UploadPartCopy"] = 2 },
		"0 drivers struck":                 func(_ *history.History, b *history.Bucket) { b.DriversStruck = 0 },
		"0 S3 faults of the kind throttle": func(_ *history.History, b *history.Bucket) { delete(b.ProxyFaults, "throttle") },
		"0 outputs on S3 before healing":   func(h *history.History, _ *history.Bucket) { h.Outputs[0].End = time.Minute },
	} {
		require.Contains(t, violationsOnS3(t, spoil), want)
	}
}

package check

import (
	"fmt"

	"github.com/gavel/gavel/jepsen/internal/history"
)

// cleanBucket checks what publishing to S3 costs: nothing is copied, and no upload stays that a driver could have aborted.
func cleanBucket(h *history.History) history.Finding {
	finding := history.Finding{Check: "no copy, and no upload left"}
	var requests, unrecorded, neverResumed int
	for _, output := range h.Outputs {
		if output.Bucket == nil {
			continue
		}
		for _, count := range output.Bucket.Requests {
			requests += count
		}
		if copies := output.Bucket.Requests["CopyObject"] + output.Bucket.Requests["UploadPartCopy"]; copies > 0 {
			finding.Violations = append(finding.Violations, fmt.Sprintf("%s: there were %d copy requests", output.Job, copies))
		}
		for _, u := range output.Bucket.Uploads {
			switch {
			case !u.HasPart && !u.Recorded && (u.ReplyLost || u.DriverDied):
				unrecorded++ // No record ties the upload to a job.
			case u.NeverResumed:
				neverResumed++ // No job aborts another job's uploads.
			default:
				finding.Violations = append(finding.Violations, fmt.Sprintf("%s: an upload is still pending: %+v", output.Job, u))
			}
		}
	}
	finding.Summary = fmt.Sprintf("%d requests to S3; by design, %d empty uploads stayed that were never recorded, and %d of jobs that were never resumed",
		requests, unrecorded, neverResumed)
	return finding
}

// s3Traffic is how much the workload on S3 gave the checks to judge.
type s3Traffic struct {
	outputsBeforeHealing, driversStruck int
	proxyFaults                         map[string]int
}

func trafficOnS3(h *history.History) s3Traffic {
	traffic := s3Traffic{proxyFaults: map[string]int{}}
	for _, output := range h.Outputs {
		if output.Bucket != nil {
			traffic.driversStruck += output.Bucket.DriversStruck
			for fault, count := range output.Bucket.ProxyFaults {
				traffic.proxyFaults[fault] += count
			}
		} else if workloadOf(output) == driversOnS3 && (h.Run.Healed == 0 || output.End < h.Run.Healed) {
			traffic.outputsBeforeHealing++
		}
	}
	return traffic
}

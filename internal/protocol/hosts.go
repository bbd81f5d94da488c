package protocol

import (
	"cmp"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// HostName is the form in which hosts' names are compared. Only ASCII letters are put in lower case, as in DNS:
// Unicode's tables change between Go releases, and replicas must agree.
func HostName(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			r += 'a' - 'A'
		}
		return r
	}, strings.TrimRight(name, "."))
}

// Policy is a job's settings, with the defaults filled in. Replicas act on the defaults, so they are part of the log's format.
type Policy struct {
	Blacklist, Cleanup, Excuse          bool
	BlacklistFor, Threshold, DrainGrace time.Duration
	MaxConsecutiveAttempts, MaxAttempts int32
}

// PolicyOf takes nil for the defaults.
func PolicyOf(s *gavelv1.JobSettings) Policy {
	s = cmp.Or(s, &gavelv1.JobSettings{})
	return Policy{
		Blacklist:              s.BlacklistDecommissioning == nil || s.GetBlacklistDecommissioning(),
		Cleanup:                s.CleanupExpiredHost == nil || s.GetCleanupExpiredHost(),
		Excuse:                 s.IgnoreDecommissionFetchFailure == nil || s.GetIgnoreDecommissionFetchFailure(),
		BlacklistFor:           DurationOr(s.GetBlacklistDecommissioningTimeout(), time.Hour),
		Threshold:              DurationOr(s.GetDecommissioningTimeoutThreshold(), 20*time.Second),
		DrainGrace:             DurationOr(s.GetDrainGrace(), 5*time.Minute),
		MaxConsecutiveAttempts: cmp.Or(s.GetMaxConsecutiveStageAttempts(), 4),
		MaxAttempts:            cmp.Or(s.GetMaxStageAttempts(), 100),
	}
}

// DurationOr returns d, or unset if d is nil. A zero duration stays zero.
func DurationOr(d *durationpb.Duration, unset time.Duration) time.Duration {
	if d == nil {
		return unset
	}
	return d.AsDuration()
}

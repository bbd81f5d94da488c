// Package notice finds out that hosts are about to go: this host, from its cloud or a local file, and a cluster's hosts, from YARN.
//
// Callers act on the absence of a notice too, by putting hosts back to work. So whatever is unclear is an error, never
// an empty answer.
package notice

import (
	"context"
	"os"
	"strings"
	"time"
)

const (
	// Never is a Timeout that means no deadline. Any negative value does.
	Never time.Duration = -1
	// DefaultTimeout stands in when a notice gives no time. It is YARN's default.
	DefaultTimeout = time.Hour
)

// Notice says that this host is about to go.
type Notice struct {
	// ID is the same for as long as the notice is, even if the polling process restarts. It changes with the deadline.
	ID string
	// Reason is short, and for people.
	Reason string
	// Timeout is the time left from now: 0 if the deadline is past, or Never.
	Timeout time.Duration
}

// Source is a place to look for a notice.
type Source struct {
	// Name is "ec2", "gce", "azure" or "file".
	Name string
	// Interval is how often to poll.
	Interval time.Duration
	// Poll returns nil, nil only if there is certainly no notice, which withdraws an earlier notice. After an error, an
	// earlier notice still stands. Call it from one goroutine.
	Poll func(ctx context.Context) (*Notice, error)
}

func timeLeft(deadline time.Time) time.Duration {
	return max(time.Until(deadline), 0)
}

// thisBoot makes an ID for a notice that has no name or time of its own. Withdrawn IDs are remembered, so without the
// boot id a machine that was stopped and started again could never give the same notice twice. Only Linux has a boot id.
func thisBoot(kind string) string {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return kind
	}
	return kind + "/" + strings.TrimSpace(string(id))
}

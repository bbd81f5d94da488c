// Package poll repeats work on a timer.
package poll

import (
	"context"
	"time"
)

const untilInterval = 2 * time.Millisecond

// Every calls do after each interval, until the context ends.
func Every(ctx context.Context, interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			do()
		}
	}
}

// Until tells whether a condition came to hold within the timeout.
func Until(ctx context.Context, timeout time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(timeout); !holds(); time.Sleep(untilInterval) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
	}
	return true
}

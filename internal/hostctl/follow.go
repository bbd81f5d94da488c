package hostctl

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/internal/brief"
)

const (
	// ShownInWarning is how many of an outcome's Unknown or Skipped a warning names.
	ShownInWarning = 10

	maxRememberedProblems = 32
)

// Follow syncs until the context ends, and shows each sync that changed a host. It logs each problem once, until a sync
// succeeds again.
func (c Cluster) Follow(ctx context.Context, source Source, interval time.Duration, logger hclog.Logger, show func(Outcome)) {
	var logged, skipped []string
	for first := true; ; first = false {
		outcome, err := c.Sync(ctx, source)
		if len(outcome.Hosts) > 0 {
			show(outcome)
		}
		if err == nil && !slices.Equal(skipped, outcome.Skipped) {
			if skipped = outcome.Skipped; len(skipped) > 0 {
				logger.Warn("skipping entries of the list", "source", source.Name, "entries", brief.List(skipped, "; ", ShownInWarning))
			}
		}
		switch {
		case ctx.Err() != nil:
		case err == nil && (first || len(logged) > 0):
			logger.Info("in sync", "source", source.Name)
			logged = nil
		case err != nil && !slices.Contains(logged, problemOf(err)):
			logger.Error("cannot sync; still trying", "source", source.Name, "error", err)
			logged = append(logged[max(0, len(logged)+1-maxRememberedProblems):], problemOf(err))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
	}
}

// localPort is in the error of a connection that broke: "read tcp 10.0.0.1:40312->10.0.0.2:8088".
var localPort = regexp.MustCompile(`:\d+->`)

// problemOf leaves out of an error what differs from one try to the next.
func problemOf(err error) string {
	if errors.Is(err, client.ErrUnknown) {
		return client.ErrUnknown.Error() // The rest is about whichever server was tried last.
	}
	return localPort.ReplaceAllString(err.Error(), "->")
}

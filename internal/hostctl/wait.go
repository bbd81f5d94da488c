package hostctl

import (
	"context"
	"fmt"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/hostwatch"
)

// lookInterval is how often to poll the jobs that the drains wait for, since changes in those wake no watcher.
const lookInterval = 2 * time.Second

// AwaitGone returns once hosts that were given notice are all gone. It keeps waiting through any outage of the cluster.
// After each read it shows the hosts that have gone and, now and then, what the first hundred of the others wait for.
//
// The caller may switch the machines off next. So AwaitGone fails if a host is active again, even one that had already gone.
func (c Cluster) AwaitGone(ctx context.Context, names []string, show func([]*gavelv1.Host)) ([]*gavelv1.Host, error) {
	watcher := hostwatch.New(c.Client, names...)
	for nextLook := time.Now(); ; {
		known, err := watcher.Next(ctx, max(time.Until(nextLook), 0))
		if err != nil {
			return nil, err
		}
		var gone []*gavelv1.Host
		var draining []string
		for _, name := range names {
			switch host := known[name]; {
			case isActive(host):
				return nil, fmt.Errorf("host %q is active again: it was recommissioned, or has rebooted", name)
			case host.GetState() == gavelv1.HostState_HOST_STATE_DECOMMISSIONING:
				draining = append(draining, name)
			default:
				gone = append(gone, host)
			}
		}
		if show(gone); len(draining) == 0 {
			return gone, nil
		} else if time.Now().Before(nextLook) {
			continue
		}
		waiting, err := watcher.Draining(ctx, draining[:min(len(draining), fsm.MaxNamedHosts)])
		if err != nil {
			return nil, err
		}
		show(waiting)
		nextLook = time.Now().Add(lookInterval)
	}
}

// AwaitNotice returns once a host is leaving or gone. It fails if its agent has not said so within Patience.
func (c Cluster) AwaitNotice(ctx context.Context, name string) error {
	patience, cancel := context.WithTimeout(ctx, c.Patience)
	defer cancel()
	watcher := hostwatch.New(c.Client, name)
	var last *gavelv1.Host
	for answered := false; isActive(last); answered = true {
		known, err := watcher.Next(patience, lookInterval)
		switch {
		case err == nil:
			last = known[name]
		case !answered || ctx.Err() != nil:
			return err
		case last.GetAgentState() != gavelv1.AgentState_AGENT_STATE_ALIVE:
			return fmt.Errorf("the servers have no notice after %v, and know of no running agent for host %q", c.Patience, name)
		default:
			return fmt.Errorf("the agent of host %q has given no notice after %v: it must watch the same file, and be able to read it", name, c.Patience)
		}
	}
	return nil
}

// isActive is true for nil, which is a host that was never mentioned.
func isActive(host *gavelv1.Host) bool {
	return host == nil || host.GetState() == gavelv1.HostState_HOST_STATE_ACTIVE
}

package hostctl

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// lookInterval is for the counts of outputs, whose changes wake no watcher.
const lookInterval = 2 * time.Second

// AwaitGone returns once hosts that were given notice are all gone, and shows them after each look. It outlasts any
// outage of the cluster.
//
// The caller may switch the machines off next. So it fails if one is active again, even one that had already gone.
func (c Cluster) AwaitGone(ctx context.Context, names []string, show func([]*gavelv1.Host)) (hosts []*gavelv1.Host, _ error) {
	err := c.watch(ctx, func(known map[string]*gavelv1.Host) (done bool, _ error) {
		hosts, done = nil, true
		for _, name := range names {
			host := known[name]
			if isActive(host) {
				return false, fmt.Errorf("host %q is active again: it was recommissioned, or has rebooted", name)
			}
			hosts, done = append(hosts, host), done && host.GetState() != gavelv1.HostState_HOST_STATE_DECOMMISSIONING
		}
		show(hosts)
		return done, nil
	})
	if err != nil {
		return nil, err
	}
	return hosts, nil
}

// AwaitNotice returns once a host is leaving or gone. It fails if its agent has not said so within Patience.
func (c Cluster) AwaitNotice(ctx context.Context, name string) error {
	patience, cancel := context.WithTimeout(ctx, c.Patience)
	defer cancel()
	var last *gavelv1.Host
	answered := false
	err := c.watch(patience, func(known map[string]*gavelv1.Host) (bool, error) {
		last, answered = known[name], true
		return !isActive(last), nil
	})
	switch {
	case err == nil || !answered || ctx.Err() != nil:
		return err
	case last.GetAgentState() != gavelv1.AgentState_AGENT_STATE_ALIVE:
		return fmt.Errorf("the servers have no notice after %v, and know of no running agent for host %q", c.Patience, name)
	default:
		return fmt.Errorf("the agent of host %q has given no notice after %v: it must watch the same file, and be able to read it", name, c.Patience)
	}
}

// isActive holds for nil, which is a host that was never mentioned.
func isActive(host *gavelv1.Host) bool {
	return host == nil || host.GetState() == gavelv1.HostState_HOST_STATE_ACTIVE
}

func (c Cluster) watch(ctx context.Context, look func(map[string]*gavelv1.Host) (done bool, _ error)) error {
	for {
		list, err := c.Client.ListAllHosts(ctx, &gavelv1.ListHostsRequest{})
		if err != nil {
			return err
		}
		if done, err := look(byName(list)); done || err != nil {
			return err
		}
		next := &gavelv1.ListHostsRequest{AfterRevision: list.GetRevision(), Wait: durationpb.New(lookInterval), PageSize: 1}
		if _, err := c.Client.ListHosts(ctx, next); err != nil {
			return err
		}
	}
}

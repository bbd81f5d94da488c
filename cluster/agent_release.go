package cluster

import (
	"context"
	"errors"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/internal/hostwatch"
)

const releaseWatchTime = 3 * time.Second

// ErrAgentClosed ends the waits of an agent that was closed.
var ErrAgentClosed = errors.New("the agent was closed")

// AwaitRelease returns nil once the host is decommissioned, whoever gave notice, and may then be switched off. It gives
// no notice itself, and outlasts any outage of the servers. It fails if the context ends, the agent is closed, or the
// servers refuse its credentials.
//
// Before it trusts that state, it waits until the servers have recorded this agent's report. The state may date from an earlier
// agent, and a reboot or a withdrawn notice makes the host active again.
func (a *Agent) AwaitRelease(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(a.life, func() { cancel(ErrAgentClosed) })()
	if a.life.Err() != nil {
		return ErrAgentClosed
	}
	c, err := client.New(a.servers)
	if err != nil {
		return err
	}
	defer c.Close()
	if err = a.awaitRelease(ctx, hostwatch.New(c, a.host)); err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (a *Agent) awaitRelease(ctx context.Context, watcher *hostwatch.Watcher) error {
	for {
		hosts, err := watcher.Next(ctx, releaseWatchTime)
		if err != nil {
			return err
		} else if !isReleased(hosts[a.host]) {
			continue
		}
		switch recorded, told := a.running.IsRecorded(ctx, hosts[a.host]); {
		case recorded:
			// The list may predate the recording of the report, so read it again.
			if hosts, err = watcher.Next(ctx, 0); err != nil || isReleased(hosts[a.host]) {
				return err
			}
		case !told && !hasEnded(hosts[a.host].GetAgentState()): // A stopped or dead agent on record is an earlier one.
			return nil
		}
	}
}

func isReleased(host *gavelv1.Host) bool {
	return host.GetState() == gavelv1.HostState_HOST_STATE_DECOMMISSIONED
}

func hasEnded(agent gavelv1.AgentState) bool {
	return agent == gavelv1.AgentState_AGENT_STATE_STOPPED || agent == gavelv1.AgentState_AGENT_STATE_DEAD
}

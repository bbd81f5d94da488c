package agent

import (
	"context"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/wire"
)

// IsBootCurrent tells whether the cluster's record of the host is of this boot, so that hearing this agent will not reset
// it. told is false if only servers of the first release answer, which do not say.
func (a *Agent) IsBootCurrent(ctx context.Context) (current, told bool) {
	own := a.link.report.agent.GetBoot()
	if own == 0 {
		return true, true
	}
	remote := wire.NewRemoteVia(a.link.Dial, a.link.Credentials)
	defer remote.Close()
	answers, _ := a.link.survey(ctx, remote, &gavelv1.GetStatusRequest{Host: a.link.Host})
	for _, server := range answers {
		if server.HostBoot != nil {
			told = true
			// A follower may know of no boot only because it is behind.
			current = current || server.GetHostBoot() == own || server.GetHostBoot() == 0 && server.GetRole() == gavelv1.Role_ROLE_LEADER
		}
	}
	return current, told || len(answers) == 0
}

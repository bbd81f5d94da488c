package agent

import (
	"context"
	"slices"
	"strings"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/wire"
	"github.com/gavel/gavel/notice"
)

// IsRecorded tells whether the servers have recorded this agent's latest report. Until then the host's state may come from an
// earlier agent, and be one that a new boot id or a withdrawn notice is about to undo. told is false if only servers of the first
// release answer, since those do not say which agent they have recorded.
func (a *Agent) IsRecorded(ctx context.Context, host *gavelv1.Host) (recorded, told bool) {
	if slices.ContainsFunc(host.GetNotices(), a.hasYetToCheck) {
		return false, true
	}
	own := a.link.report.describe()
	remote := wire.NewRemoteVia(a.link.Dial, a.link.Credentials)
	defer remote.Close()
	answers, _ := a.link.survey(ctx, remote, &gavelv1.GetStatusRequest{Host: a.link.Host})
	for _, server := range answers {
		switch last := server.GetHostAgent(); {
		case last == nil:
			continue
		case last.GetName() == "": // A follower may know of none only because it is behind.
			recorded = recorded || server.GetRole() == gavelv1.Role_ROLE_LEADER
		case last.GetName() == own.GetName():
			recorded = recorded || last.GetSequence() >= own.GetSequence()
		default: // The host has two agents, and the servers keep the one that started later on record.
			recorded = recorded || last.GetStartedUnixNanos() > own.GetStartedUnixNanos() && last.GetBoot() == own.GetBoot()
		}
		told = true
	}
	return recorded, told || len(answers) == 0
}

// hasYetToCheck tells whether a notice is from one of this agent's sources, which has not answered since the agent started.
func (a *Agent) hasYetToCheck(n *gavelv1.Notice) bool {
	name, ofAgent := strings.CutPrefix(n.GetSource(), fsm.AgentSourcePrefix)
	return ofAgent && slices.ContainsFunc(a.link.Sources, func(s notice.Source) bool { return s.Name == name }) && !a.link.report.hasAnswered(name)
}

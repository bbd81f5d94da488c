package hostctl

import (
	"fmt"
	"slices"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/notice"
)

// directory tells which host a name stands for, and remembers each choice that was not obvious.
type directory struct {
	byName, byAlias map[string]*gavelv1.Host
	// ownSource is the source that is being synced, if any. It may have given notice under a name before that name was
	// known to be an alias, and such a notice must not keep the name from resolving to the alias's host.
	ownSource string
	// matches is by the host that was chosen.
	matches map[string][]string
}

func newDirectory(list *gavelv1.ListHostsResponse, ownSource string) directory {
	d := directory{byName: byName(list), byAlias: map[string]*gavelv1.Host{}, ownSource: ownSource, matches: map[string][]string{}}
	for _, host := range list.GetHosts() {
		for _, alias := range host.GetAliases() {
			d.byAlias[alias] = host
		}
	}
	return d
}

// resolve gives the name by which the cluster knows a host.
func (d directory) resolve(name string) string {
	name = protocol.HostName(name)
	for _, spelling := range protocol.Spellings(name) {
		switch owner := d.byAlias[spelling]; {
		case owner == nil || owner.GetHost() == name:
		case d.isBareMention(d.byName[name]):
			d.note(owner.GetHost(), fmt.Sprintf("%q is an alias of host %q, and stands for it", name, owner.GetHost()))
			return owner.GetHost()
		default:
			d.note(name, fmt.Sprintf("%q stands for the host of that name, although it is also an alias of host %q", name, owner.GetHost()))
		}
	}
	return name
}

// isBareMention is true for nil, and for a host with no agent, notice or bar. Any call that names a host leaves such a
// record behind.
func (d directory) isBareMention(host *gavelv1.Host) bool {
	return host.GetAgentState() == gavelv1.AgentState_AGENT_STATE_UNSPECIFIED &&
		!slices.ContainsFunc(host.GetNotices(), func(n *gavelv1.Notice) bool { return n.GetSource() != d.ownSource }) &&
		!slices.ContainsFunc(host.GetExclusions(), func(e *gavelv1.Exclusion) bool {
			return e.GetCause() == gavelv1.ExclusionCause_EXCLUSION_CAUSE_OPERATOR || e.GetCause() == gavelv1.ExclusionCause_EXCLUSION_CAUSE_JOB
		})
}

// resolveAll gives each host once.
func (d directory) resolveAll(names []string) (hosts []string) {
	seen := map[string]bool{}
	for _, name := range names {
		if host := d.resolve(name); !seen[host] {
			hosts, seen[host] = append(hosts, host), true
		}
	}
	return hosts
}

// resolveLeaving gives each host once, with the shortest timeout that is listed under any of its names.
func (d directory) resolveLeaving(entries []notice.Leaving) (leaving []notice.Leaving) {
	places := map[string]int{}
	for _, entry := range entries {
		entry.Host = d.resolve(entry.Host)
		if i, seen := places[entry.Host]; !seen {
			places[entry.Host], leaving = len(leaving), append(leaving, entry)
		} else if old := leaving[i].Timeout; old < 0 || entry.Timeout >= 0 && entry.Timeout < old {
			leaving[i] = entry
		}
	}
	return leaving
}

func (d directory) note(host, match string) {
	if !slices.Contains(d.matches[host], match) {
		d.matches[host] = append(d.matches[host], match)
	}
}

// describeMatches covers only the hosts that are changed, since a sync resolves every host's name.
func (d directory) describeMatches(requests []hostRequest) (matches []string) {
	for _, request := range requests {
		matches = append(matches, d.matches[request.GetHost()]...)
	}
	return matches
}

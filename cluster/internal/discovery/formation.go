package discovery

import (
	"fmt"
	"maps"
	"slices"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// survey is what each API address said of itself. It holds nil for one that did not answer.
type survey map[string]*gavelv1.GetStatusResponse

// step is what a server without a cluster should do. Exactly one field is set.
type step struct {
	join  string
	found []string
	wait  string
}

// nextStep is the rule that makes one cluster out of servers started in any order. A server joins an existing cluster if it finds
// one. A cluster is founded only when every server that is named or was ever met has answered, has no cluster, and has met the same
// others. The lowest id then founds alone, and the rest join it.
func nextStep(self *gavelv1.GetStatusResponse, others survey) step {
	addresses := slices.Sorted(maps.Keys(others))
	var member string
	for _, address := range addresses {
		switch id := others[address].GetClusterId(); {
		case id == "":
		case others[address].GetRole() == gavelv1.Role_ROLE_JOINING:
			return waitFor("waiting for %s to start", address)
		case member == "":
			member = address
		case id != others[member].GetClusterId():
			return waitFor("%s and %s are of different clusters, so this server joins neither", member, address)
		}
	}
	if member != "" {
		if others[member].GetSolitary() && self.GetExpect() > 1 {
			return waitFor("%s is a cluster of one, and this server expects %d: to grow that cluster, leave out --expect; to found a new one, start that server on an empty directory", member, self.GetExpect())
		}
		return step{join: others[member].GetClusterId()}
	}

	if silent := slices.DeleteFunc(slices.Clone(addresses), func(a string) bool { return others[a] != nil }); len(silent) > 0 {
		return waitFor("waiting for an answer from %v: a cluster is founded only when every server has answered", silent)
	}
	ids := memberIDs(self)
	if self.GetExpect() == 0 {
		return waitFor("none of the servers to join has a cluster, and this server will not found one unless told how many servers to expect")
	}
	for _, address := range addresses {
		if other := others[address]; other.GetExpect() != self.GetExpect() {
			return waitFor("this server expects %d servers and %s expects %d", self.GetExpect(), address, other.GetExpect())
		} else if !slices.Equal(memberIDs(other), ids) {
			return waitFor("waiting for gossip with %s, at %s", address, other.GetGossipAddress())
		}
	}
	switch {
	case len(ids) < int(self.GetExpect()):
		return waitFor("found %d of the %d expected servers", len(ids), self.GetExpect())
	case ids[0] != self.GetId():
		return waitFor("waiting for server %s to found the cluster", ids[0])
	}
	return step{found: ids}
}

func waitFor(format string, args ...any) step {
	return step{wait: fmt.Sprintf(format, args...)}
}

func memberIDs(status *gavelv1.GetStatusResponse) []string {
	var ids []string
	for _, member := range status.GetMembers() {
		ids = append(ids, member.GetId())
	}
	return ids
}

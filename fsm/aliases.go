package fsm

import (
	"slices"
	"time"

	"github.com/gavel/gavel/internal/protocol"
)

// keepAliases is how long a gone host keeps its aliases once its agent has ended. Drivers have seen it go by then, and
// the next machine with that address may have no agent to take the alias over.
const keepAliases = 10 * time.Minute

// takeAliases gives a host the other names that its agent has reported, and takes each from any host that had it.
// Addresses are reused, as by a pod that starts after another has gone.
func (s *State) takeAliases(h *host, reported []string) {
	var aliases []string
	for _, alias := range reported {
		if alias = protocol.HostName(alias); alias != h.name && !slices.Contains(aliases, alias) {
			aliases = append(aliases, alias)
		}
	}
	for _, alias := range aliases {
		if former, ok := s.hostsByAlias.Get(alias); ok && former != h {
			s.setAliases(former, slices.DeleteFunc(slices.Clone(former.aliases), func(other string) bool { return other == alias }))
			s.hostChanged(former)
		}
	}
	s.setAliases(h, aliases)
	for _, alias := range aliases {
		if mentioned := s.findHost(alias); mentioned != nil && mentioned.agent == nil && !h.gone() {
			s.adoptOutputs(h, mentioned)
		}
	}
}

// adoptOutputs moves to a host the shuffle outputs that were committed under its alias, before drivers knew that the
// name was an alias.
func (s *State) adoptOutputs(h, alias *host) {
	for _, sh := range alias.shuffles.Values() {
		for _, partition := range sh.partitions.Keys() {
			sl := sh.stage.slots.get(partition)
			s.unindexOutput(sh.job, sh.stage, &sl)
			sl.host = h.name
			s.setSlot(sh.job, sh.stage, sl)
		}
	}
	s.endIfOver(alias)
}

func (s *State) setAliases(h *host, aliases []string) {
	for _, alias := range h.aliases {
		s.hostsByAlias.Delete(alias)
	}
	h.aliases = aliases
	for _, alias := range aliases {
		s.hostsByAlias.Set(alias, h)
	}
}

package fsm

import (
	"slices"

	"github.com/gavel/gavel/internal/protocol"
)

// claimAliases gives a host the other names that its agent has reported, and takes each from any host that had it.
// Addresses are reused, as by a pod that starts after another has gone.
func (s *State) claimAliases(h *host, reported []string) {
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

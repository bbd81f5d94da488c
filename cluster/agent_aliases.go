package cluster

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/gavel/gavel/cluster/internal/agent"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/gossip"
	"github.com/gavel/gavel/internal/protocol"
)

// spellAliases gives every spelling once, so that a driver need only compare names.
func spellAliases(host string, given []string) (aliases []string) {
	for _, alias := range given {
		for _, spelling := range protocol.Spellings(alias) {
			if spelling != host && !slices.Contains(aliases, spelling) {
				aliases = append(aliases, spelling)
			}
		}
	}
	return aliases
}

// checkAliases leaves room for a notice from every source. If the report outgrew gossip's metadata, gossip would carry none of the
// notices.
func checkAliases(host string, aliases, sources []string) error {
	for _, alias := range aliases {
		if alias == "" || strings.ContainsFunc(alias, func(r rune) bool { return r == utf8.RuneError || r == ' ' || r == ',' || !unicode.IsPrint(r) }) {
			return fmt.Errorf("an alias must be one name or address, and %q is not", alias)
		}
	}
	if len(aliases) > fsm.MaxAliases {
		return fmt.Errorf("there are %d aliases, with each spelling of an IPv6 address, and the limit is %d", len(aliases), fsm.MaxAliases)
	}
	if excess := agent.LargestReportBytes(host, aliases, sources) - gossip.MaxMetaBytes; excess > 0 && len(aliases) > 0 {
		return fmt.Errorf("the host's name and aliases are %d bytes too long for the %d that gossip carries: give fewer or shorter aliases", excess, gossip.MaxMetaBytes)
	}
	return nil
}

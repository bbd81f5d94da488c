package protocol

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Spellings gives a name in the form of HostName, followed by the other ways in which programs write it. Only an IPv6
// address has any: Go and Kubernetes shorten it, Spark puts it in brackets, and Java writes out its zeros.
func Spellings(name string) []string {
	spellings := []string{HostName(name)}
	address, err := netip.ParseAddr(strings.Trim(spellings[0], "[]"))
	if err != nil || !address.Is6() {
		return spellings
	}
	address = address.WithZone("") // A zone means nothing on another machine.
	var groups []string
	for pair := range slices.Chunk(address.AsSlice(), 2) {
		groups = append(groups, fmt.Sprintf("%x", int(pair[0])<<8|int(pair[1])))
	}
	for _, other := range []string{address.String(), "[" + address.String() + "]", "[" + strings.Join(groups, ":") + "]"} {
		if !slices.Contains(spellings, other) {
			spellings = append(spellings, other)
		}
	}
	return spellings
}

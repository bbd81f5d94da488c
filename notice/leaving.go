package notice

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Leaving is a host that YARN is taking away.
type Leaving struct {
	// Host is in lower case, without a final dot.
	Host string
	// Timeout is the length of the whole drain, or Never. With 0 the host has gone.
	Timeout time.Duration
}

const maxHostBytes = 253

// hostPattern allows underscores, which DNS forbids and container platforms use.
var hostPattern = regexp.MustCompile(`^\w[\w-]*(\.\w[\w-]*)*$`)

func canonicalHost(name string) string {
	return strings.ToLower(strings.TrimSuffix(name, "."))
}

func parseHost(word string) (string, error) {
	host := canonicalHost(word)
	if _, err := netip.ParseAddr(host); err == nil {
		return host, nil
	}
	// Digits alone are a timeout in the wrong place, or part of an address.
	if len(host) > maxHostBytes || !hostPattern.MatchString(host) || strings.Trim(host, ".0123456789") == "" {
		return "", fmt.Errorf("%.100q is not a host name or an IP address", word)
	}
	return host, nil
}

func sortedLeaving(timeouts map[string]time.Duration) []Leaving {
	var leaving []Leaving
	for _, host := range slices.Sorted(maps.Keys(timeouts)) {
		leaving = append(leaving, Leaving{Host: host, Timeout: timeouts[host]})
	}
	return leaving
}

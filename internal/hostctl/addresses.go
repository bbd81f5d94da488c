package hostctl

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/notice"
)

const (
	lookupsAtOnce = 32
	// lookupPatience is for all of one sync's look-ups.
	lookupPatience = 20 * time.Second
)

// resolver is what is needed of a net.Resolver.
type resolver interface {
	LookupAddr(ctx context.Context, address string) ([]string, error)
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// matchAddresses replaces each IP address with the hosts whose names resolve to it, since YARN drains those hosts.
// It tries the hosts that the cluster knows, and the address's own names. A list with no address costs no look-up.
func matchAddresses(ctx context.Context, names resolver, leaving []notice.Leaving, known []string) report {
	timeouts, addresses := map[string]time.Duration{}, map[netip.Addr]notice.Leaving{}
	for _, entry := range leaving {
		if address, err := netip.ParseAddr(entry.Host); err == nil {
			addresses[address.Unmap()] = entry
		} else {
			timeouts[entry.Host] = entry.Timeout
		}
	}
	unresolved := map[string]bool{}
	// A host whose name did not resolve may be at one of the addresses, so it keeps its notice.
	found := report{leaving: leaving, isBack: func(host string) bool { return !unresolved[host] }}
	if len(addresses) == 0 {
		return found
	}

	ctx, cancel := context.WithTimeout(ctx, lookupPatience)
	defer cancel()
	candidates := slices.Concat(known, namesOf(ctx, names, slices.Collect(maps.Keys(addresses))))
	slices.Sort(candidates)
	candidates = slices.Compact(candidates)
	answers, errs := lookUp(candidates, func(host string) ([]netip.Addr, error) { return names.LookupNetIP(ctx, "ip", host) })
	matched := map[netip.Addr]bool{}
	for i, host := range candidates {
		if failure, ok := errors.AsType[*net.DNSError](errs[i]); errs[i] != nil && (!ok || !failure.IsNotFound) {
			unresolved[host] = true
			found.skipped = append(found.skipped, fmt.Sprintf("%q is left as it is, since its name cannot be resolved now", host))
		}
		for _, address := range answers[i] {
			if entry, listed := addresses[address.Unmap()]; listed {
				if _, byName := timeouts[host]; !byName {
					timeouts[host] = entry.Timeout
				}
				matched[address.Unmap()] = true
			}
		}
	}
	for address, entry := range addresses {
		if !matched[address] { // Drivers may know the host by its address.
			timeouts[entry.Host] = entry.Timeout
		}
	}
	found.leaving = nil
	for _, host := range slices.Sorted(maps.Keys(timeouts)) {
		found.leaving = append(found.leaving, notice.Leaving{Host: host, Timeout: timeouts[host]})
	}
	return found
}

// namesOf does reverse look-ups, and ignores failures. A host that already has a notice is known, and needs no look-up
// of this kind.
func namesOf(ctx context.Context, names resolver, addresses []netip.Addr) (hosts []string) {
	answers, _ := lookUp(addresses, func(address netip.Addr) ([]string, error) { return names.LookupAddr(ctx, address.String()) })
	for _, host := range slices.Concat(answers...) {
		hosts = append(hosts, protocol.HostName(host))
	}
	return hosts
}

func lookUp[Question, Answer any](questions []Question, ask func(Question) (Answer, error)) ([]Answer, []error) {
	answers, errs := make([]Answer, len(questions)), make([]error, len(questions))
	var group errgroup.Group
	group.SetLimit(lookupsAtOnce)
	for i, question := range questions {
		group.Go(func() error {
			answers[i], errs[i] = ask(question)
			return nil
		})
	}
	_ = group.Wait() // The errors are in errs.
	return answers, errs
}

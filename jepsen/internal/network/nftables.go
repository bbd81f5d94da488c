package network

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
)

// checkOwnNamespace keeps the rules away from a real machine's firewall.
func checkOwnNamespace() error {
	interfaces, err := net.Interfaces()
	if slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 }) {
		return errors.New("nftables is used only in a network namespace that has nothing but loopback")
	}
	return err
}

// program replaces all the rules in one step. The caller holds the lock.
func (n *Network) program() error {
	if !n.firewall {
		return nil
	}
	var rules strings.Builder
	rules.WriteString("add table ip gavel\ndelete table ip gavel\ntable ip gavel {\nchain cuts {\ntype filter hook input priority 0;\n")
	source := func(who int) string {
		if who == Clients {
			return "127.0.0.1"
		}
		return n.places[who].Bound.Addr().String()
	}
	for l, cut := range n.cuts {
		for _, traffic := range []Traffic{API, Raft, Gossip} {
			if to := portOf(n.places[l.to].Advertised, traffic); cut&traffic != 0 && l.to != Clients {
				fmt.Fprintf(&rules, "ip saddr %s ip daddr %s meta l4proto { tcp, udp } th dport %d drop\n", source(l.from), to.Addr(), to.Port())
			}
			if from := portOf(n.places[l.from].Advertised, traffic); cut&traffic != 0 && l.from != Clients {
				fmt.Fprintf(&rules, "ip saddr %s ip daddr %s tcp sport %d drop\n", from.Addr(), source(l.to), from.Port())
			}
		}
	}
	nft := exec.Command("nft", "-f", "-")
	nft.Stdin = strings.NewReader(rules.String() + "}\n}\n")
	if output, err := nft.CombinedOutput(); err != nil {
		return fmt.Errorf("nft: %w: %s", err, output)
	}
	return nil
}

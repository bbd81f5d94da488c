// Package testcluster starts Gavel nodes and processes on loopback, for this module's tests.
package testcluster

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
	"time"
)

// Blocks of ports lie below those that the system hands out, so that a block stays free while its server restarts.
const (
	firstPort  = 20000
	blockPorts = 5
	blocks     = 2400
)

// Addresses reserves API addresses, each with its Raft and gossip ports, until the test ends.
func Addresses(t testing.TB, count int) []string {
	t.Helper()
	addresses := make([]string, count)
	for i := range addresses {
		addresses[i] = Span(t, 1)
	}
	return addresses
}

// Span reserves an API address, and one at every fifth port within a distance after it.
func Span(t testing.TB, distance int) string {
	t.Helper()
	for range blocks {
		first := firstPort + blockPorts*rand.IntN(blocks)
		base := first
		for base < first+distance && reserve(t, base) {
			base += blockPorts
		}
		if base >= first+distance {
			return loopback(first)
		}
	}
	t.Fatal("no free ports")
	return ""
}

// reserve keeps the block's last port open, which tells tests in other processes that the block is taken.
func reserve(t testing.TB, base int) bool {
	for port := base + blockPorts - 1; port >= base; port-- {
		listener, err := net.Listen("tcp", loopback(port))
		if err != nil {
			return false
		}
		if port == base+blockPorts-1 {
			t.Cleanup(func() { _ = listener.Close() })
		} else {
			_ = listener.Close()
		}
	}
	return true
}

func loopback(port int) string {
	return fmt.Sprintf("127.0.0.1:%d", port)
}

// Patience bounds every wait. It is there to end a test that hangs, not to measure anything.
const Patience = time.Minute

// WaitFor returns once a condition holds.
func WaitFor(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

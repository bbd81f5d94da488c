// Package jepsen starts a Gavel cluster of real processes, and breaks it on request. Use it to test a driver:
//
//	cluster := jepsen.Start(t, jepsen.Config{})
//	go runMyDriver(cluster.Addresses())
//	leader, err := cluster.Leader(ctx)
//	...
//	leader.Isolate() // or leader.Kill(), or leader.Pause()
//	...
//	cluster.Heal()
//
// The servers are copies of the calling program, which this package takes over before main runs. It needs Linux, and no root.
package jepsen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/wire"
	"github.com/gavel/gavel/jepsen/internal/disk"
	"github.com/gavel/gavel/jepsen/internal/network"
)

const (
	maxServers     = 9
	credentialsDir = "credentials"
	startPatience  = time.Minute
	pollInterval   = 10 * time.Millisecond
	statusTimeout  = 250 * time.Millisecond
)

// Config describes a cluster. The zero value is three servers with default settings.
type Config struct {
	// Servers is 1 to 9.
	Servers int
	// Dir gets each server's data directory and log. It must be new or empty. [Start] makes a temporary one by default.
	Dir string
	// Flags are added to each "gavel server" command.
	Flags []string
	// Secure turns on TLS, tokens and encrypted gossip. Clients and agents then need [Cluster.Credentials].
	Secure bool
	// DiskFaults allows [Server.SetDisk] and [Server.CutPower]. It needs Linux 5.7 or later, and slows the servers a little.
	DiskFaults bool
	// Nftables makes cuts in the kernel instead of in proxies. It needs root, the nft command, and a network namespace
	// of this cluster's own, with nothing but loopback.
	Nftables bool
}

// Cluster and its servers are safe for concurrent use. A fault that cannot be injected is reported by Close.
type Cluster struct {
	config  Config
	servers []*Server
	network *network.Network
	remote  *wire.Remote

	mu       sync.Mutex
	problems []error
	closed   atomic.Bool
}

// Start is Open for a test. It closes the cluster when the test ends, and fails the test if a server crashed.
// It skips the test on a system other than Linux.
func Start(t testing.TB, config Config) *Cluster {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("package jepsen needs Linux")
	}
	config.Dir = cmp.Or(config.Dir, t.TempDir())
	c, err := Open(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
		for _, s := range c.servers {
			if t.Failed() {
				t.Logf("the end of the log of %s:\n%s", s, tail(s.Log()))
			}
		}
	})
	return c
}

// Open returns once every server knows a leader.
func Open(ctx context.Context, config Config) (_ *Cluster, err error) {
	config.Servers = cmp.Or(config.Servers, 3)
	switch entries, _ := os.ReadDir(config.Dir); {
	case runtime.GOOS != "linux":
		return nil, errors.New("package jepsen needs Linux, where all of 127.0.0.0/8 is loopback")
	case config.Servers < 1 || config.Servers > maxServers:
		return nil, fmt.Errorf("a cluster has 1 to %d servers, not %d", maxServers, config.Servers)
	case config.Dir == "" || len(entries) > 0:
		return nil, fmt.Errorf("a cluster needs a new or empty directory, and %q is not one", config.Dir)
	}
	c := &Cluster{config: config}
	if c.network, err = network.New(config.Nftables); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(config.Dir, 0o777); err != nil {
		return nil, err
	}
	if config.Secure {
		if _, err := credentials.Init(filepath.Join(config.Dir, credentialsDir), nil); err != nil {
			return nil, err
		}
	}
	store, err := credentials.Open(c.Credentials(), credentials.Client, nil)
	if err != nil {
		return nil, err
	}
	c.remote = wire.NewRemote(store)
	for i := range config.Servers {
		c.servers = append(c.servers, &Server{cluster: c, index: i, disk: disk.New()})
	}
	c.Move()
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	for _, s := range c.servers {
		for status := (*gavelv1.GetStatusResponse)(nil); status.GetLeader() == ""; status, _ = s.Status(ctx) {
			if err := cmp.Or(c.problem(), pause(ctx)); err != nil {
				_ = c.Close() // It would report the same problem.
				return nil, fmt.Errorf("the cluster did not start: %w", err)
			}
		}
	}
	return c, nil
}

func pause(ctx context.Context) error {
	select {
	case <-time.After(pollInterval):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Close kills the servers. It fails if one had exited by itself without a disk fault, panicked or raced.
func (c *Cluster) Close() error {
	c.closed.Store(true)
	for _, s := range c.servers {
		s.Kill()
	}
	c.remote.Close()
	c.note(c.network.Restore())
	return c.problem()
}

func (c *Cluster) note(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.problems = append(c.problems, err)
	}
}

func (c *Cluster) problem() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return errors.Join(c.problems...)
}

// Servers is always in the same order.
func (c *Cluster) Servers() []*Server {
	return append([]*Server(nil), c.servers...)
}

// Addresses are the servers' API addresses, for clients and agents.
func (c *Cluster) Addresses() (addresses []string) {
	for _, s := range c.servers {
		addresses = append(addresses, s.Address())
	}
	return addresses
}

// Credentials is a directory that allows a client or an agent anything. It is empty unless the cluster is secure.
func (c *Cluster) Credentials() string {
	if !c.config.Secure {
		return ""
	}
	return filepath.Join(c.config.Dir, credentialsDir, credentials.ServerDir)
}

// Leader waits for a server that leads in the newest term that any has reached. A leader that was just cut off still counts, until
// it steps down or another server reaches a newer term.
func (c *Cluster) Leader(ctx context.Context) (*Server, error) {
	for {
		var newest uint64
		var leader *Server
		for _, s := range c.servers {
			status, _ := s.Status(ctx)
			if status.GetTerm() > newest {
				newest, leader = status.GetTerm(), nil
			}
			if status.GetTerm() == newest && status.GetRole() == gavelv1.Role_ROLE_LEADER {
				leader = s
			}
		}
		if leader != nil {
			return leader, nil
		} else if err := pause(ctx); err != nil {
			return nil, fmt.Errorf("no server leads: %w", err)
		}
	}
}

// Heal undoes every fault: it restores the network, the disks and the clocks, restarts wiped servers on their old data, and
// resumes or starts each server. It does not wait for a leader.
func (c *Cluster) Heal() {
	c.HealNetwork()
	for _, s := range c.servers {
		s.SetClockOffset(0)
		s.disk.Set(disk.Condition{})
		s.Unwipe()
		s.Resume()
		s.Start()
	}
}

// Move kills every server, and starts each at a new address. Clients need the new [Cluster.Addresses].
func (c *Cluster) Move() {
	// Millions of addresses keep clusters on one machine apart. The ports lie below those that the system hands out.
	subnet, port := [4]byte{127, byte(1 + rand.IntN(254)), byte(rand.IntN(256))}, uint16(15000+rand.IntN(4000))
	at := func(last int) netip.AddrPort {
		subnet[3] = byte(last)
		return netip.AddrPortFrom(netip.AddrFrom4(subnet), port)
	}
	for i, s := range c.servers {
		s.Kill()
		place := network.Place{Bound: at(101 + i), Advertised: at(1 + i)}
		s.place.Store(&place)
		c.note(c.network.Place(i, place))
	}
	for _, s := range c.servers {
		s.Start()
	}
}

func tail(log string) string {
	return log[max(0, len(log)-2000):]
}

// Package workload is the clients of a run. Each workload works until the cluster is healed, then settles all that it
// began, and returns. It records what it sees and judges nothing.
package workload

import (
	"github.com/gavel/gavel/internal/wire"
	"github.com/gavel/gavel/jepsen/internal/history"
)

// Env is what a workload is given.
type Env struct {
	Recorder *history.Recorder
	// Addresses gives the servers' API addresses, in a fixed order. They may change at any time.
	Addresses func() []string
	// Credentials is a driver's directory, or empty. Remote may do anything.
	Credentials string
	Remote      *wire.Remote
	// Dial is how Remote connects, for a workload that makes its own clients.
	Dial wire.DialFunc
	// Slowdown divides the rate of calls. The simulation spends its time on faults instead.
	Slowdown int
	Seed     uint64
	// Healed is closed once every fault is undone for good.
	Healed <-chan struct{}
}

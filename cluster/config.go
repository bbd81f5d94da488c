package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/gavel/gavel/cluster/internal/datadir"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/wire"
	"github.com/gavel/gavel/transport"
)

// The values of Config's fields that are left at zero.
const (
	DefaultQuotaBytes      = 2 << 30
	DefaultKeepFinished    = 30 * 24 * time.Hour
	DefaultKeepAbandoned   = 90 * 24 * time.Hour
	DefaultKeepHosts       = 30 * 24 * time.Hour
	DefaultElectionTimeout = 500 * time.Millisecond
	DefaultLostAfter       = 3500 * time.Millisecond
	DefaultSilentLostAfter = 5 * time.Minute
	DefaultSnapshotBytes   = 64 << 20
)

const (
	minElectionTimeout = 10 * time.Millisecond
	minLostAfter       = 2 * time.Second
)

// Config describes a node. Only DataDir is required: with nothing else, the node is a cluster of one with no port.
type Config struct {
	// DataDir holds the node's identity, log and snapshot. It must be new, empty, or one that this node has used before.
	DataDir string

	// Bind is the API's HOST:PORT. Port 0 picks free ports. Empty opens no port at all.
	Bind string
	// RaftBind and GossipBind are HOST:PORT, and default to Bind's next two ports.
	RaftBind, GossipBind string
	// Advertise is the host at which others reach this node. It defaults to the bound one, and is required if that is
	// 0.0.0.0 or [::].
	Advertise string

	// Credentials is a server's directory from "gavel credentials". It turns on TLS, tokens and encrypted gossip.
	Credentials string
	// Insecure lets a node without credentials listen beyond loopback, where anyone who reaches it can do anything.
	Insecure bool

	// Join lists the API addresses of the cluster's servers, and may include this node's. Give all nodes the same list.
	Join []string
	// Expect is how many servers form a new cluster, usually 3. With 0 the node only joins one that exists. Once the node belongs to
	// a cluster, the only effect is that a value above 1 stops a node that was founded as a cluster of one.
	Expect int

	// QuotaBytes bounds the state. Past it, new jobs, stages, grants of slots and jobs' blacklist entries are refused. The leader's
	// value counts.
	QuotaBytes int64
	// KeepFinished is how long a finished job is remembered, counting only time with a leader. A negative value is
	// for ever. The leader's value counts.
	KeepFinished time.Duration
	// KeepAbandoned is the same for a job that has not finished, has no driver, and does not change.
	KeepAbandoned time.Duration
	// KeepHosts is the same for a host that does not change, and has no live agent, drain, blacklist entry or shuffle output.
	KeepHosts time.Duration
	// ElectionTimeout is how long a leader may be silent before it is replaced. Keep it well above a round trip plus
	// the disk's slowest sync, and equal on all nodes.
	ElectionTimeout time.Duration
	// SnapshotBytes is how much log may gather before a snapshot replaces it. If the state is larger than this, the log may grow to
	// the size of the state.
	SnapshotBytes int64
	// LostAfter is how long an agent may be silent before its host is lost: at least 2 seconds, since an agent reports once a
	// second. Raise it if workers pause for longer. The leader's value counts.
	LostAfter time.Duration
	// SilentLostAfter is the further wait when most agents fall silent together, counting only time in which the servers
	// agree that none hears them. A negative value is for ever. The leader's value counts.
	SilentLostAfter time.Duration

	// Clock dates the log's entries, and so sets hosts' deadlines. Nil is the system's. Leases never read it.
	Clock func() time.Time
	// Logger may be nil, which logs nothing.
	Logger hclog.Logger
	// Profiler, unless nil, is served to administrators under /debug/pprof/.
	Profiler http.Handler

	// Tests set these, to act as another version or reach a limit.
	features fsm.Features
	limits   transport.Limits
	// The simulation sets these.
	network network
	openDir func(path string, logger hclog.Logger) (*datadir.Dir, error)
}

func (c Config) withDefaults() Config {
	c.Join = slices.Clone(c.Join)
	c.QuotaBytes = cmp.Or(c.QuotaBytes, DefaultQuotaBytes)
	c.KeepFinished = cmp.Or(c.KeepFinished, DefaultKeepFinished)
	c.KeepAbandoned, c.KeepHosts = cmp.Or(c.KeepAbandoned, DefaultKeepAbandoned), cmp.Or(c.KeepHosts, DefaultKeepHosts)
	c.ElectionTimeout = cmp.Or(c.ElectionTimeout, DefaultElectionTimeout)
	c.SnapshotBytes = cmp.Or(c.SnapshotBytes, DefaultSnapshotBytes)
	c.LostAfter, c.SilentLostAfter = cmp.Or(c.LostAfter, DefaultLostAfter), cmp.Or(c.SilentLostAfter, DefaultSilentLostAfter)
	c.limits = cmp.Or(c.limits, transport.DefaultLimits())
	if c.features.Level == 0 {
		c.features = fsm.Built()
	}
	if c.Clock == nil {
		c.Clock = time.Now
	}
	if c.openDir == nil {
		c.openDir = datadir.Open
	}
	c.Logger, c.network = cmp.Or(c.Logger, hclog.NewNullLogger()), cmp.Or[network](c.network, sockets{})
	return c
}

func (c Config) check() error {
	switch {
	case c.DataDir == "":
		return errors.New("no data directory was given")
	case c.Bind == "" && (len(c.Join) > 0 || c.RaftBind != "" || c.GossipBind != "" || c.Advertise != ""):
		return errors.New("a node that talks to other servers needs an API address to bind")
	case c.Expect > 1 && len(c.Join) == 0:
		return fmt.Errorf("a node that expects %d servers needs their addresses to join", c.Expect)
	case c.Expect == 1 && len(c.Join) > 1:
		return fmt.Errorf("the node expects a cluster of 1 server, but was given %d addresses to join", len(c.Join))
	case c.Expect < 0 || c.QuotaBytes < 0 || c.SnapshotBytes < 0:
		return errors.New("the expected servers, the quota and the snapshot size cannot be negative")
	case c.ElectionTimeout < minElectionTimeout:
		return fmt.Errorf("the election timeout must be at least %v", minElectionTimeout)
	case c.LostAfter < minLostAfter:
		return fmt.Errorf("the silence after which a host is lost must be at least %v", minLostAfter)
	}
	return checkJoin(c.Join)
}

func checkJoin(addresses []string) error {
	for _, address := range addresses {
		if _, _, err := wire.SplitAddress(address); err != nil {
			return fmt.Errorf("cannot join: %w", err)
		}
	}
	return nil
}

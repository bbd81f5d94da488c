package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/gossip"
	"github.com/gavel/gavel/internal/wire"
	"github.com/gavel/gavel/notice"
)

const (
	// These keep an agent's announcement within gossip's metadata.
	maxAgentHostBytes   = 253
	maxAgentSources     = 4
	maxAgentSourceBytes = 12

	// embeddedSource is that of the notices given through Agent.Decommission.
	embeddedSource = "worker"
	// lastPollPatience lets a notice that came just before Close be announced.
	lastPollPatience = 300 * time.Millisecond
)

// AgentConfig describes an agent. Only Join is required.
type AgentConfig struct {
	// Host is the name by which drivers know this machine. The default is its host name.
	Host string
	// Join lists the API addresses of the cluster's servers.
	Join []string
	// Bind is the HOST:PORT for gossip, on TCP and UDP. The servers and the other agents must reach it.
	// The default is a free port on loopback, which suits only a cluster on this machine.
	Bind string
	// Advertise is the host at which others reach Bind. It is required if that is 0.0.0.0 or [::].
	Advertise string
	// Credentials is an agent's directory from "gavel credentials", for a secured cluster.
	Credentials string
	// Insecure lets an agent without credentials listen beyond loopback.
	Insecure bool
	// BootID must change whenever the host's shuffle outputs vanish. The default is Linux's boot id. A worker that
	// keeps its outputs in memory, or in a container's own disk, should give a new random one at each start.
	// A host needs only one agent. If it has more, they must agree on this, or each passes for a reboot.
	BootID string
	// Notices are up to 4 places where the agent learns that its host is leaving. Each name is up to 12 bytes.
	Notices []notice.Source
	// Logger may be nil, which logs nothing.
	Logger hclog.Logger
}

func (c AgentConfig) withDefaults() AgentConfig {
	if c.Host == "" {
		c.Host, _ = os.Hostname() // check reports an empty one.
	}
	if c.BootID == "" {
		id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // Without it, reboots go unnoticed.
		c.BootID = strings.TrimSpace(string(id))
	}
	c.Host, c.Join, c.Bind = wire.HostName(c.Host), slices.Clone(c.Join), cmp.Or(c.Bind, "127.0.0.1:0")
	c.Logger = cmp.Or(c.Logger, hclog.NewNullLogger())
	return c
}

func (c AgentConfig) check() error {
	switch {
	case c.Host == "" || len(c.Host) > maxAgentHostBytes || strings.ToValidUTF8(c.Host, "") != c.Host:
		return fmt.Errorf("the host's name must be 1 to %d bytes of UTF-8", maxAgentHostBytes)
	case len(c.Join) == 0:
		return errors.New("an agent needs the servers' addresses to join")
	case len(c.Notices) > maxAgentSources:
		return fmt.Errorf("an agent takes up to %d sources of notices", maxAgentSources)
	}
	names := []string{embeddedSource}
	for _, source := range c.Notices {
		if source.Name == "" || len(source.Name) > maxAgentSourceBytes || !isPlain(source.Name) || slices.Contains(names, source.Name) {
			return fmt.Errorf("a source needs a plain name of its own, of up to %d bytes, and %q is not one", maxAgentSourceBytes, source.Name)
		} else if source.Poll == nil || source.Interval <= 0 {
			return fmt.Errorf("source %q needs a Poll and an Interval", source.Name)
		}
		names = append(names, source.Name)
	}
	return checkJoin(c.Join)
}

func isPlain(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' })
}

// Agent speaks for one host. It announces the host's decommissioning, and its death makes the host lost.
// Any number may run in one process.
type Agent struct {
	config AgentConfig
	word   *word
	link   *link

	end     context.CancelFunc
	workers sync.WaitGroup
	closing sync.Once
}

// OpenAgent starts an agent and returns at once. It goes on trying to reach the servers for as long as it runs.
func OpenAgent(config AgentConfig) (*Agent, error) {
	config = config.withDefaults()
	if err := config.check(); err != nil {
		return nil, err
	}
	store, err := credentials.Open(config.Credentials, credentials.Agent, config.Logger)
	if err != nil {
		return nil, err
	}
	port, err := place{advertise: config.Advertise, secured: store != nil, insecure: config.Insecure, logger: config.Logger}.listenGossip(config.Bind)
	if err != nil {
		return nil, fmt.Errorf("cannot open the agent's gossip port: %w", err)
	}
	a := &Agent{config: config, word: newWord(config, port.Address.String())}
	a.link = &link{word: a.word, port: port, join: config.Join, credentials: store, logger: config.Logger, servers: map[string]gossip.Member{}}
	life, end := context.WithCancel(context.Background())
	a.end = end
	a.workers.Go(func() { a.link.keepJoined(life) })
	a.workers.Go(func() { every(life, reminderInterval, a.link.remind) })
	for _, source := range config.Notices {
		a.workers.Go(func() { a.watch(life, source) })
	}
	config.Logger.Info("agent started", "host", config.Host, "gossip", port.Address)
	return a, nil
}

// Host is the name of the agent's host, as the cluster lists it.
func (a *Agent) Host() string {
	return a.config.Host
}

// Decommission announces that the host will be gone within a timeout, which may be [notice.Never]. It replaces an
// earlier call's notice, and returns at once: the notice stands until the servers have it.
func (a *Agent) Decommission(timeout time.Duration, reason string) {
	a.heard(embeddedSource, &notice.Notice{ID: rand.Text(), Timeout: timeout, Reason: reason})
}

// Recommission withdraws what Decommission announced, also in an earlier run. Other sources' notices stay.
func (a *Agent) Recommission() {
	a.heard(embeddedSource, nil)
}

// Close says goodbye, and frees the port. A host that was decommissioning is then decommissioned. Any other stays as
// it is, so an agent can be restarted or upgraded.
func (a *Agent) Close() error {
	a.closing.Do(func() {
		a.end()
		a.workers.Wait()
		a.word.stop()
		a.link.spread()
		a.link.close((*gossip.Pool).Leave)
	})
	return nil
}

func (a *Agent) heard(source string, n *notice.Notice) {
	changed, withdrawn := a.word.take(source, n)
	if !changed {
		return
	}
	a.link.spread()
	if n != nil {
		a.config.Logger.Warn("this host is leaving", "source", source, "timeout", n.Timeout.Round(time.Second), "reason", n.Reason)
	} else if withdrawn {
		a.config.Logger.Info("a notice was withdrawn", "source", source)
	}
}

func (a *Agent) watch(life context.Context, source notice.Source) {
	failing := false
	poll := func(ctx context.Context) {
		n, err := source.Poll(ctx)
		if err == nil {
			a.heard(source.Name, n)
		} else if !failing && ctx.Err() == nil {
			a.config.Logger.Warn("a source of notices fails; its last word stands", "source", source.Name, "error", err)
		}
		failing = err != nil
	}
	poll(life)
	every(life, source.Interval, func() { poll(life) })
	last, cancel := context.WithTimeout(context.WithoutCancel(life), lastPollPatience)
	defer cancel()
	poll(last)
}

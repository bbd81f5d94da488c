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
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster/internal/agent"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/notice"
)

const (
	// These keep an agent's announcement within gossip's metadata.
	maxAgentHostBytes   = 253
	maxAgentSources     = 4
	maxAgentSourceBytes = 12

	// embeddedSource is the source of the notices given through Agent.Decommission.
	embeddedSource = "worker"
)

// AgentConfig describes an agent. Only Join is required.
type AgentConfig struct {
	// Host is the name by which drivers know this machine. The default is its host name.
	Host string
	// Aliases are the host's other names and addresses, such as the pod's IP by which Spark names an executor. There may be 8, of
	// which an IPv6 address takes up to 4, one for each spelling. Together with Host, they must fit in about 300 bytes.
	Aliases []string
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
	// BootID must change whenever the host's shuffle outputs vanish. The default is Linux's boot id. A worker that keeps its outputs
	// in memory, or in a container's own disk, should give a new random one at each start. A host needs only one agent. If it has
	// more, they must agree on this, or a change from one to another is taken for a reboot.
	BootID string
	// Notices are up to 4 places where the agent learns that its host is leaving. Each name is up to 12 bytes.
	Notices []notice.Source
	// Logger may be nil, which logs nothing.
	Logger hclog.Logger

	// The simulation sets this.
	network network
}

func (c AgentConfig) withDefaults() AgentConfig {
	if c.Host == "" {
		c.Host, _ = os.Hostname() // check reports an empty one.
	}
	if c.BootID == "" {
		id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // Without it, reboots go unnoticed.
		c.BootID = strings.TrimSpace(string(id))
	}
	c.Host, c.Join, c.Bind = protocol.HostName(c.Host), slices.Clone(c.Join), cmp.Or(c.Bind, "127.0.0.1:0")
	c.Aliases = spellAliases(c.Host, c.Aliases)
	c.Logger, c.network = cmp.Or(c.Logger, hclog.NewNullLogger()), cmp.Or[network](c.network, sockets{})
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
			return fmt.Errorf("a source needs a unique name of up to %d printable ASCII characters with no space, and %q is not one", maxAgentSourceBytes, source.Name)
		} else if source.Poll == nil || source.Interval <= 0 {
			return fmt.Errorf("source %q needs a Poll and an Interval", source.Name)
		}
		names = append(names, source.Name)
	}
	return cmp.Or(checkAliases(c.Host, c.Aliases, names), checkJoin(c.Join))
}

func isPlain(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' })
}

// Agent reports to the servers for one host. It announces the host's decommissioning. If the agent dies, the host is declared lost.
// Any number may run in one process.
type Agent struct {
	host    string
	running *agent.Agent
	servers client.Config
	// life ends with Close.
	life context.Context
	end  context.CancelFunc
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
	at := binder{network: config.network, advertise: config.Advertise, secured: store != nil, insecure: config.Insecure, logger: config.Logger}
	port, err := at.listenGossip(config.Bind)
	if err != nil {
		return nil, fmt.Errorf("cannot open the agent's gossip port: %w", err)
	}
	a := &Agent{host: config.Host, running: agent.Start(agent.Config{
		Host: config.Host, Aliases: config.Aliases, BootID: config.BootID, Join: config.Join, Sources: config.Notices,
		Port: port, Dial: config.network.DialFrom(nil), Credentials: store, Logger: config.Logger,
	})}
	a.servers = client.Config{Servers: config.Join, Credentials: config.Credentials, Logger: config.Logger, Dial: config.network.DialFrom(nil)}
	a.life, a.end = context.WithCancel(context.Background())
	return a, nil
}

// Host is the name of the agent's host, as the cluster lists it.
func (a *Agent) Host() string {
	return a.host
}

// Decommission announces that the host will be gone within a timeout, which may be [notice.Never]. It replaces an
// earlier call's notice, and returns at once: the notice stands until the servers have it.
func (a *Agent) Decommission(timeout time.Duration, reason string) {
	a.running.SetNotice(embeddedSource, &notice.Notice{ID: rand.Text(), Timeout: timeout, Reason: reason})
}

// Recommission withdraws what Decommission announced, also in an earlier run. Other sources' notices stay.
func (a *Agent) Recommission() {
	a.running.SetNotice(embeddedSource, nil)
}

// Close tells the servers that the agent has stopped, and frees the port. A host that was decommissioning is then decommissioned.
// Any other host keeps its state, so an agent can be restarted or upgraded.
func (a *Agent) Close() error {
	a.end()
	a.running.Close()
	return nil
}

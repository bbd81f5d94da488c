// Package agent is the process on a host. It polls the sources of notices, and reports to the servers.
package agent

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/gavel/gavel/cluster/internal/poll"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/gossip"
	"github.com/gavel/gavel/internal/wire"
	"github.com/gavel/gavel/notice"
)

// lastPollTimeout lets a notice that came just before Close be announced.
const lastPollTimeout = 300 * time.Millisecond

// Config is a cluster.AgentConfig that was checked, with its port open.
type Config struct {
	Host, BootID string
	Aliases      []string
	Join         []string
	Sources      []notice.Source
	// Port is closed with the agent.
	Port        *gossip.Port
	Dial        wire.DialFunc
	Credentials *credentials.Store
	Logger      hclog.Logger
}

// Agent runs until it is closed or has crashed.
type Agent struct {
	link    *link
	end     context.CancelFunc
	workers sync.WaitGroup
	closing sync.Once
}

// Start returns at once. The agent goes on trying to reach the servers for as long as it runs.
func Start(config Config) *Agent {
	life, end := context.WithCancel(context.Background())
	a := &Agent{end: end, link: &link{Config: config, report: newReport(config), servers: map[string]gossip.Member{}, announcing: make(chan struct{}, 1)}}
	a.workers.Go(func() { a.link.keepJoined(life) })
	a.workers.Go(func() { poll.Every(life, gossip.ReportInterval, a.link.repeat) })
	for _, source := range config.Sources {
		a.workers.Go(func() { a.watch(life, source) })
	}
	config.Logger.Info("agent started", "host", config.Host, "gossip", config.Port.Address)
	return a
}

// Close reports that the agent has stopped, and leaves.
func (a *Agent) Close() {
	a.closing.Do(func() {
		a.end()
		a.workers.Wait()
		a.link.report.stop()
		a.link.spread()
		a.link.close((*gossip.Pool).Leave)
	})
}

// Crash is for tests. It stops the agent without telling anyone, as kill -9 does.
func (a *Agent) Crash() {
	a.closing.Do(func() {
		a.link.leave((*gossip.Pool).Stop)
		a.end()
		a.workers.Wait()
		a.link.close((*gossip.Pool).Stop)
	})
}

// GossipOnly is for tests. It keeps the agent from telling the servers directly.
func (a *Agent) GossipOnly(only bool) {
	a.link.gossipOnly.Store(only)
}

// Name is the agent's name in gossip.
func (a *Agent) Name() string {
	return a.link.report.name()
}

// SetNotice takes a source's answer, which is nil if it has no notice.
func (a *Agent) SetNotice(source string, n *notice.Notice) {
	changed, withdrawn := a.link.report.set(source, n)
	if !changed {
		return
	}
	a.link.spread()
	if n != nil {
		a.link.Logger.Warn("this host is leaving", "source", source, "timeout", n.Timeout.Round(time.Second), "reason", n.Reason)
	} else if withdrawn {
		a.link.Logger.Info("a notice was withdrawn", "source", source)
	}
}

func (a *Agent) watch(life context.Context, source notice.Source) {
	failing := false
	ask := func(ctx context.Context) {
		n, err := source.Poll(ctx)
		if err == nil {
			a.SetNotice(source.Name, n)
		} else if !failing && ctx.Err() == nil {
			a.link.Logger.Warn("a source of notices fails, so its last answer stands", "source", source.Name, "error", err)
		}
		failing = err != nil
	}
	ask(life)
	poll.Every(life, source.Interval, func() { ask(life) })
	last, cancel := context.WithTimeout(context.WithoutCancel(life), lastPollTimeout)
	defer cancel()
	ask(last)
}

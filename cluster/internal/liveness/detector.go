package liveness

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/hashicorp/go-hclog"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster/internal/poll"
	"github.com/gavel/gavel/cluster/internal/replica"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/gossip"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

const (
	pingsAtOnce    = 256
	meetingsAtOnce = 4
	censusTries    = 2
	hostsInAlarm   = 50
	// lateAfter is the silence after which the leader starts to ping an agent.
	lateAfter = gossip.ReportInterval + 2*gossip.PingTimeout
)

// Detector serves one tenure of a leader. A host is lost only if its agent has fallen silent, ignores the leader's
// pings and those of other members, and most of the other agents answer. An agent is alive only once it has answered.
type Detector struct {
	Reports *Reports
	Log     *replica.Proposer
	// Pool is nil for a server that opens no port.
	Pool      *gossip.Pool
	LostAfter time.Duration
	Logger    hclog.Logger

	tenure context.Context
	// misses counts unanswered pings in a row, by name. Unlike a time, a count does not grow while the leader is paused.
	misses   map[string]int
	meetings errgroup.Group
	alarm    atomic.Pointer[string]
}

// Run returns when the tenure ends.
func (d *Detector) Run(tenure context.Context) {
	if d.Pool == nil {
		return
	}
	d.tenure = tenure
	d.meetings.SetLimit(meetingsAtOnce)
	d.Log.AwaitBarrier(tenure)
	var recording sync.WaitGroup
	recording.Go(func() { d.recordNews(tenure) })
	poll.Every(tenure, gossip.PingTimeout, d.round)
	recording.Wait()
	_ = d.meetings.Wait()
}

// Alarms say why the leader distrusts its own view of the agents. A nil Detector has none.
func (d *Detector) Alarms() []string {
	if d != nil {
		if alarm := d.alarm.Load(); alarm != nil {
			return []string{*alarm}
		}
	}
	return nil
}

func (d *Detector) round() {
	recorded := d.Log.State.Agents()
	var arriving, late []*storedv1.AgentReport
	for _, h := range d.Reports.list(recorded) {
		if d.isArriving(h, recorded[h.host()]) {
			arriving = append(arriving, h.reportAs(agentAlive, recorded[h.host()]))
		}
	}
	for host, current := range recorded {
		switch {
		case current.GetState() != agentAlive:
		case d.Reports.silentFor(current.GetName()) > lateAfter:
			late = append(late, deathOf(host, current))
		default:
			d.rejoinGossip(current.Agent)
		}
	}
	misses := map[string]int{}
	for _, report := range d.silentOf(slices.Concat(arriving, late)) {
		misses[report.GetAgent().GetName()] = d.misses[report.GetAgent().GetName()] + 1
	}
	d.misses = misses
	d.recordArrivals(arriving)
	if overdue := d.pingIndirectly(late); len(overdue) > 0 {
		d.declareDead(overdue, recorded)
	} else if len(late) == 0 {
		d.setAlarm("")
	}
}

func (d *Detector) missesAllowed() int {
	return int((d.LostAfter - lateAfter) / gossip.PingTimeout)
}

func (d *Detector) recordArrivals(arriving []*storedv1.AgentReport) {
	d.record(d.tenure, slices.DeleteFunc(arriving, func(report *storedv1.AgentReport) bool {
		agent := report.GetAgent()
		if d.misses[agent.GetName()] == 2*d.missesAllowed() && d.Reports.silentFor(agent.GetName()) < lateAfter {
			d.Logger.Warn("an agent speaks, but does not answer this server on UDP", "host", report.GetHost(), "address", agent.GetGossipAddress())
		}
		return d.misses[agent.GetName()] > 0
	}))
}

// pingIndirectly has other members try the agents that ignore the leader, and returns those whose time is up.
func (d *Detector) pingIndirectly(late []*storedv1.AgentReport) (overdue []*storedv1.AgentReport) {
	var sought []gossip.Member
	for _, report := range late {
		switch misses := d.misses[report.GetAgent().GetName()]; {
		case misses >= d.missesAllowed():
			overdue = append(overdue, report)
		case misses > 0:
			sought = append(sought, memberOf(report.GetAgent()))
		}
	}
	d.Pool.AskAround(sought)
	return overdue
}

func memberOf(agent *storedv1.Agent) gossip.Member {
	return gossip.Member{Name: agent.GetName(), Address: agent.GetGossipAddress()}
}

func (d *Detector) isArriving(h heardAgent, current fsm.RecordedAgent) bool {
	if h.stopped() || !d.Pool.Has(h.agent().GetName()) && d.Reports.silentFor(h.agent().GetName()) > lateAfter {
		return false
	}
	if current.GetName() == h.agent().GetName() {
		lacksAliases := d.Log.State.Level() >= aliasesLevel && !slices.Equal(current.GetAliases(), h.agent().GetAliases())
		return current.GetState() == agentDead || current.GetState() == agentAlive && lacksAliases
	}
	// A host lives as long as any of its agents does.
	nearlyDead := d.misses[current.GetName()] >= max(1, d.missesAllowed()-2)
	return h.startedAfter(current) || current.GetState() != agentAlive || nearlyDead
}

func deathOf(host string, current fsm.RecordedAgent) *storedv1.AgentReport {
	agent := proto.CloneOf(current.Agent)
	agent.State = agentDead
	return &storedv1.AgentReport{Host: host, Agent: agent}
}

// rejoinGossip puts an agent that lives back into gossip.
func (d *Detector) rejoinGossip(agent *storedv1.Agent) {
	if !d.Pool.Has(agent.GetName()) {
		d.meetings.TryGo(func() error {
			d.Pool.Meet(agent.GetGossipAddress())
			return nil
		})
	}
}

// declareDead first asks every agent. If most are silent, the fault is more likely this server's, or the network's.
func (d *Detector) declareDead(overdue []*storedv1.AgentReport, recorded map[string]fsm.RecordedAgent) {
	// A host that gave notice is expected to go, and shows nothing either way.
	var expected []*storedv1.AgentReport
	for host, current := range recorded {
		if current.GetState() == agentAlive && current.HostState == gavelv1.HostState_HOST_STATE_ACTIVE {
			expected = append(expected, deathOf(host, current))
		}
	}
	silent := expected
	for range censusTries {
		if mostOf(silent, expected) {
			silent = d.silentOf(silent)
		}
	}
	if mostOf(silent, expected) {
		d.setAlarm(fmt.Sprintf("%d of %d agents fell silent together, so no host is declared lost and no output is discarded. "+
			"Check the leader's network. If the hosts are really gone, decommission them with a timeout of 0: %s", len(silent), len(expected), hostsOf(silent)))
		clear(d.misses) // When the network heals, each gets its full time again.
		return
	}
	d.setAlarm("")
	// Once more, in case the network healed during the census.
	dead := slices.DeleteFunc(d.silentOf(overdue), func(report *storedv1.AgentReport) bool {
		return d.tenure.Err() != nil || d.Reports.silentFor(report.GetAgent().GetName()) < lateAfter
	})
	for _, report := range dead {
		d.Logger.Warn("a host's agent is dead", "host", report.GetHost(), "address", report.GetAgent().GetGossipAddress())
	}
	d.record(d.tenure, dead)
}

func hostsOf(reports []*storedv1.AgentReport) string {
	var hosts []string
	for _, report := range reports {
		hosts = append(hosts, report.GetHost())
	}
	if slices.Sort(hosts); len(hosts) > hostsInAlarm {
		hosts = append(hosts[:hostsInAlarm], "...")
	}
	return strings.Join(hosts, " ")
}

// mostOf never holds for a single death.
func mostOf(part, whole []*storedv1.AgentReport) bool {
	return len(part) > 1 && len(part) > len(whole)/2
}

func (d *Detector) silentOf(reports []*storedv1.AgentReport) (silent []*storedv1.AgentReport) {
	var pings errgroup.Group
	pings.SetLimit(pingsAtOnce)
	var mu sync.Mutex
	for _, report := range reports {
		pings.Go(func() error {
			if d.tenure.Err() == nil && d.Pool.Ping(memberOf(report.GetAgent())) {
				d.Reports.SawAlive(report.GetAgent().GetName())
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			silent = append(silent, report)
			return nil
		})
	}
	_ = pings.Wait()
	return silent
}

func (d *Detector) setAlarm(text string) {
	if text == "" {
		if d.alarm.Swap(nil) != nil {
			d.Logger.Info("the alarm is over")
		}
	} else if d.alarm.Swap(&text) == nil {
		d.Logger.Error("alarm", "cause", text)
	}
}

package liveness

import (
	"context"
	"slices"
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
	tickInterval   = 100 * time.Millisecond
	// lateAfter is the silence after which the leader starts to ping an agent.
	lateAfter = gossip.ReportInterval + 2*gossip.PingTimeout
)

// Detector serves one tenure of a leader. A host is lost only if its agent has fallen silent, ignores the leader's pings and those
// of other members, and is heard by no other server. If most agents are like that, silence.go takes over. A new agent is recorded as
// alive only once it has answered a ping.
type Detector struct {
	Reports *Reports
	Log     *replica.Proposer
	// Pool is nil for a server that opens no port.
	Pool      *gossip.Pool
	Witnesses Witnesses
	// LostAfter is the wait for one agent, and SilentLostAfter the wait when most agents fall silent at once. A negative
	// SilentLostAfter is for ever.
	LostAfter, SilentLostAfter time.Duration
	Logger                     hclog.Logger

	tenure context.Context
	// misses counts unanswered pings in a row, by name. Unlike a time, a count does not grow while the leader is paused.
	misses map[string]int
	// ticks measures time. A ticker drops the ticks that a paused process misses.
	ticks atomic.Int64
	// silence is nil unless most agents are silent.
	silence  *silenceWaits
	meetings errgroup.Group
	alarm    atomic.Pointer[string]
}

// Run returns when the tenure ends.
func (d *Detector) Run(tenure context.Context) {
	defer d.Witnesses.Remote.Close()
	if d.Pool == nil {
		return
	}
	d.tenure = tenure
	d.meetings.SetLimit(meetingsAtOnce)
	d.Log.AwaitBarrier(tenure)
	var workers sync.WaitGroup
	workers.Go(func() { d.recordNews(tenure) })
	workers.Go(func() { poll.Every(tenure, tickInterval, func() { d.ticks.Add(1) }) })
	poll.Every(tenure, gossip.PingTimeout, d.round)
	workers.Wait()
	_ = d.meetings.Wait()
}

// awake is how long the tenure has lasted, without any time in which the process was paused.
func (d *Detector) awake() time.Duration {
	return time.Duration(d.ticks.Load()) * tickInterval
}

func (d *Detector) round() {
	recorded := d.Log.State.Agents()
	var arriving, late, returned []*storedv1.AgentReport
	for _, h := range d.Reports.list(recorded) {
		if d.isArriving(h, recorded[h.host()]) {
			arriving = append(arriving, h.reportAs(agentAlive, recorded[h.host()]))
		}
	}
	for host, current := range recorded {
		switch {
		case !mayLive(current):
		case d.Reports.silentFor(current.GetName()) > lateAfter:
			late = append(late, restate(host, current, agentDead))
		case current.GetState() == agentSilent:
			returned = append(returned, restate(host, current, agentAlive))
		default:
			d.rejoinGossip(current.Agent)
		}
	}
	d.record(d.tenure, returned)
	misses := map[string]int{}
	for _, report := range d.silentOf(slices.Concat(arriving, late)) {
		misses[nameOf(report)] = d.misses[nameOf(report)] + 1
	}
	d.misses = misses
	d.recordArrivals(arriving)
	if overdue := d.pingIndirectly(late); d.silence != nil {
		d.reviewSilence(late, overdue, recorded)
	} else if len(overdue) > 0 {
		d.declareDead(overdue, recorded)
	}
}

func (d *Detector) missesAllowed() int {
	return int((d.LostAfter - lateAfter) / gossip.PingTimeout)
}

func (d *Detector) recordArrivals(arriving []*storedv1.AgentReport) {
	d.record(d.tenure, slices.DeleteFunc(arriving, func(report *storedv1.AgentReport) bool {
		agent := report.GetAgent()
		if d.misses[agent.GetName()] == 2*d.missesAllowed() && d.Reports.silentFor(agent.GetName()) < lateAfter {
			d.Logger.Warn("an agent sends reports, but does not answer this server's pings on UDP", "host", report.GetHost(), "address", agent.GetGossipAddress())
		}
		return d.misses[agent.GetName()] > 0
	}))
}

// pingIndirectly has other members try the agents that ignore the leader, and returns those whose time is up.
func (d *Detector) pingIndirectly(late []*storedv1.AgentReport) (overdue []*storedv1.AgentReport) {
	var sought []gossip.Member
	for _, report := range late {
		misses := d.misses[nameOf(report)]
		if misses > 0 {
			sought = append(sought, memberOf(report.GetAgent()))
		}
		if misses >= d.missesAllowed() {
			overdue = append(overdue, report)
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
		lacksAliases := d.isUpgraded() && !slices.Equal(current.GetAliases(), h.agent().GetAliases())
		return current.GetState() == agentDead || current.GetState() == agentAlive && lacksAliases
	}
	// A host lives as long as any of its agents does.
	nearlyDead := d.misses[current.GetName()] >= max(1, d.missesAllowed()-2)
	return h.startedAfter(current) || current.GetState() != agentAlive || nearlyDead
}

// mayLive holds for an agent that the leader must keep watching.
func mayLive(current fsm.RecordedAgent) bool {
	return current.GetState() == agentAlive || current.GetState() == agentSilent
}

// restate changes only the state of a host's recorded agent, and nothing if another has replaced it meanwhile.
func restate(host string, current fsm.RecordedAgent, state gavelv1.AgentState) *storedv1.AgentReport {
	agent := proto.CloneOf(current.Agent)
	agent.State = state
	return &storedv1.AgentReport{Host: host, Agent: agent, Replaces: new(current.GetName())}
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

// declareDead first pings every agent. If most are silent, the fault is more likely this server's, or the network's.
func (d *Detector) declareDead(overdue []*storedv1.AgentReport, recorded map[string]fsm.RecordedAgent) {
	if mostOf(d.census(recorded)) {
		d.silence = &silenceWaits{limit: d.SilentLostAfter, gather: d.LostAfter}
		return
	}
	said := d.Witnesses.ask(d.tenure, d.Reports, namesOf(overdue))
	d.recordHeard(overdue, recorded, said)
	for name := range said.heard {
		delete(d.misses, name)
	}
	d.recordDeaths(slices.DeleteFunc(overdue, func(report *storedv1.AgentReport) bool { return said.heard[nameOf(report)] }))
}

// recordDeaths pings once more, in case the network has just healed.
func (d *Detector) recordDeaths(deaths []*storedv1.AgentReport) {
	deaths = slices.DeleteFunc(d.silentOf(deaths), func(report *storedv1.AgentReport) bool {
		return d.tenure.Err() != nil || d.Reports.silentFor(nameOf(report)) < lateAfter
	})
	for _, report := range deaths {
		d.Logger.Warn("a host's agent is dead", "host", report.GetHost(), "address", report.GetAgent().GetGossipAddress())
	}
	d.record(d.tenure, deaths)
}

// census finds which of the agents that should answer do not. A host that gave notice is expected to go, so its silence is no
// evidence of a wider fault.
func (d *Detector) census(recorded map[string]fsm.RecordedAgent) (missing, expected []*storedv1.AgentReport) {
	for host, current := range recorded {
		if mayLive(current) && current.HostState == gavelv1.HostState_HOST_STATE_ACTIVE {
			expected = append(expected, &storedv1.AgentReport{Host: host, Agent: current.Agent})
		}
	}
	missing = expected
	for range censusTries {
		if mostOf(missing, expected) {
			missing = d.silentOf(missing)
		}
	}
	return missing, expected
}

func nameOf(report *storedv1.AgentReport) string {
	return report.GetAgent().GetName()
}

func namesOf(reports []*storedv1.AgentReport) (names []string) {
	for _, report := range reports {
		names = append(names, nameOf(report))
	}
	return names
}

// mostOf tells whether a part is more than half of the whole. One agent alone never counts as most.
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
				d.Reports.SawAlive(nameOf(report))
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

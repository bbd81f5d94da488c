package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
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
	lateAfter = reminderInterval + 2*gossip.PingTimeout
)

// rollCall is how the leader finds the dead. A host is lost only if its agent has fallen silent, ignores the leader's
// pings and those of other members, and most of the other agents answer. An agent is alive only once it has answered.
type rollCall struct {
	*Node
	tenure context.Context
	pool   *gossip.Pool
	// misses counts unanswered pings in a row, by name. Unlike a time, a count does not grow while the leader is paused.
	misses   map[string]int
	meetings errgroup.Group
}

func (n *Node) takeRollCalls(tenure context.Context, pool *gossip.Pool) {
	r := &rollCall{Node: n, tenure: tenure, pool: pool}
	r.meetings.SetLimit(meetingsAtOnce)
	every(tenure, gossip.PingTimeout, r.round)
	_ = r.meetings.Wait()
	n.alarm.Store(nil)
}

func (r *rollCall) round() {
	recorded := r.machine.agents()
	var arriving, late []*storedv1.AgentReport
	for _, h := range r.agents.beside(recorded) {
		if r.isArriving(h, recorded[h.host()]) {
			arriving = append(arriving, h.reportAs(agentAlive, recorded[h.host()]))
		}
	}
	for host, current := range recorded {
		switch {
		case current.GetState() != agentAlive:
		case r.agents.silentFor(current.GetName()) > lateAfter:
			late = append(late, deathOf(host, current))
		default:
			r.bringBack(current.Agent)
		}
	}
	misses := map[string]int{}
	for _, report := range r.silentOf(slices.Concat(arriving, late)) {
		misses[report.GetAgent().GetName()] = r.misses[report.GetAgent().GetName()] + 1
	}
	r.misses = misses
	r.welcome(arriving)
	if overdue := r.pursue(late); len(overdue) > 0 {
		r.declareDead(overdue, recorded)
	} else if len(late) == 0 {
		r.setAlarm("")
	}
}

func (r *rollCall) missesAllowed() int {
	return int((r.config.LostAfter - lateAfter) / gossip.PingTimeout)
}

func (r *rollCall) welcome(arriving []*storedv1.AgentReport) {
	r.record(r.tenure, slices.DeleteFunc(arriving, func(report *storedv1.AgentReport) bool {
		agent := report.GetAgent()
		if r.misses[agent.GetName()] == 2*r.missesAllowed() && r.agents.silentFor(agent.GetName()) < lateAfter {
			r.config.Logger.Warn("an agent speaks, but does not answer this server on UDP", "host", report.GetHost(), "address", agent.GetGossipAddress())
		}
		return r.misses[agent.GetName()] > 0
	}))
}

// pursue has other members try the agents that ignore the leader, and returns those whose time is up.
func (r *rollCall) pursue(late []*storedv1.AgentReport) (overdue []*storedv1.AgentReport) {
	var sought []gossip.Member
	for _, report := range late {
		switch misses := r.misses[report.GetAgent().GetName()]; {
		case misses >= r.missesAllowed():
			overdue = append(overdue, report)
		case misses > 0:
			sought = append(sought, memberOf(report.GetAgent()))
		}
	}
	r.pool.AskAround(sought)
	return overdue
}

func memberOf(agent *storedv1.Agent) gossip.Member {
	return gossip.Member{Name: agent.GetName(), Address: agent.GetGossipAddress()}
}

func (r *rollCall) isArriving(h heardAgent, current fsm.RecordedAgent) bool {
	if h.stopped() || !r.pool.Has(h.agent().GetName()) && r.agents.silentFor(h.agent().GetName()) > lateAfter {
		return false
	}
	if current.GetName() == h.agent().GetName() {
		return current.GetState() == agentDead
	}
	// A host lives as long as any of its agents does.
	nearlyDead := r.misses[current.GetName()] >= max(1, r.missesAllowed()-2)
	return h.startedAfter(current) || current.GetState() != agentAlive || nearlyDead
}

func deathOf(host string, current fsm.RecordedAgent) *storedv1.AgentReport {
	agent := proto.CloneOf(current.Agent)
	agent.State = agentDead
	return &storedv1.AgentReport{Host: host, Agent: agent}
}

// bringBack puts an agent that lives back into gossip.
func (r *rollCall) bringBack(agent *storedv1.Agent) {
	if !r.pool.Has(agent.GetName()) {
		r.meetings.TryGo(func() error {
			r.pool.Meet(agent.GetGossipAddress())
			return nil
		})
	}
}

// declareDead first asks every agent. If most are silent, the fault is more likely this server's, or the network's.
func (r *rollCall) declareDead(overdue []*storedv1.AgentReport, recorded map[string]fsm.RecordedAgent) {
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
			silent = r.silentOf(silent)
		}
	}
	if mostOf(silent, expected) {
		r.setAlarm(fmt.Sprintf("%d of %d agents fell silent together, so no host is declared lost and no output is discarded. "+
			"Check the leader's network. If the hosts are really gone, decommission them with a timeout of 0: %s", len(silent), len(expected), hostsOf(silent)))
		clear(r.misses) // When the network heals, each gets its full time again.
		return
	}
	r.setAlarm("")
	// Once more, in case the network healed during the census.
	dead := slices.DeleteFunc(r.silentOf(overdue), func(report *storedv1.AgentReport) bool {
		return r.tenure.Err() != nil || r.agents.silentFor(report.GetAgent().GetName()) < lateAfter
	})
	for _, report := range dead {
		r.config.Logger.Warn("a host's agent is dead", "host", report.GetHost(), "address", report.GetAgent().GetGossipAddress())
	}
	r.record(r.tenure, dead)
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

func (r *rollCall) silentOf(reports []*storedv1.AgentReport) (silent []*storedv1.AgentReport) {
	var pings errgroup.Group
	pings.SetLimit(pingsAtOnce)
	var mu sync.Mutex
	for _, report := range reports {
		pings.Go(func() error {
			if r.tenure.Err() == nil && r.pool.Ping(memberOf(report.GetAgent())) {
				r.agents.sawAlive(report.GetAgent().GetName())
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

func (r *rollCall) setAlarm(text string) {
	if text == "" {
		if r.alarm.Swap(nil) != nil {
			r.config.Logger.Info("the alarm is over")
		}
	} else if r.alarm.Swap(&text) == nil {
		r.config.Logger.Error("alarm", "cause", text)
	}
}

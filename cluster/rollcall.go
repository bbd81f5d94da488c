package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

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
)

// rollCall is the leader's own check on gossip. A host is lost only if its agent is dead in gossip, ignores the leader
// too, and most of the other agents answer. An agent is alive only once it has answered.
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
	var arriving, missing []*storedv1.AgentReport
	for _, h := range r.agents.beside(recorded) {
		if r.isArriving(h, recorded[h.host()]) {
			arriving = append(arriving, h.reportAs(agentAlive))
		}
	}
	for host, current := range recorded {
		if current.GetState() == agentAlive && !r.pool.Has(current.GetName()) {
			missing = append(missing, deathOf(host, current))
		}
	}
	silent := map[*storedv1.AgentReport]bool{}
	for _, report := range r.silentOf(slices.Concat(arriving, missing)) {
		silent[report] = true
	}
	needed := max(1, int(r.config.LostAfter/gossip.PingTimeout))

	var arrived, overdue []*storedv1.AgentReport
	misses := map[string]int{}
	for _, report := range slices.Concat(arriving, missing) {
		agent := report.GetAgent()
		alive := agent.GetState() == agentAlive
		if !silent[report] {
			r.bringBack(agent)
			if alive {
				arrived = append(arrived, report)
			}
			continue
		}
		count := r.misses[agent.GetName()] + 1
		if misses[agent.GetName()] = count; !alive && count >= needed {
			overdue = append(overdue, report)
		} else if alive && count == 2*needed && r.pool.Has(agent.GetName()) {
			r.config.Logger.Warn("an agent gossips, but does not answer this server on UDP", "host", report.GetHost(), "address", agent.GetGossipAddress())
		}
	}
	r.misses = misses
	r.record(r.tenure, arrived)
	if len(overdue) > 0 {
		r.declareDead(overdue, recorded)
	} else if len(missing) == 0 {
		r.setAlarm("")
	}
}

func (r *rollCall) isArriving(h heardAgent, current fsm.RecordedAgent) bool {
	if h.stopped() || !r.pool.Has(h.agent().GetName()) && time.Since(h.last) > 2*reminderInterval {
		return false
	}
	if current.GetName() == h.agent().GetName() {
		return current.GetState() == agentDead
	}
	return h.startedAfter(current) || current.GetState() != agentAlive
}

func deathOf(host string, current fsm.RecordedAgent) *storedv1.AgentReport {
	agent := proto.CloneOf(current.Agent)
	agent.State = agentDead
	return &storedv1.AgentReport{Host: host, Agent: agent}
}

// bringBack puts an agent that answers back into gossip.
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
			"Check the leader's network. If the hosts are really gone, decommission them with a timeout of 0", len(silent), len(expected)))
		clear(r.misses) // When the network heals, each gets its full time again.
		return
	}
	r.setAlarm("")
	// Once more, in case the network healed during the census.
	dead := r.silentOf(overdue)
	for _, report := range dead {
		r.config.Logger.Warn("a host's agent is dead", "host", report.GetHost(), "address", report.GetAgent().GetGossipAddress())
	}
	r.record(r.tenure, dead)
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
			agent := report.GetAgent()
			if r.tenure.Err() == nil && !r.pool.Ping(gossip.Member{Name: agent.GetName(), Address: agent.GetGossipAddress()}) {
				mu.Lock()
				defer mu.Unlock()
				silent = append(silent, report)
			}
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
		r.config.Logger.Error("alarm: " + text)
	}
}

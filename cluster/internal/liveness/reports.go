// Package liveness keeps the state's record of hosts' agents: what they report, and which of them are alive.
package liveness

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster/internal/poll"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/gossip"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

const (
	agentAlive   = gavelv1.AgentState_AGENT_STATE_ALIVE
	agentStopped = gavelv1.AgentState_AGENT_STATE_STOPPED
	agentSilent  = gavelv1.AgentState_AGENT_STATE_SILENT
	agentDead    = gavelv1.AgentState_AGENT_STATE_DEAD

	// keepSilentFor is how long a server remembers the last report of an agent that is gone, in case the server becomes leader.
	keepSilentFor = time.Hour
)

// Reports is the last report of each agent, as every server hears it. Only the leader acts on it, so what was said while
// there was no leader is there for the next one.
type Reports struct {
	// news gets a signal when an agent says something new.
	news    chan struct{}
	started time.Time

	mu     sync.Mutex
	byName map[string]heardAgent
	// signs has the time of each agent's last sign of life, even if its report never came.
	signs map[string]time.Time
}

type heardAgent struct {
	// report is never changed. Its timeouts count from when it was first heard.
	report *storedv1.AgentReport
	first  time.Time
	// recorded is set once the state was seen to name this agent. If the state later names another agent, this one was replaced, and
	// is not proposed again.
	recorded bool
}

// NewReports gives an empty set.
func NewReports() *Reports {
	return &Reports{started: time.Now(), news: make(chan struct{}, 1), byName: map[string]heardAgent{}, signs: map[string]time.Time{}}
}

// Hear takes an agent's report. It drops the fields that this version does not know, since in the log they would stop the replicas.
func (r *Reports) Hear(message []byte) {
	report := &storedv1.AgentReport{}
	if len(message) > gossip.MaxMetaBytes || (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(message, report) != nil || fsm.ValidateAgentReport(report) != nil {
		return
	}
	if report.GetAgent().GetState() == agentSilent { // Only the leader sets this state, and only at a feature level that has it.
		return
	}
	report.Replaces, report.NoticesOnly = nil, false
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.sign(report.GetAgent().GetName()) {
		return
	}
	heard := r.byName[report.GetAgent().GetName()]
	if heard.report == nil || report.GetAgent().GetSequence() > heard.report.GetAgent().GetSequence() {
		heard.report, heard.first = report, time.Now()
		select {
		case r.news <- struct{}{}:
		default:
		}
	}
	r.byName[report.GetAgent().GetName()] = heard
}

// ForgetSilent runs until the context ends.
func (r *Reports) ForgetSilent(ctx context.Context, pool func() *gossip.Pool) {
	poll.Every(ctx, time.Minute, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		for name, last := range r.signs {
			if time.Since(last) > keepSilentFor && !pool().Has(name) {
				delete(r.signs, name)
				delete(r.byName, name)
			}
		}
	})
}

// HasNotice tells whether an agent has reported a notice for a host, recorded or not.
func (r *Reports) HasNotice(host string) bool {
	return slices.ContainsFunc(r.list(nil), func(h heardAgent) bool { return h.host() == host && h.hasNotice() })
}

// SawAlive notes that an agent has answered a ping.
func (r *Reports) SawAlive(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sign(name)
}

// sign notes a sign of life, unless the agent is new and either the table is full or its name is too long.
func (r *Reports) sign(name string) bool {
	if _, known := r.signs[name]; !known && (len(r.signs) >= fsm.MaxHosts || len(name) > fsm.MaxNameBytes) {
		return false
	}
	r.signs[name] = time.Now()
	return true
}

func (r *Reports) silentFor(name string) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.signs[name])
}

// list gives the agents in the order in which they started, having noted which of them the state names.
func (r *Reports) list(recorded map[string]fsm.RecordedAgent) []heardAgent {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := make([]heardAgent, 0, len(r.byName))
	for name, heard := range r.byName {
		if !heard.recorded && recorded[heard.host()].GetName() == name {
			heard.recorded = true
			r.byName[name] = heard
		}
		all = append(all, heard)
	}
	slices.SortFunc(all, func(a, b heardAgent) int {
		return cmp.Compare(a.agent().GetStartedUnixNanos(), b.agent().GetStartedUnixNanos())
	})
	return all
}

func (h heardAgent) host() string           { return h.report.GetHost() }
func (h heardAgent) agent() *storedv1.Agent { return h.report.GetAgent() }
func (h heardAgent) stopped() bool          { return h.agent().GetState() == agentStopped }

func (h heardAgent) hasNotice() bool {
	return slices.ContainsFunc(h.report.GetNotices(), func(n *storedv1.AgentNotice) bool { return n.GetId() != 0 })
}

func (h heardAgent) startedAfter(recorded fsm.RecordedAgent) bool {
	return recorded.Agent == nil || h.agent().GetStartedUnixNanos() > recorded.GetStartedUnixNanos()
}

// reportAs gives the agent's report for the log, with the time that is left on each notice.
func (h heardAgent) reportAs(state gavelv1.AgentState, current fsm.RecordedAgent) *storedv1.AgentReport {
	report := proto.CloneOf(h.report)
	report.Agent.State, report.Replaces = state, new(current.GetName())
	// The state takes aliases only from a live agent, and only when they differ from its last report's.
	if state != agentAlive {
		if report.Agent.Aliases = nil; current.GetName() == h.agent().GetName() {
			report.Agent.Aliases = current.GetAliases()
		}
	}
	for _, n := range report.GetNotices() {
		if millis := min(n.GetTimeoutMillis(), math.MaxInt64/int64(time.Millisecond)); millis > 0 {
			n.TimeoutMillis = max(time.Duration(millis)*time.Millisecond-time.Since(h.first), 0).Milliseconds()
		}
	}
	return report
}

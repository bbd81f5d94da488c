package cluster

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/gossip"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

const (
	agentAlive   = gavelv1.AgentState_AGENT_STATE_ALIVE
	agentStopped = gavelv1.AgentState_AGENT_STATE_STOPPED
	agentDead    = gavelv1.AgentState_AGENT_STATE_DEAD

	reconcileInterval = 500 * time.Millisecond
	// keepSilentFor is how long a server remembers the last word of an agent that is gone, in case it comes to lead.
	keepSilentFor = time.Hour
	// reportsPerEntry keeps an entry well under entryBytes.
	reportsPerEntry = 1000
)

// agents is the last word of each agent, as every server hears it. Only the leader acts on it, so what was said while
// there was no leader is there for the next one.
type agents struct {
	// news gets a signal when an agent says something new.
	news chan struct{}

	mu     sync.Mutex
	byName map[string]heardAgent
	// signs has the time of each agent's last sign of life, even if its word never came.
	signs map[string]time.Time
}

type heardAgent struct {
	// report is never changed. Its timeouts count from when it was first heard.
	report *storedv1.AgentReport
	first  time.Time
	// recorded is set once the state was seen to name this agent. If it then names another, this one is no longer news.
	recorded bool
}

func newAgents() *agents {
	return &agents{news: make(chan struct{}, 1), byName: map[string]heardAgent{}, signs: map[string]time.Time{}}
}

// hear drops fields that this version lacks: in the log, they would stop the replicas.
func (a *agents) hear(message []byte) {
	report := &storedv1.AgentReport{}
	if len(message) > gossip.MaxMetaBytes || (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(message, report) != nil || fsm.ValidateAgentReport(report) != nil {
		return
	}
	report.Replaces, report.NoticesOnly = nil, false
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.sign(report.GetAgent().GetName()) {
		return
	}
	heard := a.byName[report.GetAgent().GetName()]
	if heard.report == nil || report.GetAgent().GetSequence() > heard.report.GetAgent().GetSequence() {
		heard.report, heard.first = report, time.Now()
		select {
		case a.news <- struct{}{}:
		default:
		}
	}
	a.byName[report.GetAgent().GetName()] = heard
}

func (a *agents) forgetSilent(pool *gossip.Pool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for name, last := range a.signs {
		if time.Since(last) > keepSilentFor && !pool.Has(name) {
			delete(a.signs, name)
			delete(a.byName, name)
		}
	}
}

func (a *agents) sawAlive(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sign(name)
}

// sign notes a sign of life, unless it is a new agent's and there is no room.
func (a *agents) sign(name string) bool {
	if _, known := a.signs[name]; !known && (len(a.signs) >= fsm.MaxHosts || len(name) > fsm.MaxNameBytes) {
		return false
	}
	a.signs[name] = time.Now()
	return true
}

func (a *agents) silentFor(name string) time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	return time.Since(a.signs[name])
}

// beside lists the agents in the order in which they started, having noted which of them the state names.
func (a *agents) beside(recorded map[string]fsm.RecordedAgent) []heardAgent {
	a.mu.Lock()
	defer a.mu.Unlock()
	all := make([]heardAgent, 0, len(a.byName))
	for name, heard := range a.byName {
		if !heard.recorded && recorded[heard.host()].GetName() == name {
			heard.recorded = true
			a.byName[name] = heard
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

// reportAs gives the agent's word for the log, with the time that is left on each notice.
func (h heardAgent) reportAs(state gavelv1.AgentState, current fsm.RecordedAgent) *storedv1.AgentReport {
	report := proto.CloneOf(h.report)
	report.Agent.State, report.Replaces = state, new(current.GetName())
	for _, n := range report.GetNotices() {
		if millis := min(n.GetTimeoutMillis(), math.MaxInt64/int64(time.Millisecond)); millis > 0 {
			n.TimeoutMillis = millisLeft(time.Duration(millis)*time.Millisecond, h.first)
		}
	}
	return report
}

// followAgents turns gossip into log entries, for as long as this node leads.
func (n *Node) followAgents(tenure context.Context) {
	pool := n.pool.Load()
	if pool == nil {
		return
	}
	n.awaitOwnEntry(tenure)
	n.workers.Go(func() { n.takeRollCalls(tenure, pool) })
	for relayed := map[string]uint64{}; tenure.Err() == nil; {
		recorded := n.machine.agents()
		heard := n.agents.beside(recorded)
		n.record(tenure, newsOf(heard, recorded, pool))
		if reports, through := n.newsOfSecondAgents(heard, recorded, relayed); n.record(tenure, reports) {
			relayed = through
		}
		select {
		case <-tenure.Done():
		case <-n.agents.news:
		case <-time.After(reconcileInterval):
		}
	}
}

// newsOf is what agents have said that the state lacks. That an agent is alive or dead is left to the roll call.
func newsOf(heard []heardAgent, recorded map[string]fsm.RecordedAgent, pool *gossip.Pool) (reports []*storedv1.AgentReport) {
	for _, h := range heard {
		current, state := recorded[h.host()], h.agent().GetState()
		switch {
		case current.GetName() == h.agent().GetName():
			if h.agent().GetSequence() <= current.GetSequence() {
				continue
			} else if !h.stopped() {
				state = current.GetState()
			}
		case h.recorded || !h.startedAfter(current) || !h.hasNotice() && !h.stopped():
			continue
		case h.stopped() && current.GetState() == agentAlive && pool.Has(current.GetName()):
			continue // A second agent came and went, and the first is still there.
		}
		reports = append(reports, h.reportAs(state, current))
	}
	return reports
}

// newsOfSecondAgents is the notices of live agents whose host has another as its recorded one. relayed and through have,
// by name, the sequence that the state has had, before and after.
func (n *Node) newsOfSecondAgents(heard []heardAgent, recorded map[string]fsm.RecordedAgent, relayed map[string]uint64) (reports []*storedv1.AgentReport, through map[string]uint64) {
	through = map[string]uint64{}
	for _, h := range heard {
		name, current := h.agent().GetName(), recorded[h.host()]
		last, known := relayed[name]
		switch {
		case current.GetName() == name:
			through[name] = current.GetSequence()
		case h.stopped() || h.startedAfter(current) || n.agents.silentFor(name) > lateAfter:
		default:
			through[name] = h.agent().GetSequence()
			report := h.reportAs(agentAlive, current)
			if report.NoticesOnly = true; !known { // Its "no notice" may be older than the other agent's notice.
				report.Notices = slices.DeleteFunc(report.Notices, func(n *storedv1.AgentNotice) bool { return n.GetId() == 0 })
			}
			if through[name] > last && len(report.GetNotices()) > 0 {
				reports = append(reports, report)
			}
		}
	}
	return reports, through
}

// record does not retry: whatever is still missing is found again.
func (n *Node) record(tenure context.Context, reports []*storedv1.AgentReport) (all bool) {
	for part := range slices.Chunk(reports, reportsPerEntry) {
		if _, err := n.propose(tenure, &fsm.Entry{Agents: part}); err != nil {
			return false
		}
	}
	return true
}

package liveness

import (
	"context"
	"slices"
	"time"

	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/gossip"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

const (
	reconcileInterval = 500 * time.Millisecond
	// reportsPerEntry keeps an entry well under its limit.
	reportsPerEntry = 1000
)

// recordNews turns the reports into log entries.
func (d *Detector) recordNews(tenure context.Context) {
	for relayed := map[string]uint64{}; tenure.Err() == nil; {
		recorded := d.Log.State.Agents()
		heard := d.Reports.list(recorded)
		d.record(tenure, newsOf(heard, recorded, d.Pool))
		if reports, through := d.Reports.newsOfSecondAgents(heard, recorded, relayed, d.Pool.Ping); d.record(tenure, reports) {
			relayed = through
		}
		select {
		case <-tenure.Done():
		case <-d.Reports.news:
		case <-time.After(reconcileInterval):
		}
	}
}

// newsOf is what agents have said that the state lacks. That an agent is alive or dead is left to the pings.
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
		case h.stopped() && mayLive(current) && pool.Has(current.GetName()):
			continue // A second agent came and went, and the first is still there.
		}
		reports = append(reports, h.reportAs(state, current))
	}
	return reports
}

// newsOfSecondAgents gives the notices of second agents: those that are alive while the state records another agent for their host.
// relayed maps each agent to the last of its reports that the state has seen, and through is that map once these are recorded.
//
// Such an agent must answer a ping. Gossip goes on reporting an agent that has died, and that agent's last notice would replace its
// successor's for good.
func (r *Reports) newsOfSecondAgents(heard []heardAgent, recorded map[string]fsm.RecordedAgent, relayed map[string]uint64, ping func(gossip.Member) bool) (reports []*storedv1.AgentReport, through map[string]uint64) {
	through = map[string]uint64{}
	for _, h := range heard {
		name, current := h.agent().GetName(), recorded[h.host()]
		last, known := relayed[name]
		switch {
		case current.GetName() == name:
			through[name] = current.GetSequence()
		case h.stopped() || h.startedAfter(current) || r.silentFor(name) > lateAfter:
		default:
			through[name] = h.agent().GetSequence()
			report := h.reportAs(agentAlive, current)
			if report.NoticesOnly = true; !known { // Its "no notice" may be older than the other agent's notice.
				report.Notices = slices.DeleteFunc(report.Notices, func(n *storedv1.AgentNotice) bool { return n.GetId() == 0 })
			}
			switch {
			case through[name] <= last || len(report.GetNotices()) == 0:
			case ping(memberOf(h.agent())):
				reports = append(reports, report)
			case known:
				through[name] = last
			default:
				delete(through, name)
			}
		}
	}
	return reports, through
}

// isUpgraded tells whether the feature level lets the log hold aliases and silent agents.
func (d *Detector) isUpgraded() bool {
	return d.Log.State.Level() >= 2
}

// record does not retry: whatever is still missing is found again.
func (d *Detector) record(tenure context.Context, reports []*storedv1.AgentReport) (all bool) {
	if !d.isUpgraded() { // The whole entry would be refused, and its notices with it.
		for _, report := range reports {
			report.Agent.Aliases = nil
		}
	}
	for part := range slices.Chunk(reports, reportsPerEntry) {
		if d.Log.Propose(tenure, &fsm.Entry{Agents: part}) != nil {
			return false
		}
	}
	return true
}

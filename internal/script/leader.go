package script

import (
	"cmp"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// Start is where a Leader's clock must stand when a script begins, in Unix nanoseconds.
const Start = int64(1_800_000_000 * time.Second)

// Leader does what only a Raft leader can: it puts the time, lapsed leases and agents' reports in the log.
type Leader interface {
	// SetClock sets the timestamp of later entries. If a timer has run out by then, it proposes an empty entry.
	SetClock(unixNanos int64) (due bool)
	Lapse(job string)
	Report(*storedv1.AgentReport)
}

// lead does the leader's part of a step, and gives the outcome if that was all of it.
func (s *Script) lead(w words) string {
	if s.Leader == nil {
		return ""
	}
	switch w.at(0) {
	case "at":
		since, err := time.ParseDuration(w.at(1))
		if err != nil {
			return err.Error()
		} else if s.Leader.SetClock(Start + int64(since)) {
			return "due"
		}
		return "idle"
	case "lapse":
		s.Leader.Lapse(s.job(w))
		return "ok"
	case "agent":
		s.Leader.Report(w.agentReport())
		w.plain[0] = "host"
	}
	return ""
}

func (w words) agentReport() *storedv1.AgentReport {
	report := &storedv1.AgentReport{Host: w.at(1), Agent: &storedv1.Agent{
		Name: w.at(2), GossipAddress: "unused", State: gavelv1.AgentState(gavelv1.AgentState_value["AGENT_STATE_"+w.at(3)]),
		Boot: uint64(number(w.options["boot"])), Sequence: uint64(number(w.options["sequence"])), Aliases: w.names("aliases"),
	}}
	if w.has("notice") {
		report.Notices = []*storedv1.AgentNotice{{
			Source: cmp.Or(w.options["source"], "cloud"), Id: uint64(number(w.options["notice"])),
			TimeoutMillis: protocol.DurationOr(w.duration("timeout"), time.Hour).Milliseconds(),
		}}
	}
	return report
}

package fsm

import (
	"cmp"
	"fmt"
	"iter"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// AgentSourcePrefix keeps an agent's sources apart from those of the API's callers.
const AgentSourcePrefix = "agent:"

// Agents yields each host that has had an agent, and the last of those, which must not be changed.
func (s *State) Agents() iter.Seq2[string, RecordedAgent] {
	return func(yield func(string, RecordedAgent) bool) {
		for name, h := range s.hosts.Scan {
			if h.agent != nil && !yield(name, RecordedAgent{Agent: h.agent, HostState: h.state}) {
				return
			}
		}
	}
}

// RecordedAgent is an agent, and the state of its host.
type RecordedAgent struct {
	*storedv1.Agent
	HostState gavelv1.HostState
}

// reportAgent is the only way from gossip to a host's state. The leader picks which agent of a host to believe.
func (s *State) reportAgent(r *storedv1.AgentReport) {
	h, agent := s.mention(r.GetHost()), r.GetAgent()
	old, dead := h.agent, agent.GetState() == gavelv1.AgentState_AGENT_STATE_DEAD
	switch {
	case old.GetName() == agent.GetName():
		if agent.GetSequence() < old.GetSequence() || proto.Equal(old, agent) {
			return
		}
	case dead: // It was replaced since the leader looked.
		return
	case old.GetBoot() != 0 && agent.GetBoot() != 0 && old.GetBoot() != agent.GetBoot():
		s.hostGoes(h, h.state)
		h.reactivate()
	}
	if h.agent = agent; h.state == lost && !dead {
		h.state = active
	}
	for _, n := range r.GetNotices() {
		s.takeAgentNotice(h, n)
	}
	switch {
	case h.state == decommissioning && agent.GetState() != gavelv1.AgentState_AGENT_STATE_ALIVE:
		s.hostGoes(h, decommissioned)
	case h.state == active && dead:
		s.hostGoes(h, lost)
	}
	s.hostChanged(h)
}

// takeAgentNotice keeps a notice's first deadline, since a restarted agent counts its timeout anew.
func (s *State) takeAgentNotice(h *host, from *storedv1.AgentNotice) {
	n := &storedv1.Notice{
		Source: AgentSourcePrefix + from.GetSource(), Id: fmt.Sprintf("%016x", from.GetId()), Reason: from.GetReason(),
		StartedUnixNanos: s.now, DeadlineUnixNanos: afterMillis(s.now, from.GetTimeoutMillis()),
	}
	switch old, replaces := h.notices.Get(n.GetSource()); {
	case from.GetId() == 0:
		h.withdraw(n.GetSource(), "")
	case replaces && old.GetId() != n.GetId():
		n.StartedUnixNanos = old.GetStartedUnixNanos()
		s.giveNotice(h, n)
	case !replaces && h.notices.Len() < MaxSources:
		s.giveNotice(h, n)
	}
}

// ValidateAgentReport must pass before what came by gossip goes in an entry.
func ValidateAgentReport(r *storedv1.AgentReport) *gavelv1.Error {
	if hasUnknownWithin(r) { // It would stop every replica.
		return badRequest("the report has a field that is newer than this version of Gavel")
	}
	agent := r.GetAgent()
	err := cmp.Or(checkHost(r.GetHost()), checkName("name", agent.GetName()), checkName("address", agent.GetGossipAddress()),
		checkEnum("state", int32(agent.GetState()), gavelv1.AgentState_name))
	for _, n := range r.GetNotices() {
		err = cmp.Or(err, checkKeyPart("source", AgentSourcePrefix+n.GetSource()), checkText("reason", n.GetReason(), MaxNameBytes))
	}
	if len(r.GetNotices()) > MaxSources {
		return pastLimit("the agent has %d sources, and the limit is %d", len(r.GetNotices()), MaxSources)
	}
	return err
}

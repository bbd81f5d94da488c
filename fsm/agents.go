package fsm

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// AgentSourcePrefix keeps an agent's sources apart from those of the API's callers.
const AgentSourcePrefix = "agent:"

// Agents yields each host that has had an agent, with its last agent. The caller must not change the agent.
func (s *State) Agents() iter.Seq2[string, RecordedAgent] {
	return func(yield func(string, RecordedAgent) bool) {
		for name, h := range s.hosts.Scan {
			if h.agent != nil && !yield(name, RecordedAgent{Agent: h.agent, HostState: h.state}) {
				return
			}
		}
	}
}

// AgentOf gives a host's last agent, which must not be changed, or nil.
func (s *State) AgentOf(host string) *storedv1.Agent {
	return s.peek(host).agent
}

// RecordedAgent is an agent, and the state of its host.
type RecordedAgent struct {
	*storedv1.Agent
	HostState gavelv1.HostState
}

// mayHaveAgent is true unless the host's agent is known to have ended, or it never had one.
func (h *host) mayHaveAgent() bool {
	return h.agent.GetState() == gavelv1.AgentState_AGENT_STATE_ALIVE || h.agent.GetState() == gavelv1.AgentState_AGENT_STATE_SILENT
}

// reportAgent is the only way in which gossip changes a host's state. The leader picks which agent of a host to believe.
func (s *State) reportAgent(r *storedv1.AgentReport) {
	if s.checkRoomFor(r.GetHost()) != nil {
		return
	}
	h, agent := s.mention(r.GetHost()), r.GetAgent()
	old, dead := h.agent, agent.GetState() == gavelv1.AgentState_AGENT_STATE_DEAD
	silent := agent.GetState() == gavelv1.AgentState_AGENT_STATE_SILENT
	switch {
	case r.GetNoticesOnly():
		s.takeAgentNotices(h, r)
		s.hostChanged(h)
		return
	case silent && (old.GetName() != agent.GetName() || !h.mayHaveAgent()): // The report of silence is out of date.
		return
	case old.GetName() == agent.GetName():
		if agent.GetSequence() < old.GetSequence() || proto.Equal(old, agent) {
			return
		}
	case dead || r.Replaces != nil && r.GetReplaces() != old.GetName(): // The host's agent has changed since the leader looked.
		return
	case old.GetBoot() != 0 && agent.GetBoot() != 0 && old.GetBoot() != agent.GetBoot():
		s.hostGoes(h, h.state, gavelv1.EventKind_EVENT_KIND_HOST_REBOOTED)
		s.clearNotices(h, gavelv1.EventKind_EVENT_KIND_NOTICE_CLEARED)
		s.becomeActive(h)
	}
	if h.agent = agent; old.GetName() != agent.GetName() || old.GetState() != agent.GetState() {
		s.recordAgent(h)
	}
	if h.state == lost && !dead {
		s.becomeActive(h)
	}
	// An agent takes its aliases only when it arrives, returns or changes them. So if an agent's last report arrives late,
	// it takes no alias from the host that has that alias now.
	arrives := old.GetName() != agent.GetName() || old.GetState() == gavelv1.AgentState_AGENT_STATE_DEAD
	if agent.GetState() == gavelv1.AgentState_AGENT_STATE_ALIVE && (arrives || !slices.Equal(old.GetAliases(), agent.GetAliases())) {
		s.takeAliases(h, agent.GetAliases())
	}
	s.takeAgentNotices(h, r)
	switch {
	case h.state == decommissioning && !h.mayHaveAgent():
		s.hostGoes(h, decommissioned, gavelv1.EventKind_EVENT_KIND_HOST_LEFT)
	case h.state == active && dead:
		s.hostGoes(h, lost, gavelv1.EventKind_EVENT_KIND_HOST_LOST)
	}
	s.hostChanged(h)
}

func (s *State) recordAgent(h *host) {
	kind := gavelv1.EventKind_EVENT_KIND_AGENT_ALIVE
	switch h.agent.GetState() {
	case gavelv1.AgentState_AGENT_STATE_STOPPED:
		kind = gavelv1.EventKind_EVENT_KIND_AGENT_STOPPED
	case gavelv1.AgentState_AGENT_STATE_SILENT:
		kind = gavelv1.EventKind_EVENT_KIND_AGENT_SILENT
	case gavelv1.AgentState_AGENT_STATE_DEAD:
		kind = gavelv1.EventKind_EVENT_KIND_AGENT_DEAD
	default:
	}
	s.recordOfHost(h, kind, &gavelv1.Event{Text: h.agent.GetGossipAddress()})
}

// takeAgentNotices adds the agent's name, which is new for each run, to each notice's id. A restarted agent cannot know
// which ids were withdrawn before it started, and a cloud's notice looks the same each time that it comes.
func (s *State) takeAgentNotices(h *host, r *storedv1.AgentReport) {
	for _, from := range r.GetNotices() {
		origin := fmt.Sprintf("%016x/", from.GetId())
		n := &storedv1.Notice{
			Source: AgentSourcePrefix + from.GetSource(), Id: origin + r.GetAgent().GetName(), Reason: from.GetReason(),
			StartedUnixNanos: s.now, DeadlineUnixNanos: afterMillis(s.now, from.GetTimeoutMillis()),
		}
		old, replaces := h.notices.Get(n.GetSource())
		if replaces {
			n.StartedUnixNanos = old.GetStartedUnixNanos()
		}
		if strings.HasPrefix(old.GetId(), origin) { // Keep the deadline, since a restarted agent counts its timeout anew.
			n.DeadlineUnixNanos = old.GetDeadlineUnixNanos()
		}
		if from.GetId() == 0 {
			s.withdraw(h, n.GetSource(), "")
		} else if replaces || h.notices.Len() < MaxSources {
			s.giveNotice(h, n)
		}
	}
}

// ValidateAgentReport checks a report that came by gossip. It must pass before the report goes in an entry.
func ValidateAgentReport(r *storedv1.AgentReport) *gavelv1.Error {
	if hasUnknownWithin(r) { // An unknown field in the log would stop every replica.
		return badRequest("the report has a field that is newer than this version of Gavel")
	}
	agent := r.GetAgent()
	err := cmp.Or(checkHost(r.GetHost()), checkName("name", agent.GetName()), checkName("address", agent.GetGossipAddress()),
		checkEnum("state", int32(agent.GetState()), gavelv1.AgentState_name))
	for _, n := range r.GetNotices() {
		err = cmp.Or(err, checkKeyPart("source", AgentSourcePrefix+n.GetSource()), checkText("reason", n.GetReason(), MaxNameBytes))
	}
	for _, alias := range agent.GetAliases() {
		err = cmp.Or(err, checkHost(alias))
	}
	if len(agent.GetAliases()) > MaxAliases {
		return pastLimit("the agent has %d aliases, and the limit is %d", len(agent.GetAliases()), MaxAliases)
	}
	if len(r.GetNotices()) > MaxSources {
		return pastLimit("the agent has %d sources, and the limit is %d", len(r.GetNotices()), MaxSources)
	}
	return err
}

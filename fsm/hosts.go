package fsm

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/btree"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

const (
	active          = gavelv1.HostState_HOST_STATE_ACTIVE
	decommissioning = gavelv1.HostState_HOST_STATE_DECOMMISSIONING
	decommissioned  = gavelv1.HostState_HOST_STATE_DECOMMISSIONED
	lost            = gavelv1.HostState_HOST_STATE_LOST

	// DefaultSource is the source of a notice that names none.
	DefaultSource        = "operator"
	defaultNoticeTimeout = time.Hour
	maxWithdrawn         = 256
)

// host is a machine that runs tasks. The messages in it are replaced and never changed, so a snapshot can share them.
type host struct {
	name                 string
	state                gavelv1.HostState
	generation, revision uint64
	agent                *storedv1.Agent
	// aliases is replaced and never changed.
	aliases []string

	// notices is by source. A host has notices exactly when it is decommissioning or decommissioned.
	notices btree.Map[string, *storedv1.Notice]
	// withdrawn lists the latest notices that were withdrawn or replaced, so that a late copy cannot bring one back. Each
	// item is a pairKey of source and id, oldest first. It is replaced and never changed.
	withdrawn []string
	idleness  idleness
	drain     drain
	history   history
	// blacklist is by a pairKey of executor and job.
	blacklist btree.Map[string, *storedv1.Bar]

	// The rest is derived.
	shuffles btree.Map[string, shuffle]
	// outputs counts what shuffles has, by job.
	outputs btree.Map[string, *jobOutputs]
	// due is when the host's timer runs out, and timer is its key in State.timers.
	due          int64
	timer        string
	chargedBytes int64
}

// pairKey is unique because Validate lets no NUL into a source or an executor.
func pairKey(first, second string) string {
	return first + "\x00" + second
}

func splitPairKey(key string) (first, second string) {
	first, second, _ = strings.Cut(key, "\x00")
	return first, second
}

func (h *host) gone() bool {
	return h != nil && (h.state == decommissioned || h.state == lost)
}

func (h *host) gaveNotice() bool {
	return h != nil && (h.state == decommissioning || h.state == decommissioned)
}

// deadline is the earliest deadline among the host's notices.
func (h *host) deadline() int64 {
	earliest := never
	for _, n := range h.notices.Scan {
		earliest = min(earliest, n.GetDeadlineUnixNanos())
	}
	return earliest
}

// findHost returns nil for a host that is not in the state.
func (s *State) findHost(name string) *host {
	h, _ := s.hosts.Get(protocol.HostName(name))
	return h
}

// checkRoomFor enforces MaxHosts. It must be called before mention wherever the quota is not checked.
func (s *State) checkRoomFor(name string) *gavelv1.Error {
	if s.hosts.Len() >= MaxHosts && s.findHost(name) == nil {
		return pastLimit("the cluster knows %d hosts, which is the limit: lower the servers' --keep-hosts", MaxHosts)
	}
	return nil
}

// peek finds a host, or gives an active one that is not in the state.
func (s *State) peek(name string) *host {
	if h := s.findHost(name); h != nil {
		return h
	}
	return newHost(name)
}

func newHost(name string) *host {
	return &host{name: protocol.HostName(name), state: active, generation: 1}
}

// mention finds a host, or adds it as active.
func (s *State) mention(name string) *host {
	h := s.findHost(name)
	if h == nil {
		h = newHost(name)
		s.hosts.Set(h.name, h)
		s.hostChanged(h)
	}
	return h
}

// mentionIfRoom is mention, except that it adds no host past the quota or MaxHosts. It is for calls that would change
// nothing in a new host.
func (s *State) mentionIfRoom(entry *Entry, name string) *host {
	if s.checkQuota(entry) != nil || s.checkRoomFor(name) != nil {
		return s.peek(name)
	}
	return s.mention(name)
}

// hostChanged must be called after every change to a host. It first lifts expired bars, and ends a drain that is over.
func (s *State) hostChanged(h *host) {
	s.liftExpiredBars(h)
	if h.state == decommissioning {
		if s.atFirstLevel() {
			s.updateDrainersAtFirstLevel(h)
		} else {
			h.drain.age = max(h.drain.age, time.Duration(s.now-h.drain.startedUnixNanos))
		}
		if s.now >= h.deadline() {
			s.hostGoes(h, decommissioned, gavelv1.EventKind_EVENT_KIND_HOST_TIMED_OUT)
		} else if !s.awaitSomeJob(h) {
			s.hostGoes(h, decommissioned, gavelv1.EventKind_EVENT_KIND_HOST_DRAINED)
		}
	}
	s.revision++
	h.revision, s.hostsRevision = s.revision, s.revision
	s.indexHost(h)
}

// indexHost brings up to date all that is derived from a host.
func (s *State) indexHost(h *host) {
	s.recharge(&h.chargedBytes, h.size())
	if h.state == decommissioning {
		s.draining.Set(h.name, h)
	} else {
		s.draining.Delete(h.name)
	}
	s.setTimer(h)
}

// hostGoes discards all of a host's shuffle outputs in one step, so that one retry recomputes them all.
func (s *State) hostGoes(h *host, as gavelv1.HostState, why gavelv1.EventKind) {
	event := &gavelv1.Event{}
	if why == gavelv1.EventKind_EVENT_KIND_HOST_DRAINED {
		event.Job = h.abandonedBy()
	}
	h.state = as
	h.endDrain()
	h.generation++
	event.Count = s.loseOutputsOn(h, func(j *job) bool { return j.policy().Cleanup })
	s.recordOfHost(h, why, event)
}

func (s *State) decommissionHost(r *gavelv1.DecommissionHostRequest) (*gavelv1.DecommissionHostResponse, *gavelv1.Error) {
	if err := s.checkRoomFor(r.GetHost()); err != nil {
		return nil, err
	}
	h := s.mention(r.GetHost())
	n := &storedv1.Notice{Source: cmp.Or(r.GetSource(), DefaultSource), Id: r.GetNoticeId(), Reason: r.GetReason(), StartedUnixNanos: s.now}
	if old, ok := h.notices.Get(n.GetSource()); ok {
		n.StartedUnixNanos = min(old.GetStartedUnixNanos(), s.now) // Zero means at once, even if the clock went back.
	} else if h.notices.Len() >= MaxSources {
		return nil, pastLimit("host %q has notices from %d sources, which is the limit", h.name, MaxSources)
	}
	n.DeadlineUnixNanos = after(n.GetStartedUnixNanos(), protocol.DurationOr(r.GetTimeout(), defaultNoticeTimeout))
	if s.giveNotice(h, n) {
		s.hostChanged(h)
	}
	return &gavelv1.DecommissionHostResponse{Host: s.describeHost(h, nil, false)}, nil
}

func (s *State) giveNotice(h *host, n *storedv1.Notice) (changed bool) {
	old, replaces := h.notices.Get(n.GetSource())
	switch {
	case slices.Contains(h.withdrawn, pairKey(n.GetSource(), n.GetId())):
		return false
	case replaces && old.GetId() != n.GetId():
		h.rememberWithdrawn(old.GetSource(), old.GetId())
	case replaces && old.GetDeadlineUnixNanos() == n.GetDeadlineUnixNanos() && old.GetReason() == n.GetReason():
		return false
	}
	h.notices.Set(n.GetSource(), n)
	switch h.state {
	case active:
		h.state, h.drain = decommissioning, drain{id: s.revision + 1, startedUnixNanos: s.now}
	case lost:
		h.state = decommissioned
	}
	discarded := s.loseOutputsOn(h, func(j *job) bool {
		return j.policy().Cleanup && n.GetDeadlineUnixNanos() <= after(s.now, j.policy().Threshold)
	})
	s.recordOfHost(h, gavelv1.EventKind_EVENT_KIND_NOTICE_GIVEN, &gavelv1.Event{
		Source: n.GetSource(), Text: n.GetReason(), Deadline: timestamp(n.GetDeadlineUnixNanos()), Count: discarded,
	})
	return true
}

func (s *State) recommissionHost(r *gavelv1.RecommissionHostRequest) (*gavelv1.RecommissionHostResponse, *gavelv1.Error) {
	if err := s.checkRoomFor(r.GetHost()); err != nil {
		return nil, err
	}
	h := s.mention(r.GetHost())
	var changed bool
	if r.GetSource() == "" && r.GetNoticeId() == "" {
		changed = h.state != active
		s.clearNotices(h, gavelv1.EventKind_EVENT_KIND_NOTICE_WITHDRAWN)
		s.becomeActive(h)
	} else {
		changed = s.withdraw(h, cmp.Or(r.GetSource(), DefaultSource), r.GetNoticeId())
	}
	if changed {
		s.hostChanged(h)
	}
	s.indexHost(h) // Even with no change, a withdrawn id may have been added, which counts against the quota.
	return &gavelv1.RecommissionHostResponse{Host: s.describeHost(h, nil, false)}, nil
}

// withdraw takes back a source's notice: the one with this id or, if id is empty, whichever the source has.
func (s *State) withdraw(h *host, source, id string) (changed bool) {
	h.rememberWithdrawn(source, id)
	n, ok := h.notices.Get(source)
	if !ok || id != "" && id != n.GetId() {
		return false
	}
	h.rememberWithdrawn(source, n.GetId())
	h.notices.Delete(source)
	s.recordOfHost(h, gavelv1.EventKind_EVENT_KIND_NOTICE_WITHDRAWN, &gavelv1.Event{Source: source, Text: n.GetReason()})
	switch {
	case h.notices.Len() > 0:
	case h.gone() && h.agent.GetState() == gavelv1.AgentState_AGENT_STATE_DEAD: // Withdrawing a notice does not revive a dead machine.
		h.state = lost
		s.recordOfHost(h, gavelv1.EventKind_EVENT_KIND_HOST_LOST, &gavelv1.Event{})
	default:
		s.becomeActive(h)
	}
	return true
}

func (s *State) clearNotices(h *host, why gavelv1.EventKind) {
	for source, n := range h.notices.Scan {
		h.rememberWithdrawn(source, n.GetId())
		s.recordOfHost(h, why, &gavelv1.Event{Source: source, Text: n.GetReason()})
	}
	h.notices = btree.Map[string, *storedv1.Notice]{}
}

// becomeActive is for a host that has no notice.
func (s *State) becomeActive(h *host) {
	if h.state != active {
		h.state = active
		h.endDrain()
		s.recordOfHost(h, gavelv1.EventKind_EVENT_KIND_HOST_RETURNED, &gavelv1.Event{})
	}
}

func (h *host) rememberWithdrawn(source, id string) {
	if key := pairKey(source, id); id != "" && !slices.Contains(h.withdrawn, key) {
		h.withdrawn = append(slices.Clip(h.withdrawn[max(0, len(h.withdrawn)+1-maxWithdrawn):]), key)
	}
}

package model

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const (
	active          = gavelv1.HostState_HOST_STATE_ACTIVE
	decommissioning = gavelv1.HostState_HOST_STATE_DECOMMISSIONING
	decommissioned  = gavelv1.HostState_HOST_STATE_DECOMMISSIONED

	defaultSource                   = "operator"
	defaultNoticeTimeout            = time.Hour
	decommissioningTimeoutThreshold = 20 * time.Second
)

func hostName(name string) string {
	return strings.ToLower(strings.TrimSuffix(name, "."))
}

func (s *state) hostState(name string) gavelv1.HostState {
	switch {
	case s.hosts[name].gone:
		return decommissioned
	case len(s.sourcesFor(name)) > 0:
		return decommissioning
	default:
		return active
	}
}

// hasLeft tells whether what an attempt wrote on a host has gone. A generation of zero was not given.
func (s *state) hasLeft(name string, generation uint64) bool {
	return s.hosts[name].gone || generation != 0 && generation <= s.hosts[name].departures
}

func (s *state) decommissionHost(r *gavelv1.DecommissionHostRequest, c *call) proto.Message {
	name := hostName(r.GetHost())
	if from := (source{name, cmp.Or(r.GetSource(), defaultSource)}); !s.withdrawn[noticeID{from, r.GetNoticeId()}] {
		s.giveNotice(from, notice{r.GetNoticeId(), r.GetReason(), timer{timeout: timeoutOr(r.GetTimeout(), defaultNoticeTimeout)}}, c)
	}
	return &gavelv1.DecommissionHostResponse{Host: s.showHost(name, "", c)}
}

func (s *state) giveNotice(from source, n notice, c *call) {
	old, replaces := s.notices[from]
	n.start = old.start
	repeats := replaces && n == old
	if repeats && n.timeout == forever {
		return
	}
	// Beyond the docs: if the clock has gone back past the source's first notice, the timeout counts from now.
	startsNow := !replaces || !c.reached(old.start)
	switch {
	case startsNow && replaces:
		c.now.to = min(c.now.to, old.start.to-1)
		fallthrough
	case startsNow:
		c.now = c.now.narrow(shownNotice(c.shownHost(from.host), from.name).GetStartedAt(), 0)
		n.start = c.now
	case repeats:
		return
	}
	if s.hostState(from.host) == active {
		h := s.hosts[from.host]
		h.drain.start = c.now
		s.hosts.put(from.host, h)
	}
	if old.id != n.id {
		s.withdraw(noticeID{from, old.id})
	}
	s.notices.put(from, n)

	leavesAtMost := func(left time.Duration) bool {
		return n.timeout != forever && (n.timeout <= left || !startsNow && c.reached(n.start.plus(n.timeout-left)))
	}
	if leavesAtMost(decommissioningTimeoutThreshold) {
		if s.discardOutputsOn(from.host); leavesAtMost(0) {
			s.hostGoes(from.host)
		}
	}
}

func (s *state) hostGoes(name string) {
	if h := s.hosts[name]; !h.gone {
		s.hosts.put(name, host{gone: true, departures: h.departures + 1, lastDrainID: h.lastDrainID})
		s.discardOutputsOn(name)
	}
}

func (s *state) recommissionHost(r *gavelv1.RecommissionHostRequest, c *call) proto.Message {
	name := hostName(r.GetHost())
	if r.GetNoticeId() != "" {
		s.withdraw(noticeID{source{name, cmp.Or(r.GetSource(), defaultSource)}, r.GetNoticeId()})
	} else {
		for _, from := range s.sourcesFor(name) {
			if r.GetSource() == "" || r.GetSource() == from.name {
				s.withdraw(noticeID{from, s.notices[from].id})
			}
		}
	}
	// Beyond the docs: a host that has gone stays so while it has any notice, even one with no deadline.
	if h, known := s.hosts[name]; known && len(s.sourcesFor(name)) == 0 {
		s.hosts.put(name, host{departures: h.departures, lastDrainID: h.lastDrainID})
	}
	return &gavelv1.RecommissionHostResponse{Host: s.showHost(name, "", c)}
}

// withdraw also works on a notice that has yet to arrive.
func (s *state) withdraw(n noticeID) {
	if n.id != "" {
		s.withdrawn.put(n, true)
	}
	if s.notices[n.source].id == n.id {
		s.notices.drop(n.source)
	}
}

// sourcesFor lists the sources with a notice for the host, in order.
func (s *state) sourcesFor(host string) (sources []source) {
	for from := range s.notices {
		if from.host == host {
			sources = append(sources, from)
		}
	}
	slices.SortFunc(sources, func(a, b source) int { return cmp.Compare(a.name, b.name) })
	return sources
}

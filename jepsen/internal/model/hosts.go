package model

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const (
	active          = gavelv1.HostState_HOST_STATE_ACTIVE
	decommissioning = gavelv1.HostState_HOST_STATE_DECOMMISSIONING
	decommissioned  = gavelv1.HostState_HOST_STATE_DECOMMISSIONED

	defaultSource               = "operator"
	maxConsecutiveStageAttempts = 4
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

func (s *state) decommissionHost(r *gavelv1.DecommissionHostRequest) proto.Message {
	name := hostName(r.GetHost())
	from := source{name, cmp.Or(r.GetSource(), defaultSource)}
	if !s.withdrawn[notice{from, r.GetNoticeId()}] {
		if old := s.notices[from]; old != r.GetNoticeId() {
			s.withdraw(notice{from, old})
		}
		s.notices.put(from, r.GetNoticeId())
		h := s.hosts[name]
		if r.GetTimeout().AsDuration() == 0 && !h.gone {
			h = host{gone: true, departures: h.departures + 1}
			s.discardOutputsOn(name)
		}
		s.hosts.put(name, h)
	}
	return &gavelv1.DecommissionHostResponse{Host: s.showHost(name)}
}

func (s *state) recommissionHost(r *gavelv1.RecommissionHostRequest) proto.Message {
	name := hostName(r.GetHost())
	if r.GetNoticeId() != "" {
		s.withdraw(notice{source{name, cmp.Or(r.GetSource(), defaultSource)}, r.GetNoticeId()})
	} else {
		for _, from := range s.sourcesFor(name) {
			if r.GetSource() == "" || r.GetSource() == from.name {
				s.withdraw(notice{from, s.notices[from]})
			}
		}
	}
	// Beyond the docs: a host that has gone stays so while it has any notice, even one with no deadline.
	if h := s.hosts[name]; h.gone && len(s.sourcesFor(name)) == 0 {
		s.hosts.put(name, host{departures: h.departures})
	}
	return &gavelv1.RecommissionHostResponse{Host: s.showHost(name)}
}

// withdraw also works on a notice that has yet to arrive.
func (s *state) withdraw(n notice) {
	if n.id != "" {
		s.withdrawn.put(n, true)
	}
	if s.notices[n.source] == n.id {
		s.notices.drop(n.source)
	}
}

func (s *state) discardOutputsOn(host string) {
	for at, slot := range s.slots {
		if s.stages[at.stage].shape.shuffle && hostName(slot.host) == host {
			s.loseOutput(at)
		}
	}
}

func (s *state) reportFetchFailure(r *gavelv1.ReportFetchFailureRequest) proto.Message {
	output := task{place{r.GetSourceStage(), r.GetPartition()}, attemptOf(r.GetAttempt())}
	switch {
	case s.stages[r.GetStage()].state != open || s.stages[output.stage].state != open:
		return refuse(gavelv1.ErrorReason_ERROR_REASON_STAGE_NOT_OPEN)
	case !s.stages[output.stage].shape.shuffle:
		return refuse(gavelv1.ErrorReason_ERROR_REASON_STAGE_NOT_SHUFFLE)
	case s.hasWon(output):
		s.discardOutputsOn(hostName(s.slots[output.place].host))
	}
	reader := reading{r.GetStage(), r.GetStageAttempt()}
	if !s.failed[output].planned && reader.stageAttempt >= s.countsFrom[reader.stage] {
		s.counted.put(reader, true)
	}
	reply := &gavelv1.ReportFetchFailureResponse{}
	for other := range s.counted {
		if other.stage == reader.stage {
			reply.Failures++
		}
	}
	reply.Exhausted = reply.GetFailures() >= maxConsecutiveStageAttempts
	return reply
}

// clearFetchFailures is for a reader that is complete. Beyond the docs: late reports, of attempts up to the last that
// counted, never count again.
func (s *state) clearFetchFailures(stage string) {
	for reader := range s.counted {
		if reader.stage == stage {
			s.counted.drop(reader)
			s.countsFrom.put(stage, max(s.countsFrom[stage], reader.stageAttempt+1))
		}
	}
}

func (s *state) listHosts() proto.Message {
	reply := &gavelv1.ListHostsResponse{}
	for _, name := range slices.Sorted(maps.Keys(s.hosts)) {
		if h := s.showHost(name); !untouched(h) {
			reply.Hosts = append(reply.Hosts, h)
		}
	}
	return reply
}

// untouched hosts mean the same whether they are listed or not.
func untouched(h *gavelv1.Host) bool {
	return h.GetState() == active && h.GetGeneration() == 1 && len(h.GetNotices()) == 0
}

func (s *state) showHost(name string) *gavelv1.Host {
	h := &gavelv1.Host{Host: name, State: s.hostState(name), Generation: s.hosts[name].departures + 1}
	for _, from := range s.sourcesFor(name) {
		h.Notices = append(h.Notices, &gavelv1.Notice{Source: from.name, NoticeId: s.notices[from]})
	}
	return h
}

// sourcesFor lists those with a notice for the host, in order.
func (s *state) sourcesFor(host string) (sources []source) {
	for from := range s.notices {
		if from.host == host {
			sources = append(sources, from)
		}
	}
	slices.SortFunc(sources, func(a, b source) int { return cmp.Compare(a.name, b.name) })
	return sources
}

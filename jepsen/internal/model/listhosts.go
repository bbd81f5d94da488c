package model

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

func (s *state) listHosts(r *gavelv1.ListHostsRequest, c *call) proto.Message {
	if r.GetJob() != "" && !s.job.exists() {
		return refuse(gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND)
	}
	names := slices.Collect(maps.Keys(s.hosts))
	for of := range s.exclusions {
		names = append(names, of.host)
	}
	if len(r.GetHosts()) > 0 {
		names = nil
		for _, name := range r.GetHosts() {
			names = append(names, hostName(name))
		}
	}
	slices.Sort(names)
	reply := &gavelv1.ListHostsResponse{}
	for _, name := range slices.Compact(names) {
		if h := s.showHost(name, r.GetJob(), c); h != nil && !untouched(h) {
			if r.GetOwnWaitOnly() && r.GetJob() == "" {
				h.WaitingFor = nil
			}
			reply.Hosts = append(reply.Hosts, h)
		}
	}
	return reply
}

// untouched hosts mean the same whether they are listed or not.
func untouched(h *gavelv1.Host) bool {
	return h.GetState() == active && h.GetGeneration() == 1 && len(h.GetNotices())+len(h.GetExclusions()) == 0
}

// showHost gives the view of the key's job, or, if no job is given, the view of all jobs. It first learns from the call's reply.
func (s *state) showHost(name, job string, c *call) *gavelv1.Host {
	if c.seen == nil {
		return nil
	} else if shown := c.shownHost(name); shown != nil && c.hostDetails {
		s.learnDates(shown)
		s.learnDrain(shown, job, c)
		s.job.learnGrace(shown, c)
	}
	h := &gavelv1.Host{
		Host: name, State: s.hostState(name), Generation: s.hosts[name].departures + 1,
		DrainId: s.hosts[name].drain.id, WaitingFor: s.showWaitingFor(name),
	}
	h.Exclusions, h.Schedulable = s.showBlacklist(name, job)
	earliest := never
	for _, from := range s.sourcesFor(name) {
		n := s.notices[from]
		earliest = min(earliest, n.deadline().from)
		h.Notices = append(h.Notices, &gavelv1.Notice{
			Source: from.name, NoticeId: n.id, Reason: n.reason, StartedAt: n.start.from.timestamp(), Deadline: n.deadline().from.timestamp(),
		})
	}
	h.Deadline = earliest.timestamp()
	normalize(h, c.hostDetails)
	return h
}

// learnDates takes the start of each notice and exclusion from the first reply that shows it. It never changes after that.
func (s *state) learnDates(shown *gavelv1.Host) {
	for from, n := range s.notices {
		if from.host == shown.GetHost() && n.start.from != n.start.to {
			n.start = n.start.narrow(shownNotice(shown, from.name).GetStartedAt(), 0)
			s.notices.put(from, n)
		}
	}
	for of, e := range s.exclusions {
		if of.host == shown.GetHost() && e.start.from != e.start.to && e.timeout != forever {
			e.start = e.start.narrow(shownExclusion(shown, of.cause(), of.executor).GetDeadline(), e.timeout)
			s.exclusions.put(of, e)
		}
	}
}

func (s *state) learnDrain(shown *gavelv1.Host, job string, c *call) {
	name := shown.GetHost()
	if s.hostState(name) != decommissioning {
		return
	}
	h := s.hosts[name]
	if h.drain.id == 0 {
		// Beyond the docs: a host's drain ids rise.
		h.drain.id = max(shown.GetDrainId(), h.lastDrainID+1)
		h.lastDrainID = h.drain.id
	}
	if e := shownExclusion(shown, causeDecommissioning, ""); e != nil {
		h.drain.start = h.drain.start.narrow(e.GetDeadline(), blacklistDecommissioningTimeout)
	} else if job != "" && h.drain.start.from.plus(blacklistDecommissioningTimeout) <= c.dates.to {
		// Only a wrong clock gets this far within a round, so the model allows it and never demands it.
		h.drain.blacklistOver = true
	}
	if h != s.hosts[name] {
		s.hosts.put(name, h)
	}
}

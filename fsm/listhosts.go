package fsm

import (
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const maxListedWaits = 100

func (s *State) listHosts(r *gavelv1.ListHostsRequest) (*gavelv1.ListHostsResponse, *gavelv1.Error) {
	j, err := s.barsJob(r.GetJob(), 0)
	if err != nil {
		return nil, err
	}
	m := &gavelv1.ListHostsResponse{Revision: s.hostsRevision, Complete: r.GetAfterRevision() == 0 || r.GetAfterRevision() < s.hostForgotten}
	var from string
	if r.GetPageToken() != "" { // It is the first page's revision, a colon, and the next name.
		revision, name, _ := strings.Cut(r.GetPageToken(), ":")
		var notNumber error
		m.Revision, notNumber = strconv.ParseUint(revision, 10, 64)
		if from, err = parseNameToken(name); err != nil || notNumber != nil {
			return nil, errBadToken()
		}
	}
	size := 0
	s.hosts.Ascend(from, func(name string, h *host) bool {
		if !m.Complete && h.revision <= r.GetAfterRevision() {
			return true
		}
		if len(m.Hosts) == pageSize(r.GetPageSize()) || size >= pageBytes {
			m.NextPageToken = fmt.Sprintf("%d:%s", m.Revision, nameToken(name))
			return false
		}
		described := s.describeHost(h, j)
		m.Hosts, size = append(m.Hosts, described), size+proto.Size(described)
		return true
	})
	return m, nil
}

// describeHost takes a nil job for the view that no job's settings or bars affect.
func (s *State) describeHost(h *host, j *job) *gavelv1.Host {
	m := &gavelv1.Host{
		Host: h.name, State: h.state, Deadline: timestamp(h.deadline()), Generation: h.generation,
		DrainId: h.drain.id, AgentState: h.agent.GetState(), Revision: h.revision,
	}
	m.Exclusions, m.Schedulable = h.exclusions(j)
	for _, n := range h.notices.Scan {
		m.Notices = append(m.Notices, &gavelv1.Notice{
			Source: n.GetSource(), NoticeId: n.GetId(), Reason: n.GetReason(),
			StartedAt: timestamp(n.GetStartedUnixNanos()), Deadline: timestamp(n.GetDeadlineUnixNanos()),
		})
	}
	for _, other := range s.leased.Scan {
		if h.state != decommissioning || len(m.WaitingFor) == maxListedWaits {
			break
		}
		if h.waitsFor(other) {
			m.WaitingFor = append(m.WaitingFor, &gavelv1.DrainWait{Job: other.name, Released: h.drain.drainer(other).GetReleased(), Outputs: h.outputsOf(other)})
		}
	}
	return m
}

package fsm

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const maxListedWaits = 100

func (s *State) listHosts(r *gavelv1.ListHostsRequest) (*gavelv1.ListHostsResponse, *gavelv1.Error) {
	j, err := s.optionalJob(r.GetJob(), 0)
	if err != nil {
		return nil, err
	}
	m := &gavelv1.ListHostsResponse{Revision: s.hostsRevision, Complete: r.GetAfterRevision() == 0 || r.GetAfterRevision() < s.hostForgotten}
	var from string
	if r.GetPageToken() != "" { // The token is the first page's revision, a colon, and the next name.
		revision, name, _ := strings.Cut(r.GetPageToken(), ":")
		var notNumber error
		m.Revision, notNumber = strconv.ParseUint(revision, 10, 64)
		if from, err = parseNameToken(name); err != nil || notNumber != nil {
			return nil, errBadToken()
		}
	}
	size := 0
	s.hostsOf(r).Ascend(from, func(name string, h *host) bool {
		if !m.Complete && h.revision <= r.GetAfterRevision() {
			return true
		}
		if len(m.Hosts) == pageSize(r.GetPageSize()) || size >= pageBytes {
			m.NextPageToken = fmt.Sprintf("%d:%s", m.Revision, nameToken(name))
			return false
		}
		described := s.describeHost(h, j, r.GetOwnWaitOnly())
		m.Hosts, size = append(m.Hosts, described), size+proto.Size(described)
		return true
	})
	return m, nil
}

// hostsOf gives the hosts that a request is about, which must not be changed.
func (s *State) hostsOf(r *gavelv1.ListHostsRequest) *btree.Map[string, *host] {
	if len(r.GetHosts()) == 0 {
		return &s.hosts
	}
	named := &btree.Map[string, *host]{}
	for _, name := range r.GetHosts() {
		if h := s.findHost(name); h != nil {
			named.Set(h.name, h)
		}
	}
	return named
}

func (s *State) hostsUnchanged(r *gavelv1.ListHostsRequest) bool {
	if s.hostsRevision <= r.GetAfterRevision() {
		return true
	}
	return len(r.GetHosts()) > 0 && s.hostForgotten <= r.GetAfterRevision() && !slices.ContainsFunc(r.GetHosts(), func(name string) bool {
		h := s.findHost(name)
		return h != nil && h.revision > r.GetAfterRevision()
	})
}

// describeHost describes a host as a job sees it. With a nil job, no job's settings or bars apply.
func (s *State) describeHost(h *host, j *job, ownWaitOnly bool) *gavelv1.Host {
	m := &gavelv1.Host{
		Host: h.name, State: h.state, Deadline: timestamp(h.deadline()), Generation: h.generation,
		DrainId: h.drain.id, AgentState: h.agent.GetState(), Revision: h.revision, Aliases: h.aliases,
	}
	m.Exclusions, m.Schedulable = s.exclusions(h, j)
	for _, n := range h.notices.Scan {
		m.Notices = append(m.Notices, &gavelv1.Notice{
			Source: n.GetSource(), NoticeId: n.GetId(), Reason: n.GetReason(),
			StartedAt: timestamp(n.GetStartedUnixNanos()), Deadline: timestamp(n.GetDeadlineUnixNanos()),
		})
	}
	switch {
	case h.state != decommissioning:
	case !ownWaitOnly:
		m.WaitingFor = s.firstWaits(h)
	case j != nil && h.waitsFor(j):
		m.WaitingFor = []*gavelv1.DrainWait{h.describeWait(j)}
	}
	return m
}

func (s *State) firstWaits(h *host) (waits []*gavelv1.DrainWait) {
	s.leased.Scan(func(_ string, j *job) bool {
		if h.waitsFor(j) {
			waits = append(waits, h.describeWait(j))
		}
		return len(waits) < maxListedWaits
	})
	live := len(waits)
	h.outputs.Scan(func(_ string, outputs *jobOutputs) bool {
		if outputs.job.inGrace() && h.waitsFor(outputs.job) {
			waits = append(waits, h.describeWait(outputs.job))
		}
		return len(waits)-live < maxListedWaits
	})
	slices.SortFunc(waits, func(a, b *gavelv1.DrainWait) int { return strings.Compare(a.GetJob(), b.GetJob()) })
	return waits[:min(len(waits), maxListedWaits)]
}

func (h *host) describeWait(j *job) *gavelv1.DrainWait {
	m := &gavelv1.DrainWait{Job: j.name, Released: h.drain.drainer(j).GetReleased(), Outputs: h.outputsOf(j)}
	if j.inGrace() {
		m.GraceDeadline = timestamppb.New(time.Unix(0, j.graceDeadline))
	}
	return m
}

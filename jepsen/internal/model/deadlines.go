package model

import (
	"cmp"
	"slices"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// pending is a deadline that has yet to be met: that of an exclusion, of a notice for the scope's host, or of the job's grace.
type pending struct {
	scope
	kind pendingKind
	due  span
}

type pendingKind int

const (
	ofNotice pendingKind = iota
	ofExclusion
	ofGrace
)

func (s *state) deadlines() (all []pending) {
	for from, n := range s.notices {
		if n.timeout != forever && !s.hosts[from.host].gone {
			all = append(all, pending{scope{host: from.host}, ofNotice, n.deadline()})
		}
	}
	for of, e := range s.exclusions {
		if e.timeout != forever {
			all = append(all, pending{of, ofExclusion, e.expiry()})
		}
	}
	if g := s.job.grace; g.runs && g.timeout != forever {
		all = append(all, pending{kind: ofGrace, due: g.deadline()})
	}
	return all
}

func (s *state) isPending(p pending) bool {
	switch p.kind {
	case ofNotice:
		return !s.hosts[p.host].gone
	case ofGrace:
		return s.job.grace.runs
	default:
		_, stands := s.exclusions[p.scope]
		return stands
	}
}

func (s *state) meet(p pending) {
	switch p.kind {
	case ofNotice:
		s.hostGoes(p.host)
	case ofGrace:
		s.job.grace = grace{}
	default:
		s.exclusions.drop(p.scope)
	}
}

// reach meets the deadlines that a log entry with this date must meet.
func (s *state) reach(at date, deadlines []pending) {
	for _, p := range deadlines {
		if p.due.to <= at && s.isPending(p) {
			s.meet(p)
		}
	}
}

func (s *state) hasDueBy(at date) bool {
	return slices.ContainsFunc(s.deadlines(), func(p pending) bool { return p.due.to <= at })
}

// mayBecome lists the states that time alone can lead to before a call.
func (s state) mayBecome(in *input) []state {
	states := s.mayMeetDeadlines(in)
	if s.job.mayLapse() {
		s.job.lapse()
		states = append(states, s.mayMeetDeadlines(in)...)
	}
	return states
}

// mayMeetDeadlines lists a state for each set of deadlines that may have been met. Under a wrong clock, an entry that no
// client saw may have met any deadline. But that entry then met every earlier deadline too.
func (s state) mayMeetDeadlines(in *input) []state {
	deadlines := s.deadlines()
	s.reach(in.dates.from, deadlines)
	states := []state{s}
	// The latest deadlines go first. Meeting one meets the earlier ones too, so there is about one state for each deadline.
	slices.SortFunc(deadlines, func(a, b pending) int { return cmp.Compare(b.due.from, a.due.from) })
	for _, p := range deadlines {
		// The end of an exclusion or a grace can wait for a call that shows hosts, since no other call's reply depends on it.
		if p.due.from > in.dates.to || p.kind != ofNotice && !showsHosts(in) {
			continue
		}
		for _, later := range states {
			if later.isPending(p) {
				later.meet(p)
				if later.reach(p.due.from, deadlines); !slices.ContainsFunc(states, later.equal) {
					states = append(states, later)
				}
			}
		}
	}
	return states
}

func showsHosts(in *input) bool {
	switch in.request.(type) {
	case *gavelv1.DecommissionHostRequest, *gavelv1.RecommissionHostRequest, *gavelv1.ReleaseHostRequest,
		*gavelv1.ExcludeHostRequest, *gavelv1.IncludeHostRequest, *gavelv1.ListHostsRequest:
		return true
	default:
		return false
	}
}

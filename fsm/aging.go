package fsm

import (
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// idleness is how long a job or a host has stayed at one revision. It adds up elapsed time and compares no timestamps,
// so a wrong wall clock forgets nothing early.
type idleness struct {
	revision uint64
	length   time.Duration
}

// outlasts counts one more interval, and tells whether the time to keep is over.
func (i *idleness) outlasts(keepNanos int64, revision uint64, aging *Aging) bool {
	if i.revision != revision {
		*i = idleness{revision: revision} // The change may have come at the very end of this interval.
		return false
	}
	i.length += time.Duration(aging.GetElapsedNanos())
	return keepNanos > 0 && i.length >= time.Duration(keepNanos)
}

func (i idleness) describe() *storedv1.Idleness {
	return &storedv1.Idleness{Revision: i.revision, Nanos: int64(i.length)}
}

func idlenessOf(m *storedv1.Idleness) idleness {
	return idleness{revision: m.GetRevision(), length: time.Duration(m.GetNanos())}
}

// ageJobs forgets the jobs that finished, or were abandoned, long enough ago. A sealed stage keeps its job for ever,
// since only its winners say how to finish publishing it.
func (s *State) ageJobs(aging *Aging) {
	for _, j := range s.jobs.Values() {
		keep := aging.GetKeepAbandonedNanos()
		if j.finished() {
			keep = aging.GetKeepFinishedNanos()
		}
		if j.lease != gavelv1.LeaseState_LEASE_STATE_LIVE && j.idleness.outlasts(keep, j.revision, aging) && j.checkNoneSealed() == nil {
			s.forget(j)
		}
	}
}

// ageHosts forgets the hosts that nothing has changed for long enough, and that nothing refers to.
func (s *State) ageHosts(aging *Aging) {
	for _, h := range s.hosts.Values() {
		inUse := h.state == decommissioning || h.mayHaveAgent() || h.blacklist.Len() > 0 || h.shuffles.Len() > 0
		if inUse {
			h.idleness = idleness{}
		} else if h.idleness.outlasts(aging.GetKeepHostsNanos(), h.revision, aging) {
			s.recharge(&h.chargedBytes, 0)
			s.recharge(&h.history.bytes, 0)
			s.setAliases(h, nil)
			s.hosts.Delete(h.name)
			s.revision++
			s.hostForgotten, s.hostsRevision, s.mentioned = s.revision, s.revision, ""
		} else if h.gone() && len(h.aliases) > 0 && h.idleness.length >= keepAliases {
			s.setAliases(h, nil)
			s.hostChanged(h)
		}
	}
}

package fsm

import (
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// Leases lists the live leases. The leader puts one in an entry once it has stayed the same for its ttl.
func (s *State) Leases() []*Lease {
	leases := make([]*Lease, 0, s.leased.Len())
	for _, j := range s.leased.Scan {
		leases = append(leases, &Lease{Job: j.name, Epoch: j.epoch, Renewal: j.renewal, TtlNanos: int64(j.ttl)})
	}
	return leases
}

// lapse does nothing if the lease was renewed since the leader looked, so a stalled leader expires no healthy lease.
func (s *State) lapse(lease *Lease) {
	if j, ok := s.leased.Get(lease.GetJob()); ok && j.epoch == lease.GetEpoch() && j.renewal == lease.GetRenewal() {
		s.setLease(j, gavelv1.LeaseState_LEASE_STATE_LAPSED)
	}
}

// ageFinishedJobs forgets the jobs that finished long enough ago. It adds up elapsed time and compares no dates, so a
// wrong wall clock forgets nothing early.
func (s *State) ageFinishedJobs(aging *Aging) {
	var expired []*job
	for _, j := range s.jobs.Scan {
		switch {
		case !j.finished():
		case !j.aging:
			j.aging = true // Part of this interval came before the job finished.
		default:
			j.finishedFor += time.Duration(aging.GetElapsedNanos())
			if j.finishedFor >= time.Duration(aging.GetKeepFinishedNanos()) {
				expired = append(expired, j)
			}
		}
	}
	for _, j := range expired {
		s.forget(j)
	}
}

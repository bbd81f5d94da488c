package fsm

import (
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

// lapse does nothing to a lease that was renewed since the leader looked, so a stalled leader expires no healthy lease.
func (s *State) lapse(leases []*Lease) {
	var lapsed []*job
	for _, lease := range leases {
		if j, ok := s.leased.Get(lease.GetJob()); ok && j.epoch == lease.GetEpoch() && j.renewal == lease.GetRenewal() {
			j.lease = gavelv1.LeaseState_LEASE_STATE_LAPSED
			s.recordLease(j, gavelv1.EventKind_EVENT_KIND_LEASE_LAPSED, "")
			s.noteJobChange(j)
			lapsed = append(lapsed, j)
		}
	}
	s.reviewDrainsAwaiting(lapsed...) // Or a drain would search for a job to await after each, and find the next to lapse.
}

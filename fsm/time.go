package fsm

import (
	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// Leases lists the live leases. Once a lease has gone unrenewed for its ttl, the leader puts it in an entry as lapsed.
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
	// Review the drains only now. Otherwise a drain would search again after each lapse, and might pick the next job to lapse.
	s.reviewDrainsAwaiting(lapsed...)
}

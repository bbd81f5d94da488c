package fsm

import (
	"fmt"
	"math"

	"github.com/tidwall/btree"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// highest is the highest epoch, fencing token or revision that this state has given.
func (s *State) highest() uint64 {
	return max(s.epoch, s.fencingToken, s.revision)
}

// Supersede makes an old state the start of a new cluster. It fences every driver. From then on, epochs, fencing tokens
// and revisions are all above floor, which the caller must choose higher than any that the former cluster gave out.
func (s *State) Supersede(floor uint64, unixNanos int64) error {
	if floor <= s.highest() {
		return fmt.Errorf("%d is not above %d, which this data has already given", floor, s.highest())
	}
	s.epoch, s.fencingToken, s.revision = floor, floor, floor
	s.hostForgotten, s.hostsRevision, s.removedServers = floor, floor, btree.Set[string]{} // Watchers must list anew.
	s.quota = math.MaxInt64                                                                // No entry has set a quota yet.
	s.advance(unixNanos)
	for _, j := range s.jobs.Scan {
		if !j.finished() {
			j.retire(j.driver)
			s.dropDrainers(j)
			s.epoch++
			j.epoch, j.lease = s.epoch, gavelv1.LeaseState_LEASE_STATE_RELEASED
			s.recordLease(j, gavelv1.EventKind_EVENT_KIND_JOB_RESTORED, "")
			s.jobChanged(j)
		}
	}
	return nil
}

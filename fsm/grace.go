package fsm

import (
	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// A job that has lost its driver is in its grace period: drains go on waiting for its shuffle outputs, so that the next
// driver finds them. The grace ends at a wall-clock time, as a host's deadline does, so a change of leader does not move it.

func (j *job) inGrace() bool {
	return j.graceDeadline != 0
}

// updateGrace starts or ends the job's grace. A grace that has begun is never extended, for example by releasing a lapsed lease.
func (s *State) updateGrace(j *job, wasLive bool) {
	switch {
	case j.finished() || j.lease == gavelv1.LeaseState_LEASE_STATE_LIVE || s.atFirstLevel():
		s.setGrace(j, 0)
	case wasLive && j.policy().DrainGrace > 0:
		s.setGrace(j, after(s.now, j.policy().DrainGrace))
	}
}

// setGrace sets when the job's grace ends. Zero means no grace.
func (s *State) setGrace(j *job, deadlineUnixNanos int64) {
	if j.inGrace() {
		s.graces.Delete(timerKey(j.graceDeadline, j.name))
	}
	if j.graceDeadline = deadlineUnixNanos; j.inGrace() {
		s.graces.Set(timerKey(j.graceDeadline, j.name), j)
	}
}

// graceDue gives the job whose grace ends first, if that grace is over by the given time.
func (s *State) graceDue(unixNanos int64) *job {
	if _, j, ok := s.graces.Min(); ok && j.graceDeadline <= unixNanos {
		return j
	}
	return nil
}

func (s *State) endGraces() {
	var ended []*job
	for j := s.graceDue(s.now); j != nil; j = s.graceDue(s.now) {
		s.setGrace(j, 0)
		ended = append(ended, j)
	}
	s.reviewDrainsAwaiting(ended...)
}

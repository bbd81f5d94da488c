package fsm

import (
	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// A job that has lost its driver is in its grace: its shuffle outputs go on holding drains, so that the next driver
// finds them. The grace ends at a date, as a host's deadline does, and so no change of leader moves it.

func (j *job) inGrace() bool {
	return j.graceDeadline != 0
}

// updateGrace starts or ends the job's grace. One that has begun is not extended, as by releasing a lapsed lease.
func (s *State) updateGrace(j *job, wasLive bool) {
	switch {
	case j.finished() || j.lease == gavelv1.LeaseState_LEASE_STATE_LIVE || s.atFirstLevel():
		s.setGrace(j, 0)
	case wasLive && j.policy().DrainGrace > 0:
		s.setGrace(j, after(s.now, j.policy().DrainGrace))
	}
}

// setGrace takes zero for none.
func (s *State) setGrace(j *job, deadlineUnixNanos int64) {
	if j.inGrace() {
		s.graces.Delete(timerKey(j.graceDeadline, j.name))
	}
	if j.graceDeadline = deadlineUnixNanos; j.inGrace() {
		s.graces.Set(timerKey(j.graceDeadline, j.name), j)
	}
}

// graceDue gives the job whose grace ends first, if it has by this date.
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

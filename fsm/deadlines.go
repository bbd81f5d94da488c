package fsm

import (
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
)

// Hosts' deadlines are wall-clock times, unlike leases: a cloud takes its machine back whether or not Gavel had a leader meanwhile.
// A leader with a wrong clock makes drains and bars end early or late, which can waste work but never causes a wrong commit.
const never int64 = math.MaxInt64

// after gives never for a negative timeout, and for one that is too long to count.
func after(unixNanos int64, timeout time.Duration) int64 {
	if timeout < 0 || int64(timeout) > never-unixNanos {
		return never
	}
	return unixNanos + int64(timeout)
}

func afterMillis(unixNanos, millis int64) int64 {
	if millis < 0 || millis > never/int64(time.Millisecond) {
		return never
	}
	return after(unixNanos, time.Duration(millis)*time.Millisecond)
}

func timestamp(unixNanos int64) *timestamppb.Timestamp {
	if unixNanos == never {
		return nil
	}
	return timestamppb.New(time.Unix(0, unixNanos))
}

func dateIfSet(unixNanos int64) *timestamppb.Timestamp {
	if unixNanos == 0 {
		return nil
	}
	return timestamp(unixNanos)
}

// timerKey sorts by time, and then by name.
func timerKey(dueUnixNanos int64, name string) string {
	return fmt.Sprintf("%016x%s", dueUnixNanos, name)
}

// nextChange is the next moment at which time alone changes a host.
func (s *State) nextChange(h *host) int64 {
	due := never
	for _, bar := range h.blacklist.Scan {
		due = min(due, after(bar.GetDeadlineUnixNanos(), 1))
	}
	if h.state == decommissioning {
		due = min(due, h.deadline())
		due = min(due, s.nextBlacklistEnd(&h.drain))
	}
	return due
}

func (s *State) setTimer(h *host) {
	s.timers.Delete(h.timer)
	if h.due, h.timer = s.nextChange(h), ""; h.due != never {
		h.timer = timerKey(h.due, h.name)
		s.timers.Set(h.timer, h)
	}
}

// hostDue gives the host whose timer is first, if that timer has run out by the given time.
func (s *State) hostDue(unixNanos int64) *host {
	if _, h, ok := s.timers.Min(); ok && h.due <= unixNanos {
		return h
	}
	return nil
}

// Due tells whether an entry with this timestamp may change something. The leader then proposes one, even an empty one.
func (s *State) Due(unixNanos int64) bool {
	return s.hostDue(unixNanos) != nil || s.graceDue(unixNanos) != nil
}

// advance runs before an entry's calls, so that they never see what should have expired.
func (s *State) advance(unixNanos int64) {
	s.now = min(max(unixNanos, 0), never-1)
	s.endGraces()
	s.meetDeadlines()
}

func (s *State) meetDeadlines() {
	for h := s.hostDue(s.now); h != nil; h = s.hostDue(s.now) {
		if h.due == s.nextChange(h) {
			s.hostChanged(h)
		} else { // The timer was set for a job that has been forgotten. A restored replica has no such timer.
			s.setTimer(h)
		}
	}
}

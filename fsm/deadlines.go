package fsm

import (
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
)

// Hosts' deadlines are dates, unlike leases: a cloud takes its machine back whether or not Gavel had a leader meanwhile.
// A leader with a wrong clock ends drains and bars early or late, which costs work and never a wrong commit.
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

// timer is the next moment at which time alone changes a host.
type timer struct {
	dueUnixNanos int64
	host         *host
}

func (s *State) setTimer(h *host) {
	due := never
	for _, bar := range h.blacklist.Scan {
		due = min(due, after(bar.GetDeadlineUnixNanos(), 1))
	}
	if h.state == decommissioning {
		due = min(due, h.deadline())
		for _, j := range s.leased.Scan {
			if h.drain.blacklists(j) {
				due = min(due, h.drain.blacklistEnd(j))
			}
		}
	}
	s.timers.Delete(h.timer)
	if h.timer = ""; due != never {
		h.timer = fmt.Sprintf("%016x%s", due, h.name)
		s.timers.Set(h.timer, timer{dueUnixNanos: due, host: h})
	}
}

// Due tells whether an entry with this date would change a host. The leader then proposes one, even an empty one.
func (s *State) Due(unixNanos int64) bool {
	_, first, ok := s.timers.Min()
	return ok && first.dueUnixNanos <= unixNanos
}

// advance runs before an entry's calls, so that they never see what should have expired.
func (s *State) advance(unixNanos int64) {
	s.now = min(max(unixNanos, 0), never-1)
	for s.Due(s.now) {
		_, first, _ := s.timers.Min()
		s.hostChanged(first.host)
	}
}

package fsm

import (
	"time"

	"github.com/gavel/gavel/internal/protocol"
)

// A draining host is blacklisted for a job until the drain's age reaches the job's BlacklistFor. Jobs that have the
// same setting share one timer on each host, and nothing is stored for each pair of a job and a host.

// drainBlacklists tells whether a decommissioning host is blacklisted for a job. A nil job stands for every job.
func (s *State) drainBlacklists(h *host, j *job) bool {
	switch {
	case j == nil:
		return true
	case s.atFirstLevel():
		return h.drain.blacklistsAtFirstLevel(j)
	}
	return j.policy().Blacklist && h.drain.age < j.policy().BlacklistFor
}

func (d *drain) blacklistEnd(j *job) int64 {
	return after(d.startedUnixNanos, j.policy().BlacklistFor)
}

// nextBlacklistEnd is the next time at which the drain's blacklisting ends for some job.
func (s *State) nextBlacklistEnd(d *drain) int64 {
	if s.atFirstLevel() {
		return s.nextBlacklistEndAtFirstLevel(d)
	}
	next := never
	s.jobsByBlacklistFor.Ascend(d.age, func(length time.Duration, _ int) bool {
		if length > d.age {
			next = after(d.startedUnixNanos, length)
		}
		return length <= d.age
	})
	return next
}

// countBlacklistFor changes the count of jobs that have this BlacklistFor, and returns the new count.
func (s *State) countBlacklistFor(policy protocol.Policy, change int) int {
	jobs, _ := s.jobsByBlacklistFor.Get(policy.BlacklistFor)
	if jobs += change; jobs == 0 {
		s.jobsByBlacklistFor.Delete(policy.BlacklistFor)
	} else {
		s.jobsByBlacklistFor.Set(policy.BlacklistFor, jobs)
	}
	return jobs
}

// settingsChanged must be called after a job gets a new epoch. former is nil for a new job.
func (s *State) settingsChanged(j *job, former *protocol.Policy) {
	policy := j.policy()
	unheardOf := s.countBlacklistFor(policy, 1) == 1
	if former != nil {
		s.countBlacklistFor(*former, -1)
	}
	switch {
	case s.atFirstLevel():
	case former != nil && (former.Blacklist != policy.Blacklist || former.BlacklistFor != policy.BlacklistFor):
		s.changeEveryDrainingHost() // Each host looks different to this job's watchers.
	case unheardOf:
		for _, h := range s.draining.Scan {
			if after(h.drain.startedUnixNanos, policy.BlacklistFor) < h.due && h.drain.age < policy.BlacklistFor {
				s.setTimer(h)
			}
		}
		s.meetDeadlines()
	}
}

func (s *State) changeEveryDrainingHost() {
	for _, h := range s.draining.Values() {
		s.hostChanged(h)
	}
}

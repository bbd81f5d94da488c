package fsm

import (
	"iter"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// Census counts the jobs and the hosts.
type Census struct {
	// Running jobs have a live lease. Waiting jobs have no live lease, and have not finished.
	Running, Waiting, Finished int
	Hosts                      map[gavelv1.HostState]int
}

// Census walks the jobs and the hosts, but not their stages.
func (s *State) Census() Census {
	c := Census{Running: s.leased.Len(), Hosts: map[gavelv1.HostState]int{}}
	for _, j := range s.jobs.Scan {
		if j.finished() {
			c.Finished++
		}
	}
	c.Waiting = s.jobs.Len() - c.Running - c.Finished
	for _, h := range s.hosts.Scan {
		c.Hosts[h.state]++
	}
	return c
}

// Unfinished yields the jobs that have not finished, in order of name.
func (s *State) Unfinished() iter.Seq[*gavelv1.GetJobResponse] {
	return func(yield func(*gavelv1.GetJobResponse) bool) {
		for _, j := range s.jobs.Scan {
			if !j.finished() && !yield(j.describe()) {
				return
			}
		}
	}
}

package model

import (
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

func (s *state) releaseHost(r *gavelv1.ReleaseHostRequest, c *call) proto.Message {
	name := hostName(r.GetHost())
	if h := s.hosts[name]; s.hostState(name) == decommissioning && (r.GetDrainId() == 0 || r.GetDrainId() == h.drain.id) {
		// Beyond the docs: a job that has let go of its outputs cannot ask to keep them again.
		h.drain.keepsOutputs = r.GetKeepOutputs() && (h.drain.keepsOutputs || !h.drain.released)
		h.drain.released = true
		s.hosts.put(name, h)
	}
	return &gavelv1.ReleaseHostResponse{Host: s.showHost(name, r.GetJob(), c)}
}

func (s *state) forgetDriverInDrains() {
	for name, h := range s.hosts {
		if h.drain.ofDriver != (ofDriver{}) {
			h.drain.ofDriver = ofDriver{}
			s.hosts.put(name, h)
		}
	}
}

// showWaitingFor has the key's job, or nothing.
func (s *state) showWaitingFor(name string) []*gavelv1.DrainWait {
	if s.hostState(name) != decommissioning {
		return nil
	}
	d, outputs := s.hosts[name].drain, len(s.outputsOn(name))
	wait := &gavelv1.DrainWait{Released: d.released, Outputs: int64(outputs)}
	switch needsOutputs := outputs > 0 && (!d.released || d.keepsOutputs); {
	case s.job.lease == live && (!d.released || needsOutputs):
	case s.job.grace.runs && needsOutputs:
		wait.GraceDeadline = s.job.grace.deadline().from.timestamp()
	default:
		return nil
	}
	return []*gavelv1.DrainWait{wait}
}

package fsm

import (
	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// drain is one spell of decommissioning.
type drain struct {
	id               uint64
	startedUnixNanos int64
	// drainers is by job. One counts only under its epoch: a new driver must release the host again.
	drainers btree.Map[string, *storedv1.Drainer]
}

// drainer returns nil if there is nothing to say of the job's driver.
func (d *drain) drainer(j *job) *storedv1.Drainer {
	if found, _ := d.drainers.Get(j.name); found.GetEpoch() == j.epoch {
		return found
	}
	return nil
}

// edit returns a drainer that no snapshot shares.
func (d *drain) edit(j *job) *storedv1.Drainer {
	edited := &storedv1.Drainer{Job: j.name, Epoch: j.epoch}
	proto.Merge(edited, d.drainer(j))
	d.drainers.Set(j.name, edited)
	return edited
}

// blacklists tells whether the drain keeps a job's tasks away. A nil job stands for every job.
func (d *drain) blacklists(j *job) bool {
	return j == nil || j.policy().Blacklist && !d.drainer(j).GetBlacklistOver()
}

func (d *drain) blacklistEnd(j *job) int64 {
	return after(d.startedUnixNanos, j.policy().BlacklistFor)
}

// waitsFor tells whether a job with a live lease keeps the host decommissioning.
func (h *host) waitsFor(j *job) bool {
	d := h.drain.drainer(j)
	return !d.GetReleased() || d.GetKeepOutputs() && h.outputsOf(j) > 0
}

// drainIsOver also ends the blacklisting for each job whose limit on it has passed.
func (s *State) drainIsOver(h *host) bool {
	for _, d := range h.drain.drainers.Values() {
		if j, ok := s.jobs.Get(d.GetJob()); !ok || j.epoch != d.GetEpoch() || j.finished() {
			h.drain.drainers.Delete(d.GetJob())
		}
	}
	waiting := false
	for _, j := range s.leased.Scan {
		if h.drain.blacklists(j) && s.now >= h.drain.blacklistEnd(j) {
			h.drain.edit(j).BlacklistOver = true
		}
		waiting = waiting || h.waitsFor(j)
	}
	return !waiting || s.now >= h.deadline()
}

// driversChanged must follow every change of a lease or an epoch, since those are what a drain waits for.
func (s *State) driversChanged() {
	for _, h := range s.draining.Values() {
		s.hostChanged(h)
	}
}

func (s *State) releaseHost(entry *Entry, r *gavelv1.ReleaseHostRequest) (*gavelv1.ReleaseHostResponse, *gavelv1.Error) {
	j, err := s.currentJob(r.GetJob(), r.GetEpoch())
	if err != nil {
		return nil, err
	}
	h := s.mentionIfRoom(entry, r.GetHost())
	old := h.drain.drainer(j)
	switch {
	case h.state != decommissioning || r.GetDrainId() != 0 && r.GetDrainId() != h.drain.id || j.finished():
	case !old.GetReleased() || old.GetKeepOutputs() && !r.GetKeepOutputs():
		d := h.drain.edit(j)
		d.Released, d.KeepOutputs = true, r.GetKeepOutputs()
		s.hostChanged(h)
	}
	return &gavelv1.ReleaseHostResponse{Host: s.describeHost(h, j)}, nil
}

package fsm

import (
	"iter"
	"time"

	"github.com/tidwall/btree"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// drain is one spell of decommissioning. It lasts while it waits for any job, and until its deadline at most.
type drain struct {
	id               uint64
	startedUnixNanos int64
	// age never falls, so a clock that goes back does not blacklist the host again.
	age time.Duration
	// drainers is by job. One counts only under its epoch: a new driver must release the host again.
	drainers btree.Map[string, *storedv1.Drainer]

	// awaited is one of the jobs that the drain waits for. Only a change in that one can end the drain, so a change in
	// any other costs this host nothing. Replicas may pick different ones.
	awaited *job
}

// drainer returns nil if there is nothing to say of the job's driver.
func (d *drain) drainer(j *job) *storedv1.Drainer {
	if found, _ := d.drainers.Get(j.name); found.GetEpoch() == j.epoch {
		return found
	}
	return nil
}

// editDrainer returns a drainer that no snapshot shares.
func (h *host) editDrainer(j *job) *storedv1.Drainer {
	old := h.drain.drainer(j)
	edited := &storedv1.Drainer{
		Job: j.name, Epoch: j.epoch, Released: old.GetReleased(), KeepOutputs: old.GetKeepOutputs(), BlacklistOver: old.GetBlacklistOver(),
	}
	h.drain.drainers.Set(j.name, edited)
	j.drainerHosts.Set(h.name, h)
	return edited
}

// waitsFor tells whether a job keeps the host decommissioning.
func (h *host) waitsFor(j *job) bool {
	live := j.lease == gavelv1.LeaseState_LEASE_STATE_LIVE
	if !live && !j.inGrace() {
		return false
	}
	d := h.drain.drainer(j)
	if d.GetReleased() {
		return d.GetKeepOutputs() && h.outputsOf(j) > 0
	}
	return live || h.outputsOf(j) > 0
}

// awaitSomeJob tells whether the drain waits for any job.
func (s *State) awaitSomeJob(h *host) bool {
	if j := h.drain.awaited; j != nil && h.waitsFor(j) {
		return true
	}
	// Each search starts elsewhere, or all drains would await one job, and move to the next together.
	s.searches++
	for outputs := range valuesFrom(&h.outputs, s.searches) {
		if h.waitsFor(outputs.job) {
			h.await(outputs.job)
			return true
		}
	}
	for j := range valuesFrom(&s.leased, s.searches) {
		if h.waitsFor(j) {
			h.await(j)
			return true
		}
	}
	return false
}

// valuesFrom yields all of a map's values, starting at some position and wrapping round.
func valuesFrom[V any](m *btree.Map[string, V], position uint) iter.Seq[V] {
	return func(yield func(V) bool) {
		first, _, more := m.GetAt(int(position % uint(max(m.Len(), 1))))
		m.Ascend(first, func(_ string, value V) bool {
			more = yield(value)
			return more
		})
		m.Scan(func(key string, value V) bool { return more && key < first && yield(value) })
	}
}

// await takes nil for no job.
func (h *host) await(j *job) {
	if former := h.drain.awaited; former != nil {
		former.awaitedBy.Delete(h.name)
	}
	if h.drain.awaited = j; j != nil {
		j.awaitedBy.Set(h.name, h)
	}
}

// endIfOver must follow whatever may keep a host from waiting for a job. It wakes no watcher unless the drain ends.
func (s *State) endIfOver(h *host) {
	if h.state == decommissioning && !s.awaitSomeJob(h) {
		s.hostChanged(h)
	}
}

func (s *State) reviewDrainsAwaiting(j *job) {
	for _, h := range j.awaitedBy.Values() {
		s.endIfOver(h)
	}
}

// dropDrainers follows the end of a job's epoch.
func (s *State) dropDrainers(j *job) {
	if s.atFirstLevel() {
		return // They are dropped at each host's next change.
	}
	for _, h := range j.drainerHosts.Scan {
		if _, had := h.drain.drainers.Delete(j.name); had {
			s.recharge(&h.chargedBytes, h.chargedBytes-hostItemBytes)
		}
	}
	j.drainerHosts.Clear()
}

func (s *State) endDrain(h *host) {
	for name := range h.drain.drainers.Scan {
		if j, ok := s.jobs.Get(name); ok {
			j.drainerHosts.Delete(h.name)
		}
	}
	h.await(nil)
	h.drain = drain{}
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
		d := h.editDrainer(j)
		d.Released, d.KeepOutputs = true, r.GetKeepOutputs()
		event := &gavelv1.Event{Job: j.name, Epoch: j.epoch}
		if d.GetKeepOutputs() {
			event.Count = h.outputsOf(j)
		}
		s.recordOfHost(h, gavelv1.EventKind_EVENT_KIND_HOST_RELEASED, event)
		if s.atFirstLevel() || h.outputsOf(j) > 0 {
			s.hostChanged(h)
		} else { // Every job releases every draining host, and most never used it. That is no news to the others.
			s.recharge(&h.chargedBytes, h.size())
			s.endIfOver(h)
		}
	}
	return &gavelv1.ReleaseHostResponse{Host: s.describeHost(h, j, r.GetOwnWaitOnly())}, nil
}

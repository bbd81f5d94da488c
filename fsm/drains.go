package fsm

import (
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/btree"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// drain is one period of decommissioning. It lasts while it waits for any job, and until its deadline at most.
type drain struct {
	id               uint64
	startedUnixNanos int64
	// age never falls, so a clock that goes back does not blacklist the host again.
	age time.Duration
	// drainers is by job. An entry counts only under the epoch that made it: a new driver must release the host again.
	drainers btree.Map[string, *storedv1.Drainer]

	// awaited is one of the jobs that the drain waits for. Only a change in that job can end the drain, so a change in any
	// other job costs this host nothing. Replicas may pick different jobs.
	awaited *job
}

// drainer returns nil if the drain has no entry for the job's current epoch.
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
	if old == nil {
		j.noteDrainerOn(h)
	}
	return edited
}

// drainOf names a drain that may have ended since.
type drainOf struct {
	host *host
	id   uint64
}

// noteDrainerOn adds the host's drain to the job's list. Drains that have ended are removed only when the list is full,
// so that ending a drain need not visit its jobs.
func (j *job) noteDrainerOn(h *host) {
	if len(j.drains) == cap(j.drains) {
		j.drains = slices.DeleteFunc(j.drains, func(d drainOf) bool { return d.host.drain.id != d.id })
		j.drains = slices.Grow(j.drains, len(j.drains))
	}
	j.drains = append(j.drains, drainOf{host: h, id: h.drain.id})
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

// awaitSomeJob tells whether the drain waits for any job, and records one such job as awaited.
func (s *State) awaitSomeJob(h *host) bool {
	if j := h.drain.awaited; j != nil && h.waitsFor(j) {
		return true
	}
	s.searches++
	for outputs := range shuffled(&h.outputs, s.searches) {
		if h.waitsFor(outputs.job) {
			h.await(outputs.job)
			return true
		}
	}
	for j := range shuffled(&s.leased, s.searches) {
		if h.waitsFor(j) {
			h.await(j)
			return true
		}
	}
	return false
}

// shuffled yields a map's values in an order that differs with the turn, and keeps neighbours apart. In the order of
// names, every drain would skip the same jobs and await the same job, and all would have to search again when that job ended.
func shuffled[V any](m *btree.Map[string, V], turn uint64) iter.Seq[V] {
	const step = 2_654_435_761 // A prime above any map's length, so that no value comes twice.
	return func(yield func(V) bool) {
		length := uint64(m.Len())
		for i := range length {
			if _, value, _ := m.GetAt(int((turn%length + i) * step % length)); !yield(value) {
				return
			}
		}
	}
}

// await makes j the drain's awaited job. Nil means none.
func (h *host) await(j *job) {
	if former := h.drain.awaited; former != nil {
		former.awaitedBy.Delete(h.name)
	}
	if h.drain.awaited = j; j != nil {
		j.awaitedBy.Set(h.name, h)
	}
}

// endIfOver must be called after anything that may end a host's wait for a job. It wakes no watcher unless the drain ends.
func (s *State) endIfOver(h *host) {
	if h.state == decommissioning && !s.awaitSomeJob(h) {
		s.hostChanged(h)
	}
}

// reviewDrainsAwaiting calls endIfOver once for each host that awaits any of these jobs, in order of name.
func (s *State) reviewDrainsAwaiting(jobs ...*job) {
	var hosts []*host
	for _, j := range jobs {
		hosts = append(hosts, j.awaitedBy.Values()...)
	}
	slices.SortFunc(hosts, func(a, b *host) int { return strings.Compare(a.name, b.name) })
	for _, h := range hosts {
		s.endIfOver(h)
	}
}

// abandonedBy names a job whose outputs the drain would wait for if the job had a driver. It returns "" if there is none.
func (h *host) abandonedBy() string {
	for name, outputs := range h.outputs.Scan {
		if d := h.drain.drainer(outputs.job); !d.GetReleased() || d.GetKeepOutputs() {
			return name
		}
	}
	return ""
}

// dropDrainers must be called when a job's epoch ends.
func (s *State) dropDrainers(j *job) {
	if s.atFirstLevel() {
		return // They are dropped at each host's next change.
	}
	for _, d := range j.drains {
		if _, had := d.host.drain.drainers.Delete(j.name); had {
			s.recharge(&d.host.chargedBytes, d.host.chargedBytes-hostItemBytes)
		}
	}
	j.drains = nil
}

func (h *host) endDrain() {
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
		} else { // Every job releases every draining host, and most never used it. Such a release need not wake any watcher.
			s.recharge(&h.chargedBytes, h.size())
			s.endIfOver(h)
		}
	}
	return &gavelv1.ReleaseHostResponse{Host: s.describeHost(h, j, r.GetOwnWaitOnly())}, nil
}

package fsm

import (
	"fmt"
	"slices"

	"github.com/tidwall/btree"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

// shuffle is the partitions of one shuffle stage that one host holds or has won. With it, losing a host takes time in
// proportion to that host's outputs.
type shuffle struct {
	job        *job
	stage      *stage
	partitions *btree.Set[int32]
}

// jobOutputs is how many shuffle outputs one job has on one host.
type jobOutputs struct {
	job   *job
	count int64
}

func (h *host) outputsOf(j *job) int64 {
	if outputs, ok := h.outputs.Get(j.name); ok {
		return outputs.count
	}
	return 0
}

func (h *host) countOutputs(j *job, change int) {
	outputs, ok := h.outputs.Get(j.name)
	if !ok {
		outputs = &jobOutputs{job: j}
		h.outputs.Set(j.name, outputs)
	}
	if outputs.count += int64(change); outputs.count == 0 {
		h.outputs.Delete(j.name)
	}
}

func shuffleKey(j *job, st *stage) string {
	return fmt.Sprintf("%d/%s", j.runID, st.name)
}

// indexOutput notes where a shuffle stage's slot lives.
func (s *State) indexOutput(j *job, st *stage, sl *slot) {
	h := s.findHost(sl.host)
	if h == nil {
		return
	}
	partitions, ok := st.partitionsByHost.Get(h.name)
	if !ok {
		partitions = &btree.Set[int32]{}
		st.partitionsByHost.Set(h.name, partitions)
		h.shuffles.Set(shuffleKey(j, st), shuffle{job: j, stage: st, partitions: partitions})
	}
	before := partitions.Len()
	partitions.Insert(sl.partition)
	h.countOutputs(j, partitions.Len()-before)
}

// unindexOutput leaves no empty set behind: a restored replica would lack it, and the two must act alike.
func (s *State) unindexOutput(j *job, st *stage, sl *slot) {
	name := protocol.HostName(sl.host)
	partitions, ok := st.partitionsByHost.Get(name)
	if !ok {
		return
	}
	h, before := s.findHost(name), partitions.Len()
	partitions.Delete(sl.partition)
	if h.countOutputs(j, partitions.Len()-before); partitions.Len() == 0 {
		st.partitionsByHost.Delete(name)
		h.shuffles.Delete(shuffleKey(j, st))
	}
}

// forgetOutputs must be called when a stage drops all its slots. A drain may have been waiting for them.
func (s *State) forgetOutputs(j *job, st *stage) {
	names := st.partitionsByHost.Keys()
	st.partitionsByHost.Clear()
	for _, name := range names {
		h := s.findHost(name)
		forgotten, _ := h.shuffles.Delete(shuffleKey(j, st))
		h.countOutputs(j, -forgotten.partitions.Len())
		s.outputsLeft(j, h)
	}
}

// outputArrived and outputsLeft wake a host's watchers only if its drain ends, or if the drain starts or stops waiting
// for a job that released the host with keep_outputs.
func (s *State) outputArrived(j *job, h *host) {
	if h.keptFor(j) && h.outputsOf(j) == 1 {
		s.hostChanged(h)
	}
}

func (s *State) outputsLeft(j *job, h *host) {
	switch {
	case h == nil || h.outputsOf(j) > 0:
	case h.keptFor(j):
		s.hostChanged(h)
	default:
		s.endIfOver(h)
	}
}

func (h *host) keptFor(j *job) bool {
	return h != nil && h.drain.drainer(j).GetKeepOutputs()
}

// discardOutputsOn frees the winners' slots, and counts them. An attempt that only holds a slot keeps it until its
// driver reports on it, but can no longer win.
func (s *State) discardOutputsOn(h *host, ofJob func(*job) bool) (count int64) {
	for _, sh := range h.shuffles.Values() {
		if !ofJob(sh.job) {
			continue
		}
		for _, partition := range sh.partitions.Keys() {
			if sl := sh.stage.slots.get(partition); sl.state == committed {
				s.evict(sh.job, sh.stage, sl)
				count++
			} else {
				s.markFailed(sh.stage, sl)
			}
		}
	}
	return count
}

// loseOutputsOn is discardOutputsOn for a host that goes. It records the loss in each job's history.
func (s *State) loseOutputsOn(h *host, ofJob func(*job) bool) (count int64) {
	var before []jobOutputs
	for _, outputs := range h.outputs.Scan {
		before = append(before, *outputs)
	}
	count = s.discardOutputsOn(h, ofJob)
	for _, had := range before {
		if lost := had.count - h.outputsOf(had.job); lost > 0 {
			s.recordOfJob(had.job, gavelv1.EventKind_EVENT_KIND_OUTPUTS_LOST, &gavelv1.Event{Host: h.name, Count: lost})
		}
	}
	return count
}

// discardOutputsOnGoneHosts catches up with the hosts that went while the job's settings said to keep their outputs.
func (s *State) discardOutputsOnGoneHosts(j *job) {
	for _, h := range s.hosts.Scan {
		if h.gone() {
			s.loseOutputsOn(h, func(other *job) bool { return other == j })
		}
	}
}

// outputIsLost tells whether an attempt's shuffle output went with its host, before it could win.
func (s *State) outputIsLost(st *stage, sl slot, hostGeneration uint64) bool {
	if !st.shuffle {
		return false
	}
	h := s.findHost(sl.host)
	return h.gone() || h != nil && hostGeneration != 0 && hostGeneration < h.generation || st.failed.has(sl.partition, sl.attempt)
}

// fetchFailures counts a reading stage's attempts that failed to fetch, except those that the job's settings excuse.
type fetchFailures struct {
	epoch uint64
	// counted is replaced and never changed, so a snapshot can share it.
	counted []int32
	// clearedBelow keeps a late report from counting again once the count has cleared.
	clearedBelow int32
}

func (f *fetchFailures) clear() {
	if len(f.counted) > 0 {
		f.counted, f.clearedBelow = nil, slices.Max(f.counted)+1
	}
}

func (s *State) reportFetchFailure(r *gavelv1.ReportFetchFailureRequest) (*gavelv1.ReportFetchFailureResponse, *gavelv1.Error) {
	j, reader, err := s.currentStage(r)
	if err != nil {
		return nil, err
	}
	source, _ := j.authorizedCommittersByStage.Get(r.GetSourceStage())
	switch {
	case reader == nil:
		return nil, errNotOpen(r.GetStage(), nil)
	case source == nil:
		return nil, errNotOpen(r.GetSourceStage(), nil)
	case !source.shuffle:
		return nil, source.errNotShuffle()
	case !source.hasPartition(r.GetPartition()):
		return nil, source.errOutOfRange(r.GetPartition())
	}

	fetched := attemptOf(r.GetAttempt())
	if winner := source.slots.get(r.GetPartition()); winner.state == committed && winner.attempt == fetched {
		s.evict(j, source, winner)
		event := &gavelv1.Event{Stage: source.name, Partition: winner.partition, Attempt: fetched.describe(), Host: winner.host, Count: 1}
		if h := s.findHost(winner.host); h != nil {
			event.Count += s.discardOutputsOn(h, func(other *job) bool { return other == j })
			s.outputsLeft(j, h)
		}
		s.recordOfJob(j, gavelv1.EventKind_EVENT_KIND_FETCH_FAILED, event)
	}

	policy, f := j.policy(), &reader.fetchFailures
	if f.epoch != j.epoch {
		*f = fetchFailures{epoch: j.epoch}
	}
	loss, _ := source.failed.find(r.GetPartition(), fetched)
	excused := policy.Excuse && loss.planned
	late := !source.active() || !reader.active() || r.GetStageAttempt() < f.clearedBelow || slices.Contains(f.counted, r.GetStageAttempt())
	if !excused && !late && len(f.counted) < MaxStageAttempts {
		f.counted = append(slices.Clip(f.counted), r.GetStageAttempt())
	}
	s.recharge(&reader.chargedBytes, reader.size())
	failures := int32(len(f.counted))
	return &gavelv1.ReportFetchFailureResponse{
		Failures: failures, Exhausted: failures >= policy.MaxConsecutiveAttempts || r.GetStageAttempt() >= policy.MaxAttempts-1,
	}, nil
}

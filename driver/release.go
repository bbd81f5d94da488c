package driver

import (
	"context"
	"os"
	"slices"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

func (h *Hosts) keepReleasing() error {
	own := h.job.host
	if own == "" {
		own, _ = os.Hostname() // If this fails, the empty name matches no host.
	}
	for {
		changed := h.Changed()
		for calls := range slices.Chunk(h.letGo(protocol.HostName(own)), fsm.MaxBatchCalls) {
			// The calls' results are ignored: one is refused only if the driver is fenced, which it learns in any case.
			if _, err := h.job.client.Batch(h.job.ctx, &gavelv1.BatchRequest{Calls: calls}); err != nil {
				return err
			}
		}
		select {
		case <-changed:
		case <-h.job.ctx.Done():
			return context.Cause(h.job.ctx)
		}
	}
}

// letGo gives a ReleaseHost call for each draining host that the job no longer needs. It holds the same lock as a
// placement, so the drain waits for a task that starts just as the drain begins.
func (h *Hosts) letGo(own string) (calls []*gavelv1.Call) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for name, host := range h.draining {
		blacklisted := slices.ContainsFunc(host.GetExclusions(), func(e *gavelv1.Exclusion) bool {
			return e.GetCause() == gavelv1.ExclusionCause_EXCLUSION_CAUSE_DECOMMISSIONING
		})
		switch {
		case h.released[name] == host.GetDrainId() || slices.Contains(namesOf(host), own):
			continue
		case h.placementsOn(host) > 0 || !blacklisted && h.mayUse(host):
			continue
		case h.job.mover != nil && h.vacated[name] != h.departureOf(host):
			continue
		}
		h.released[name] = host.GetDrainId()
		calls = append(calls, protocol.NewCall(&gavelv1.ReleaseHostRequest{
			Job: h.job.name, Epoch: h.job.epoch, Host: name, DrainId: host.GetDrainId(), KeepOutputs: true, OwnWaitOnly: h.job.hasSecondLevel,
		}))
	}
	return calls
}

func (h *Hosts) placementsOn(host *gavelv1.Host) (count int) {
	for _, name := range namesOf(host) {
		count += len(h.placed[name])
	}
	return count
}

func (h *Hosts) mayUse(host *gavelv1.Host) bool {
	return slices.ContainsFunc(namesOf(host), func(name string) bool {
		return h.selfScheduled[name] || slices.ContainsFunc(h.executors, func(e *executor) bool { return e.Host == name })
	})
}

// departure describes a host's drain to the mover, which must move the job's outputs off that host.
type departure struct {
	drainID uint64
	// running is how many placements the host has now, and started is how many it has ever had.
	running, started int
}

func (h *Hosts) departureOf(host *gavelv1.Host) departure {
	d := departure{drainID: host.GetDrainId(), running: h.placementsOn(host)}
	for _, name := range namesOf(host) {
		d.started += h.placedSoFar[name]
	}
	return d
}

// departures gives, by host, the drains that the mover has yet to finish with.
func (h *Hosts) departures() map[string]departure {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := map[string]departure{}
	for name, host := range h.draining {
		if d := h.departureOf(host); h.vacated[name] != d {
			all[name] = d
		}
	}
	return all
}

// markVacated records that the mover is done with a host. The mark holds until another task starts there, which can happen
// once the host's blacklisting has ended.
func (h *Hosts) markVacated(name string, d departure) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.vacated[name] = d
	h.announce()
}

// givenUp tells whether the driver has released a draining host, which may then go at any moment. A released host that
// stays for the job's outputs does not count. If it did, a job with no other host would wait for an executor even after the
// blacklisting ended, while the drain waited for the job.
func (h *Hosts) givenUp(host *gavelv1.Host) bool {
	return host.GetDrainId() != 0 && h.released[host.GetHost()] == host.GetDrainId() &&
		!slices.ContainsFunc(host.GetWaitingFor(), func(w *gavelv1.DrainWait) bool { return w.GetJob() == h.job.name && w.GetReleased() })
}

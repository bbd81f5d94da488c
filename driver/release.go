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
		own, _ = os.Hostname() // With no name, it is not among the hosts.
	}
	for {
		changed := h.Changed()
		for calls := range slices.Chunk(h.letGo(protocol.HostName(own)), fsm.MaxBatchCalls) {
			// A call is refused only if the driver is fenced, which it learns in any case.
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

// letGo decides under the same lock as a placement. So a task that starts just as a drain begins is waited for.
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

// departure is a drain that the job's outputs have yet to be moved away from.
type departure struct {
	drainID uint64
	// These count the placements there: now, and so far.
	running, started int
}

func (h *Hosts) departureOf(host *gavelv1.Host) departure {
	d := departure{drainID: host.GetDrainId(), running: h.placementsOn(host)}
	for _, name := range namesOf(host) {
		d.started += h.placedSoFar[name]
	}
	return d
}

// departures is by host.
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

// markVacated holds until another task starts there, as one may once the blacklisting is over.
func (h *Hosts) markVacated(name string, d departure) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.vacated[name] = d
	h.announce()
}

// givenUp tells whether the driver has released a draining host, which may then go at any moment. One that stays for
// the job's outputs does not count: once its blacklisting ends, the job and the drain could wait for each other.
func (h *Hosts) givenUp(host *gavelv1.Host) bool {
	return host.GetDrainId() != 0 && h.released[host.GetHost()] == host.GetDrainId() &&
		!slices.ContainsFunc(host.GetWaitingFor(), func(w *gavelv1.DrainWait) bool { return w.GetJob() == h.job.name && w.GetReleased() })
}

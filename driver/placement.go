package driver

import (
	"cmp"
	"context"
	"slices"
	"sync"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

// Executor is a process that runs tasks. Reaching it is up to the driver.
type Executor struct {
	// Host is the name that the host's agent, or YARN, or an operator uses, or one of the aliases that its agent gives.
	Host string
	// ID distinguishes the executor from the host's others. If it is empty, excluding the executor excludes the whole host.
	ID string
}

func (e Executor) canonical() Executor {
	return Executor{Host: protocol.HostName(e.Host), ID: e.ID}
}

// executor is an Executor that was added, under its canonical name. given is the name as the caller spelt it.
type executor struct {
	Executor
	given       Executor
	slots, busy int
	// offers counts the times that the executor was added again. It may have restarted then, so a task from before cannot
	// report it lost.
	offers int
}

// AddExecutor offers an executor to the stages that are [Stage.OnExecutors], for this many tasks at once. If the executor
// was added before, the call sets its number of slots, and an [ErrExecutorLost] from a task that began before the call no
// longer removes it.
func (h *Hosts) AddExecutor(e Executor, slots int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	defer h.announce()
	for _, known := range h.executors {
		if known.Executor == e.canonical() {
			known.slots = slots
			known.offers++
			return
		}
	}
	h.executors = append(h.executors, &executor{Executor: e.canonical(), given: e, slots: slots})
}

// RemoveExecutor starts no more tasks on an executor. Running tasks go on, and the host keeps its shuffle outputs.
func (h *Hosts) RemoveExecutor(e Executor) {
	h.remove(func(known *executor) bool { return known.Executor == e.canonical() })
}

func (h *Hosts) remove(which func(*executor) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.executors = slices.DeleteFunc(h.executors, which)
	h.announce()
}

// Placement is one task's use of a host. Until Done, the host's drain waits for it.
type Placement struct {
	Executor Executor
	// Host and HostGeneration go in the task's commit. Host is the executor's host or, if that name is an alias, the host
	// that it stands for.
	Host           string
	HostGeneration uint64

	on     *executor
	offers int
	ctx    context.Context
	cancel context.CancelCauseFunc
	done   func()
}

// Context ends when the host goes, with [ErrHostGone] as its cause.
func (p *Placement) Context() context.Context { return p.ctx }

// Done ends the placement. Call it after the task has committed or failed.
func (p *Placement) Done() { p.done() }

// Place is for a driver that schedules tasks itself. It returns nil if the executor or its host is blacklisted for any
// reason, or if the driver has released the host.
func (h *Hosts) Place(ctx context.Context, e Executor) *Placement {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.objection(e.canonical()) != none {
		return nil
	}
	h.selfScheduled[e.canonical().Host] = true
	return h.occupy(ctx, &executor{Executor: e.canonical(), given: e})
}

func (h *Hosts) occupy(ctx context.Context, e *executor) *Placement {
	p := &Placement{Executor: e.given, Host: cmp.Or(h.byAlias[e.Host], e.given.Host), on: e, offers: e.offers}
	p.HostGeneration = h.get(h.resolve(e.Host)).GetGeneration()
	p.ctx, p.cancel = context.WithCancelCause(ctx)
	p.done = sync.OnceFunc(func() {
		p.cancel(nil)
		h.mu.Lock()
		defer h.mu.Unlock()
		e.busy--
		delete(h.placed[e.Host], p)
		h.announce()
	})
	e.busy++
	h.placedSoFar[e.Host]++
	if h.placed[e.Host] == nil {
		h.placed[e.Host] = map[*Placement]bool{}
	}
	h.placed[e.Host][p] = true
	return p
}

// homeOf gives the host and generation for a placement's commit. Since the task began, the driver may have learned that its
// executor's host name is an alias.
func (h *Hosts) homeOf(p *Placement) (host string, generation uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if owner, isAlias := h.byAlias[protocol.HostName(p.Host)]; isAlias && p.Host == p.Executor.Host && p.ctx.Err() == nil {
		return owner, h.get(owner).GetGeneration()
	}
	return p.Host, p.HostGeneration
}

// objection is how strongly a task should avoid an executor, from weakest to strongest. Only forbidden is absolute. The
// others give way when there is no better executor, so failures never keep a job off its last usable host.
type objection int

const (
	none objection = iota
	taskWasThere
	stageFailedThere
	jobFailedThere
	agentIsSilent
	forbidden
)

// objection considers the bars on the executor's host name and, if that name is an alias, those on the host that it stands for.
func (h *Hosts) objection(e Executor) objection {
	against := h.objectionOf(h.byName[e.Host], e.ID)
	if name, isAlias := h.byAlias[e.Host]; isAlias {
		against = max(against, h.objectionOf(h.byName[name], e.ID))
	}
	return against
}

func (h *Hosts) objectionOf(host *gavelv1.Host, executorID string) (worst objection) {
	if h.givenUp(host) {
		return forbidden
	}
	for _, exclusion := range host.GetExclusions() {
		switch {
		case exclusion.GetExecutor() != "" && exclusion.GetExecutor() != executorID:
		case exclusion.GetCause() == gavelv1.ExclusionCause_EXCLUSION_CAUSE_JOB:
			worst = max(worst, jobFailedThere)
		case exclusion.GetCause() == gavelv1.ExclusionCause_EXCLUSION_CAUSE_SILENT:
			worst = max(worst, agentIsSilent)
		default:
			return forbidden
		}
	}
	return worst
}

// placeBest takes the executors with the weakest objection, and picks the least busy. It returns nil if all of those are full.
func (h *Hosts) placeBest(ctx context.Context, taskObjects func(Executor) objection) *Placement {
	h.mu.Lock()
	defer h.mu.Unlock()
	var best *executor
	least := agentIsSilent
	for _, e := range h.executors {
		against := max(h.objection(e.Executor), taskObjects(e.Executor))
		if against > least || e.slots <= 0 {
			continue
		} else if against < least {
			best, least = nil, against
		}
		if e.busy < e.slots && (best == nil || e.busy*best.slots < best.busy*e.slots) {
			best = e
		}
	}
	if best == nil {
		return nil
	}
	return h.occupy(ctx, best)
}

// placeCopy picks an executor on a host that is staying, round robin. It returns nil if there is none. A copy takes none of
// the executor's slots, since the tasks in those slots may run for longer than the notice lasts.
func (h *Hosts) placeCopy(ctx context.Context, turn int) *Placement {
	h.mu.Lock()
	defer h.mu.Unlock()
	staying := slices.DeleteFunc(slices.Clone(h.executors), func(e *executor) bool {
		return e.slots <= 0 || h.objection(e.Executor) != none || h.draining[e.Host] != nil || h.draining[h.resolve(e.Host)] != nil
	})
	if len(staying) == 0 {
		return nil
	}
	e := staying[turn%len(staying)]
	return h.occupy(ctx, &executor{Executor: e.Executor, given: e.given})
}

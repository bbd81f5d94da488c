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
	// ID tells it from the host's other executors. If it is empty, a bar on the executor is a bar on the host.
	ID string
}

func (e Executor) canonical() Executor {
	return Executor{Host: protocol.HostName(e.Host), ID: e.ID}
}

// executor is one that was added. given is how the driver spelt it.
type executor struct {
	Executor
	given       Executor
	slots, busy int
	// offers counts the times it was added again. It may have restarted then, so an older task cannot say it is lost.
	offers int
}

// AddExecutor offers an executor to the stages that are [Stage.OnExecutors], for this many tasks at once.
// For one that is there already, it sets that number, and outweighs an [ErrExecutorLost] from a task begun earlier.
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

// RemoveExecutor starts no more tasks there. Those that are running go on, and its host keeps its shuffle outputs.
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
	// Host and HostGeneration go in the task's commit. Host is the executor's, unless that is an alias.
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

// Done comes after the task has committed or failed.
func (p *Placement) Done() { p.done() }

// Place is for a driver that schedules tasks itself. It returns nil if anything bars the executor or its host.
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

// homeOf gives what goes in a placement's commit. Its executor's name may have turned out to be an alias meanwhile.
func (h *Hosts) homeOf(p *Placement) (host string, generation uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if owner, isAlias := h.byAlias[protocol.HostName(p.Host)]; isAlias && p.Host == p.Executor.Host && p.ctx.Err() == nil {
		return owner, h.get(owner).GetGeneration()
	}
	return p.Host, p.HostGeneration
}

// objection is how strongly a task should keep away from an executor. All but the last yield when there is nowhere
// better, so failures never bar a job from its last usable host.
type objection int

const (
	none objection = iota
	taskWasThere
	stageFailedThere
	jobFailedThere
	agentIsSilent
	forbidden
)

// objection heeds what was said of an alias as well as of its host.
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

// placeBest picks the least busy of the least objectionable executors. It returns nil if all of those are full.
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

// placeCopy picks, by turns, an executor on a host that is staying. It returns nil if there is none. A copy takes no
// slot, since the tasks that have those may outlast the notice.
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

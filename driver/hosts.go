package driver

import (
	"context"
	"os"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

// Hosts is a job's live view of where tasks may go. It is safe for concurrent use.
//
// It also releases each decommissioning host, once the job has no [Placement] and no shuffle output there. The
// driver's own host is kept until the job ends.
type Hosts struct {
	job *Job
	// ready is closed once the first list has come.
	ready chan struct{}
	// barring keeps two bars from each leaving the other's host as the last usable one. It is held across a call, so
	// it is a channel: a goroutine that waits for a mutex would stop the clock of testing/synctest.
	barring chan struct{}

	mu       sync.Mutex
	byName   map[string]*gavelv1.Host
	draining map[string]*gavelv1.Host
	changed  chan struct{}
	// revision is that of the newest whole list.
	revision uint64
	placed   map[string]map[*Placement]bool
	// selfScheduled has each host that was given to Place. Nothing says when the driver is done with one.
	selfScheduled map[string]bool
	// released is the id of the last drain of each host that this driver let go of.
	released  map[string]uint64
	executors []*executor
	failures  jobFailures
}

func newHosts(j *Job) *Hosts {
	return &Hosts{
		job: j, ready: make(chan struct{}), barring: make(chan struct{}, 1), changed: make(chan struct{}),
		failures: jobFailures{}, released: map[string]uint64{},
		byName: map[string]*gavelv1.Host{}, draining: map[string]*gavelv1.Host{},
		placed: map[string]map[*Placement]bool{}, selfScheduled: map[string]bool{},
	}
}

// Hosts returns once the view is filled, or the job's context has ended.
func (j *Job) Hosts() *Hosts {
	select {
	case <-j.hosts.ready:
	case <-j.ctx.Done():
	}
	return j.hosts
}

// Get describes a host as this job sees it. One that the cluster has never heard of is active.
func (h *Hosts) Get(name string) *gavelv1.Host {
	h.mu.Lock()
	defer h.mu.Unlock()
	return proto.CloneOf(h.get(protocol.HostName(name)))
}

func (h *Hosts) get(name string) *gavelv1.Host {
	if host := h.byName[name]; host != nil {
		return host
	}
	return &gavelv1.Host{Host: name, State: gavelv1.HostState_HOST_STATE_ACTIVE, Generation: 1, Schedulable: true}
}

// Changed is closed at the next change of a host, an executor or a placement. Take it before looking at those.
func (h *Hosts) Changed() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.changed
}

func (h *Hosts) announce() {
	close(h.changed)
	h.changed = make(chan struct{})
}

func (h *Hosts) watch() error {
	err := h.catchUp(0)
	if err == nil {
		close(h.ready)
	}
	for err == nil {
		err = h.catchUp(watchFor)
	}
	return err
}

// catchUp learns of every change that came before the call. If there is none, it waits this long for one.
func (h *Hosts) catchUp(wait time.Duration) error {
	h.mu.Lock()
	request := &gavelv1.ListHostsRequest{Job: h.job.name, AfterRevision: h.revision, Wait: durationpb.New(wait)}
	h.mu.Unlock()
	list, err := h.job.client.ListAllHosts(h.job.ctx, request)
	if err != nil {
		return err
	}
	h.learn(list.GetHosts()...)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.revision = max(h.revision, list.GetRevision())
	if list.GetComplete() {
		h.forgetAllBut(list)
	}
	return nil
}

// forgetAllBut spares a host that was learned of after the list was made.
func (h *Hosts) forgetAllBut(list *gavelv1.ListHostsResponse) {
	listed := map[string]bool{}
	for _, host := range list.GetHosts() {
		listed[host.GetHost()] = true
	}
	for name, host := range h.byName {
		if !listed[name] && host.GetRevision() <= list.GetRevision() {
			delete(h.byName, name)
			delete(h.draining, name)
			delete(h.released, name)
		}
	}
	h.announce()
}

func (h *Hosts) learn(hosts ...*gavelv1.Host) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, host := range hosts {
		name := host.GetHost()
		if host.GetRevision() <= h.byName[name].GetRevision() {
			continue
		}
		if host.GetState() != h.get(name).GetState() && h.mayUse(name) {
			h.job.logger.Info("a host has changed", "host", name, "state", host.GetState())
		}
		h.byName[name] = host
		if delete(h.draining, name); host.GetState() == gavelv1.HostState_HOST_STATE_DECOMMISSIONING {
			h.draining[name] = host
		}
		for p := range h.placed[name] {
			if p.HostGeneration != host.GetGeneration() {
				p.cancel(ErrHostGone)
			}
		}
	}
	h.announce()
}

func (h *Hosts) keepReleasing() error {
	own, _ := os.Hostname() // With no name, it is not among the hosts.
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
		if name == own || h.released[name] == host.GetDrainId() || len(h.placed[name]) > 0 || !blacklisted && h.mayUse(name) {
			continue
		}
		h.released[name] = host.GetDrainId()
		calls = append(calls, protocol.NewCall(&gavelv1.ReleaseHostRequest{
			Job: h.job.name, Epoch: h.job.epoch, Host: name, DrainId: host.GetDrainId(), KeepOutputs: true,
		}))
	}
	return calls
}

func (h *Hosts) mayUse(name string) bool {
	return h.selfScheduled[name] || slices.ContainsFunc(h.executors, func(e *executor) bool { return e.Host == name })
}

// givenUp tells whether the driver has released a draining host, which may then go at any moment. One that stays for
// the job's outputs does not count: once its blacklisting ends, the job and the drain could wait for each other.
func (h *Hosts) givenUp(host *gavelv1.Host) bool {
	return host.GetDrainId() != 0 && h.released[host.GetHost()] == host.GetDrainId() &&
		!slices.ContainsFunc(host.GetWaitingFor(), func(w *gavelv1.DrainWait) bool { return w.GetJob() == h.job.name && w.GetReleased() })
}

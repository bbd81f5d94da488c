package driver

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

// Hosts is a job's live view of where tasks may go. It is safe for concurrent use.
//
// Hosts also releases each decommissioning host, which tells the servers that the job no longer needs it. It does so once
// the job has no [Placement] and no shuffle output there. It keeps the driver's own host until the job ends.
type Hosts struct {
	job *Job
	// ready is closed once the first list of hosts has arrived.
	ready chan struct{}
	// excluding lets one call of exclude run at a time. Otherwise two could each count on the other's host as the last
	// usable one, and exclude both. It is held across a call to the servers, so it is a channel: a goroutine that waits for
	// a mutex would stop the clock of testing/synctest.
	excluding chan struct{}

	mu       sync.Mutex
	byName   map[string]*gavelv1.Host
	byAlias  map[string]string
	draining map[string]*gavelv1.Host
	changed  chan struct{}
	// revision is that of the newest list of hosts from the servers.
	revision uint64
	placed   map[string]map[*Placement]bool
	// selfScheduled has each host that was given to Place. A host stays in it, since the caller never says that it is done
	// with one.
	selfScheduled map[string]bool
	placedSoFar   map[string]int
	// vacated has, for each host, the last departure for which the mover had nothing left to do.
	vacated map[string]departure
	// released has, for each host, the id of the last drain in which this driver released the host.
	released  map[string]uint64
	executors []*executor
	failures  jobFailures
}

func newHosts(j *Job) *Hosts {
	return &Hosts{
		job: j, ready: make(chan struct{}), excluding: make(chan struct{}, 1), changed: make(chan struct{}),
		failures: jobFailures{}, placedSoFar: map[string]int{}, vacated: map[string]departure{}, released: map[string]uint64{},
		byName: map[string]*gavelv1.Host{}, draining: map[string]*gavelv1.Host{},
		placed: map[string]map[*Placement]bool{}, selfScheduled: map[string]bool{},
	}
}

// Hosts gives the job's view of the hosts. It waits until the view is filled, or the job's context has ended.
func (j *Job) Hosts() *Hosts {
	select {
	case <-j.hosts.ready:
	case <-j.ctx.Done():
	}
	return j.hosts
}

// Get describes a host as this job sees it, by its name or an alias. A host that the cluster has never heard of is active.
func (h *Hosts) Get(name string) *gavelv1.Host {
	h.mu.Lock()
	defer h.mu.Unlock()
	return proto.CloneOf(h.get(h.resolve(protocol.HostName(name))))
}

// resolve turns an alias into the cluster's name for the host. It returns any other name as it is.
func (h *Hosts) resolve(name string) string {
	return cmp.Or(h.byAlias[name], name)
}

func namesOf(host *gavelv1.Host) []string {
	return append([]string{host.GetHost()}, host.GetAliases()...)
}

func (h *Hosts) get(name string) *gavelv1.Host {
	if host := h.byName[name]; host != nil {
		return host
	}
	return &gavelv1.Host{Host: name, State: gavelv1.HostState_HOST_STATE_ACTIVE, Generation: 1, Schedulable: true}
}

// Changed returns a channel that is closed at the next change of a host, an executor or a placement. Call it before looking
// at them, so that no change is missed.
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

// catchUp learns of every change that came before the call. If there is none, it waits for one, for at most the given time.
func (h *Hosts) catchUp(wait time.Duration) error {
	h.mu.Lock()
	request := &gavelv1.ListHostsRequest{Job: h.job.name, AfterRevision: h.revision, Wait: durationpb.New(wait), OwnWaitOnly: h.job.hasSecondLevel}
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

// forgetAllBut forgets the hosts that a complete list leaves out, except any that the driver learned of after the list was made.
func (h *Hosts) forgetAllBut(list *gavelv1.ListHostsResponse) {
	listed := map[string]bool{}
	for _, host := range list.GetHosts() {
		listed[host.GetHost()] = true
	}
	for name, host := range h.byName {
		if !listed[name] && host.GetRevision() <= list.GetRevision() {
			delete(h.byName, name)
			delete(h.draining, name)
			delete(h.placedSoFar, name)
			delete(h.vacated, name)
			delete(h.released, name)
		}
	}
	h.indexAliases()
	h.announce()
}

func (h *Hosts) learn(hosts ...*gavelv1.Host) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var silenced []string
	renamed := false
	for _, host := range hosts {
		name, former := host.GetHost(), h.get(host.GetHost())
		if host.GetRevision() <= former.GetRevision() {
			continue
		}
		if host.GetState() != former.GetState() && h.mayUse(host) {
			h.job.logger.Info("a host has changed", "host", name, "state", host.GetState())
		}
		if isSilent(host) && !isSilent(former) {
			silenced = append(silenced, name)
		}
		h.byName[name], renamed = host, renamed || !slices.Equal(host.GetAliases(), former.GetAliases())
		if delete(h.draining, name); host.GetState() == gavelv1.HostState_HOST_STATE_DECOMMISSIONING {
			h.draining[name] = host
		}
		if host.GetGeneration() != former.GetGeneration() {
			h.cancelPlacementsOn(host)
		}
	}
	if renamed {
		h.indexAliases()
	}
	if len(silenced) > 0 {
		h.job.logger.Warn("most agents have fallen silent: tasks and outputs on their hosts are kept until they answer or are lost",
			"hosts", len(silenced), "first", silenced[0])
	}
	h.announce()
}

func isSilent(host *gavelv1.Host) bool {
	return host.GetAgentState() == gavelv1.AgentState_AGENT_STATE_SILENT
}

func (h *Hosts) cancelPlacementsOn(host *gavelv1.Host) {
	for _, name := range namesOf(host) {
		for p := range h.placed[name] {
			p.cancel(ErrHostGone)
		}
	}
}

// indexAliases gives an alias that two hosts have to the host that changed last. The view may not have heard yet that the
// other host has lost it.
func (h *Hosts) indexAliases() {
	h.byAlias = map[string]string{}
	for name, host := range h.byName {
		for _, alias := range host.GetAliases() {
			if other, taken := h.byAlias[alias]; !taken || h.byName[other].GetRevision() < host.GetRevision() {
				h.byAlias[alias] = name
			}
		}
	}
}

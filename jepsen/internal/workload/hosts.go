package workload

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/jepsen/internal/history"
)

// Hosts gives and withdraws notices and exclusions, and releases hosts, while attempts commit shuffle outputs on them and
// readers report failed fetches. Outputs are moved, and jobs lose their drivers. Its keys begin with "hosts/".
func Hosts(ctx context.Context, env Env) error {
	l := newLanes(env, "hosts")
	// A drain ends once no job has a live lease. This job always has one, so no round depends on another.
	anchor := l.newRound("anchor")
	anchor.write(ctx, anchor.job.acquisition(longLease, 0))
	var revision atomic.Uint64
	return l.run(ctx, func(j *jobView) script {
		prefix := strings.ReplaceAll(j.name, "/", "-")
		return &hostScript{
			jobView: j, hosts: []string{prefix + "x", prefix + "y"}, keeper: prefix + "w", quiet: prefix + "z",
			generations: map[string]uint64{}, drainIDs: map[string][]uint64{},
			revision: &revision, since: revision.Load(), level: &l.level,
		}
	})
}

const (
	// readerStage reads the other two, which are shuffles.
	readerStage = "c"
	// hostPage is well above the hosts of all rounds in flight.
	hostPage = 20 * laneCount
	// maxWaitingFor is the most jobs that a reply lists for a drain.
	maxWaitingFor = 100
)

type hostScript struct {
	*jobView
	// hosts change all the time. The quiet host keeps what the opening gave it, for a faulty snapshot to lose. So does the host
	// named keeper, which has the output of keptStage.
	hosts         []string
	quiet, keeper string
	generations   map[string]uint64
	drainIDs      map[string][]uint64
	notices       []*gavelv1.DecommissionHostRequest
	// withdrawn is the quiet host's first notice.
	withdrawn *gavelv1.DecommissionHostRequest
	// inclusions lift every exclusion that was made for all jobs.
	inclusions []proto.Message
	// revision is one that a ListHosts of any round gave lately. since is what it was before this round's first call,
	// so the hosts that changed after it are the round's and few others.
	revision *atomic.Uint64
	since    uint64
	level    *atomic.Uint32
	// copies counts the attempts that were made up for moves.
	copies int32
}

// opening makes one commit. It leaves the quiet host with a second generation, a withdrawn notice, a released drain, and an
// exclusion of each kind.
func (h *hostScript) opening() iter.Seq[proto.Message] {
	h.withdrawn = &gavelv1.DecommissionHostRequest{Host: h.quiet, Source: "spot", NoticeId: h.newName("n"), Timeout: durationpb.New(0)}
	timeout := oneOf(h.dice, nil, durationpb.New(never), h.someDelay())
	return func(yield func(proto.Message) bool) {
		_ = yield(h.acquire(longLease, 0)) &&
			// All lanes open at once, so on a slow machine a short run might otherwise end before its first grant.
			yield(h.startStage("a")) && yield(h.firstCommit()) &&
			yield(h.withdrawn) &&
			yield(&gavelv1.RecommissionHostRequest{Host: h.quiet, Source: "spot", NoticeId: h.withdrawn.GetNoticeId()}) &&
			yield(&gavelv1.DecommissionHostRequest{Host: h.quiet, NoticeId: h.newName("n"), Reason: h.newName("r"), Timeout: timeout}) &&
			yield(h.release(h.quiet)) &&
			yield(h.exclude(h.quiet, "")) &&
			yield(h.exclude(h.quiet, h.name)) &&
			h.hasGrace() && h.keepAnOutput(yield)
	}
}

func (h *hostScript) startStage(stage string) proto.Message {
	return &gavelv1.StartStageRequest{Job: h.name, Epoch: h.epoch(), Stage: stage, Partitions: 2, Shuffle: stage != readerStage}
}

func (h *hostScript) firstCommit() proto.Message {
	attempt := h.someAttempt("a", 0, 0)
	return h.commit("a", 0, attempt, h.hostOf(attempt), 0)
}

// hostOf keeps each attempt on one host.
func (h *hostScript) hostOf(attempt *gavelv1.Attempt) string {
	return h.hosts[int(attempt.GetNumber())%len(h.hosts)]
}

func (h *hostScript) next(bool) proto.Message {
	if h.epoch() == 0 {
		return h.acquire(longLease, 0)
	}
	for _, stage := range stageNames {
		if h.stages[stage].start == nil {
			return h.startStage(stage)
		}
	}
	stage := oneOf(h.dice, stageNames...)
	partition := h.somePartition(stage)
	attempt := h.someAttempt(stage, partition, 20)
	host := h.hostOf(attempt)
	generation := h.someGeneration(host)
	switch roll := h.dice.roll(); {
	case h.hasGrace() && roll.within(7):
		return h.moveOutput(oneOf(h.dice, "a", "b", "a", "b", stage), partition)
	case h.hasGrace() && roll.within(3):
		return h.changeLease()
	case roll.within(22):
		return h.commit(stage, partition, attempt, h.spell(host), generation)
	case roll.within(4):
		return h.canCommit(stage, partition, attempt, h.spell(host), generation)
	case roll.within(3):
		return h.taskCompleted(stage, partition)
	case roll.within(2):
		return h.discardOutput(stage, partition)
	case roll.within(10):
		return h.decommission(host)
	case roll.within(10):
		return h.recommission(host)
	case roll.within(6):
		return h.release(oneOf(h.dice, host, host, host, host, h.quiet, h.quiet, h.keeper))
	case roll.within(5):
		return h.exclude(host, oneOf(h.dice, "", h.name))
	case roll.within(3):
		return h.includeHost(h.spell(host), oneOf(h.dice, "", h.name))
	case roll.within(6):
		return h.fetchFailure(oneOf(h.dice, "a", "b"))
	case roll.within(3):
		return h.acquire(oneOf(h.dice, longLease, longLease, shortLease), h.someEpoch())
	case roll.within(10):
		if h.hasGrace() && h.dice.percent(40) {
			return h.listNamedHosts()
		}
		return h.listHosts()
	default:
		return h.getStage(stage)
	}
}

// someGeneration is none, the one last seen, or the first. It is never ahead of the host's.
func (h *hostScript) someGeneration(host string) uint64 {
	return oneOf(h.dice, 0, h.generations[host], h.generations[host], 1)
}

// spell sometimes gives another form of the same name.
func (h *hostScript) spell(host string) string {
	if h.dice.percent(10) {
		return strings.ToUpper(host) + "."
	}
	return host
}

func (h *hostScript) decommission(host string) proto.Message {
	notice := &gavelv1.DecommissionHostRequest{Host: h.spell(host), Source: oneOf(h.dice, "", "yarn", "spot"), Timeout: h.someTimeout()}
	if h.dice.percent(75) {
		notice.NoticeId = h.newName("n")
	}
	h.notices = append(h.notices, notice)
	return notice
}

func (h *hostScript) recommission(host string) proto.Message {
	if len(h.notices) == 0 || h.dice.percent(35) {
		return &gavelv1.RecommissionHostRequest{Host: h.spell(host)}
	}
	notice := oneOf(h.dice, h.notices[max(len(h.notices)-3, 0):]...)
	return &gavelv1.RecommissionHostRequest{Host: notice.GetHost(), Source: notice.GetSource(), NoticeId: oneOf(h.dice, "", notice.GetNoticeId())}
}

// release names the drain that was last seen, an earlier one, or none.
func (h *hostScript) release(host string) proto.Message {
	release := &gavelv1.ReleaseHostRequest{Job: h.name, Epoch: h.someEpoch(), Host: h.spell(host), KeepOutputs: h.dice.percent(40)}
	release.OwnWaitOnly = h.hasGrace() && h.dice.percent(50)
	if ids := h.drainIDs[host]; len(ids) > 0 {
		release.DrainId = oneOf(h.dice, 0, ids[len(ids)-1], oneOf(h.dice, ids...))
	}
	return release
}

func (h *hostScript) exclude(host, job string) proto.Message {
	exclusion := h.excludeHost(h.spell(host), job)
	inclusion := &gavelv1.IncludeHostRequest{Host: host, Executor: exclusion.GetExecutor()}
	if job == "" && !slices.ContainsFunc(h.inclusions, func(known proto.Message) bool { return proto.Equal(known, inclusion) }) {
		h.inclusions = append(h.inclusions, inclusion)
	}
	return exclusion
}

// fetchFailure names an attempt that won at some time, as a real reader would.
func (h *hostScript) fetchFailure(source string) proto.Message {
	winners := h.stages[source].winners
	if len(winners) == 0 {
		return h.getStage(source)
	}
	output := oneOf(h.dice, winners...)
	return &gavelv1.ReportFetchFailureRequest{
		Job: h.name, Epoch: h.someEpoch(), Stage: readerStage, StageAttempt: h.dice.Int32N(8),
		SourceStage: source, Partition: output.GetPartition(), Attempt: output.GetAttempt(),
	}
}

func (h *hostScript) listHosts() proto.Message {
	return &gavelv1.ListHostsRequest{Job: oneOf(h.dice, "", h.name), AfterRevision: h.since, PageSize: hostPage}
}

func (h *hostScript) reads() []proto.Message {
	return []proto.Message{h.getStage("a"), h.getStage("b"), h.getStage(readerStage), h.listHosts()}
}

// undo ends the drains, which would otherwise wait for every later job too, and the exclusions, which would fill a later round's
// page when they expire. It begins with a late copy of a withdrawn notice, since no read shows which ids were withdrawn.
func (h *hostScript) undo() []proto.Message {
	requests := append([]proto.Message{h.withdrawn}, h.inclusions...)
	for _, host := range h.allHosts() {
		requests = append(requests, &gavelv1.RecommissionHostRequest{Host: host})
	}
	return requests
}

func (h *hostScript) allHosts() []string {
	return append(slices.Clip(h.hosts), h.keeper, h.quiet)
}

// trim drops other rounds' hosts and jobs, unless the request asked the server to.
func (h *hostScript) trim(request, response proto.Message) (hostDetails bool, err error) {
	if list, ok := response.(*gavelv1.ListHostsResponse); ok && len(request.(*gavelv1.ListHostsRequest).GetHosts()) == 0 {
		h.revision.Store(list.GetRevision())
		own := h.allHosts()
		// Names rise with the rounds, so the first page has this round's hosts unless it ends before them.
		if page := list.GetHosts(); list.GetNextPageToken() != "" && (len(page) == 0 || page[len(page)-1].GetHost() < slices.Max(own)) {
			return false, errors.New("the first page ends before the round's hosts")
		}
		list.Hosts = slices.DeleteFunc(list.Hosts, func(host *gavelv1.Host) bool { return !slices.Contains(own, host.GetHost()) })
	}
	hosts := history.Hosts(response)
	// A full waiting_for may end before the round's job.
	hostDetails = !slices.ContainsFunc(hosts, func(host *gavelv1.Host) bool { return len(host.GetWaitingFor()) >= maxWaitingFor })
	for _, host := range hosts {
		name, id := host.GetHost(), host.GetDrainId()
		h.generations[name] = host.GetGeneration()
		if hostDetails && id != 0 && !slices.Contains(h.drainIDs[name], id) {
			h.drainIDs[name] = append(h.drainIDs[name], id)
		}
		if r, ok := request.(interface{ GetOwnWaitOnly() bool }); !ok || !r.GetOwnWaitOnly() {
			host.WaitingFor = slices.DeleteFunc(host.WaitingFor, func(wait *gavelv1.DrainWait) bool { return wait.GetJob() != h.name })
		}
	}
	return hostDetails, nil
}

package workload

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/jepsen/internal/history"
)

// Hosts gives and withdraws notices for hosts, while attempts commit shuffle outputs on them and readers report failed
// fetches. Its keys begin with "hosts/".
func Hosts(ctx context.Context, env Env) error {
	l := newLanes(env, "hosts")
	// A drain ends once no job has a live lease. This job always has one, so no round depends on another.
	anchor := l.newRound("anchor")
	anchor.write(ctx, anchor.job.acquisition(longLease, 0))
	var revision atomic.Uint64
	return l.run(ctx, func(j *jobView) script {
		prefix := strings.ReplaceAll(j.name, "/", "-")
		return &hostScript{
			jobView: j, hosts: []string{prefix + "x", prefix + "y"}, generations: map[string]uint64{},
			revision: &revision, since: revision.Load(),
		}
	})
}

const (
	// readerStage reads the other two, which are shuffles.
	readerStage = "c"
	// hostPage is well above the hosts of all rounds in flight.
	hostPage = 10 * laneCount
)

type hostScript struct {
	*jobView
	hosts       []string
	generations map[string]uint64
	notices     []*gavelv1.DecommissionHostRequest
	// revision is one that a ListHosts of any round gave lately. since is what it was before this round's first call,
	// so the hosts that changed after it are the round's and few others.
	revision *atomic.Uint64
	since    uint64
}

func (h *hostScript) next(bool) proto.Message {
	if h.epoch() == 0 {
		return h.acquisition(longLease, 0)
	}
	for _, stage := range stageNames {
		if h.stages[stage].start == nil {
			return &gavelv1.StartStageRequest{Job: h.name, Epoch: h.epoch(), Stage: stage, Partitions: 2, Shuffle: stage != readerStage}
		}
	}
	stage := oneOf(h.dice, stageNames...)
	partition := h.somePartition(stage)
	attempt := h.someAttempt(stage, partition, 20)
	host := h.hosts[int(attempt.GetNumber())%len(h.hosts)] // An attempt runs on one host.
	// No generation, the one last seen, or the first. None is ever ahead of the host's.
	generation := oneOf(h.dice, 0, h.generations[host], h.generations[host], 1)
	switch roll := h.dice.roll(); {
	case roll.within(27):
		return h.commit(stage, partition, attempt, h.spell(host), generation)
	case roll.within(5):
		return h.canCommit(stage, partition, attempt, h.spell(host), generation)
	case roll.within(3):
		return h.taskCompleted(stage, partition)
	case roll.within(2):
		return h.discardOutput(stage, partition)
	case roll.within(12):
		return h.decommission(host)
	case roll.within(13):
		return h.recommission(host)
	case roll.within(10):
		return h.fetchFailure(oneOf(h.dice, "a", "b"))
	case roll.within(2):
		return h.acquisition(longLease, h.someEpoch())
	case roll.within(10):
		return h.listHosts()
	default:
		return h.getStage(stage)
	}
}

// spell sometimes gives another form of the same name.
func (h *hostScript) spell(host string) string {
	if h.dice.percent(10) {
		return strings.ToUpper(host) + "."
	}
	return host
}

// decommission keeps one timeout for each source. A new one would count from the date of the source's first notice, and
// the servers' clocks jump.
func (h *hostScript) decommission(host string) proto.Message {
	notice := &gavelv1.DecommissionHostRequest{Host: h.spell(host), Source: oneOf(h.dice, "", "yarn", "spot"), Timeout: durationpb.New(-time.Second)}
	if notice.GetSource() == "spot" {
		notice.Timeout = durationpb.New(0)
	}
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
	return &gavelv1.ListHostsRequest{AfterRevision: h.since, PageSize: hostPage}
}

func (h *hostScript) reads() []proto.Message {
	return []proto.Message{h.getStage("a"), h.getStage("b"), h.getStage(readerStage), h.listHosts()}
}

// undo ends the drains, which would otherwise wait for every later job too.
func (h *hostScript) undo() (requests []proto.Message) {
	for _, host := range h.hosts {
		requests = append(requests, &gavelv1.RecommissionHostRequest{Host: host})
	}
	return requests
}

// trim drops other rounds' hosts, and what depends on other rounds or on dates.
func (h *hostScript) trim(response proto.Message) error {
	if list, ok := response.(*gavelv1.ListHostsResponse); ok {
		h.revision.Store(list.GetRevision())
		// Names rise with the rounds, so the first page has this round's hosts unless it ends before them.
		if page := list.GetHosts(); list.GetNextPageToken() != "" && (len(page) == 0 || page[len(page)-1].GetHost() < slices.Max(h.hosts)) {
			return errors.New("the first page ends before the round's hosts")
		}
		list.Hosts = slices.DeleteFunc(list.Hosts, func(host *gavelv1.Host) bool { return !slices.Contains(h.hosts, host.GetHost()) })
	}
	for _, host := range history.Hosts(response) {
		h.generations[host.GetHost()] = host.GetGeneration()
		host.Deadline, host.Exclusions, host.WaitingFor = nil, nil, nil
		for _, notice := range host.GetNotices() {
			notice.StartedAt, notice.Deadline = nil, nil
		}
	}
	return nil
}

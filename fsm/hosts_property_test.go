package fsm_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

const (
	active          = gavelv1.HostState_HOST_STATE_ACTIVE
	decommissioning = gavelv1.HostState_HOST_STATE_DECOMMISSIONING
	decommissioned  = gavelv1.HostState_HOST_STATE_DECOMMISSIONED
	lost            = gavelv1.HostState_HOST_STATE_LOST

	plainStage = "plain"
)

var hostStageNames = []string{"m", "n", plainStage}

// TestHostProperties is TestProperties for hosts. Beside calls it has gossip, lapses and a clock that may go back.
func TestHostProperties(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(50) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			for w := newHostWorld(t, seed, seen); len(w.history) < 400; {
				w.step()
			}
		})
	}
	for _, outcome := range []string{
		"ACTIVE to DECOMMISSIONING", "ACTIVE to DECOMMISSIONED", "ACTIVE to LOST", "DECOMMISSIONING to ACTIVE", "DECOMMISSIONED to ACTIVE",
		"LOST to ACTIVE", "LOST to DECOMMISSIONED", "reboot", "drain ended by time", "drain ended by a release", "drain ended by gossip",
		"kept for outputs", "blacklisting over", "bar expired", "late notice", "output went with its host", "plain winner on a gone host",
		"output kept on a gone host", "commit from a gone host", "fetch failure counted", "fetch failure excused", "exhausted", "ERROR_REASON_FENCED",
		"held in a grace", "output moved", "alias taken",
	} {
		require.Greater(t, seen[outcome], 10, "the random calls rarely reach %q: %v", outcome, seen)
	}
}

type slotKey struct {
	stageKey
	runID     uint64
	partition int32
}

// hostWatcher follows ListHosts by its changes alone.
type hostWatcher struct {
	revision uint64
	hosts    map[string]*gavelv1.Host
}

// hostWorld's history holds requests, agents' reports and leases that lapse.
type hostWorld struct {
	*world
	// hostWatchers is by job.
	hostWatchers map[string]*hostWatcher
	// upgradeAt is the step at which the feature level rises.
	upgradeAt int
	// applied, if set, is called after each entry.
	applied func(entry []byte)

	// These are as the last step left them.
	hosts map[string]*gavelv1.Host
	slots map[slotKey]*gavelv1.Slot
	saved []byte
	// ended holds the notices and the shuffle outputs that may never come back.
	ended map[string]bool
}

func newHostWorld(t *testing.T, seed uint64, seen map[string]int) *hostWorld {
	return &hostWorld{
		world:        &world{t: t, random: rand.New(rand.NewPCG(seed, 1)), steady: newMachineAtFirstLevel(t), restarting: newMachineAtFirstLevel(t), seen: seen},
		hostWatchers: map[string]*hostWatcher{"": {}, "a": {}, "b": {}}, ended: map[string]bool{}, slots: map[slotKey]*gavelv1.Slot{},
		upgradeAt: int(seed%4) * 40,
	}
}

func (w *hostWorld) step() {
	event := w.randomEvent()
	for !w.levelAllows(event) {
		event = w.randomEvent()
	}
	if len(w.history) > 0 && w.random.IntN(8) == 0 {
		event = pick(w.world, w.history...)
	}
	if len(w.history) == w.upgradeAt {
		event = &fsm.Entry{Level: fsm.Built().Level}
	}
	w.history = append(w.history, event)
	if w.random.IntN(6) == 0 {
		w.steady.now += int64(pick(w.world, 1, 10*time.Second, time.Minute, time.Minute, 10*time.Minute, -time.Minute))
	}
	frozen, due := w.steady.Snapshot(), w.steady.Due(w.steady.now)

	result := w.onBoth(event)
	if w.saved != nil {
		require.True(w.t, bytes.Equal(w.saved, save(w.t, frozen)), "%v changed an earlier snapshot", event)
		require.True(w.t, result.GetError() == nil || due || bytes.Equal(w.saved, w.steady.saved()), "%v failed, and changed the state", event)
	}
	w.seen[result.GetError().GetReason().String()]++
	w.checkHosts(event, due)
	w.checkSlots(event, result)

	if again := w.onBoth(event); !result.GetDeleteJob().GetDeleted() && !endsItsOwnBar(event, result) {
		require.True(w.t, proto.Equal(result, again), "%v gave %v, then %v", event, result, again)
	}
	for job, watcher := range w.hostWatchers {
		w.checkWatcher(job, watcher, event)
	}
	if w.random.IntN(6) == 0 {
		w.restarting.restart()
	}
	w.saved = w.steady.saved()
	require.True(w.t, bytes.Equal(w.saved, w.restarting.saved()), "replicas differ after %v", event)
	require.Equal(w.t, w.steady.Bytes(), w.restarting.Bytes())
	require.False(w.t, w.steady.Due(w.steady.now), "the leader would propose empty entries for ever")
	for _, ahead := range []time.Duration{1, 30 * time.Second, 5 * time.Minute, time.Hour} {
		// A restart drops the timers of jobs that are forgotten.
		require.True(w.t, w.steady.Due(w.steady.now+int64(ahead)) || !w.restarting.Due(w.steady.now+int64(ahead)))
	}
}

func (w *hostWorld) levelAllows(event proto.Message) bool {
	if w.steady.Level() == fsm.Built().Level {
		return true
	}
	_, isMove := event.(*gavelv1.MoveOutputRequest)
	level, _ := fsm.Built().Needs(event)
	return level == 1 && !isMove
}

func (w *hostWorld) onBoth(event proto.Message) *gavelv1.Result {
	entry := &fsm.Entry{UnixNanos: w.steady.now, QuotaBytes: w.steady.quota}
	switch e := event.(type) {
	case *storedv1.AgentReport:
		entry.Agents = append(entry.Agents, e)
	case *fsm.Entry:
		entry.Level = e.GetLevel()
	case *fsm.Lease:
		entry.Lapsed = append(entry.Lapsed, e)
	default:
		entry.Calls = append(entry.Calls, protocol.NewCall(e))
	}
	data, err := fsm.EncodeEntry(entry)
	require.NoError(w.t, err)
	var results [2]*gavelv1.Result
	for i, m := range []*machine{w.steady, w.restarting} {
		answers, err := m.Apply(data)
		require.NoError(w.t, err)
		if len(answers) > 0 {
			results[i] = answers[0].Result()
		}
	}
	require.True(w.t, proto.Equal(results[0], results[1]), "replicas disagree on %v", event)
	if w.applied != nil {
		w.applied(data)
	}
	return results[0]
}

// read skips Validate, which would take most of the test's time.
func (w *hostWorld) read(request proto.Message) *gavelv1.Result {
	answer := w.steady.Read(protocol.NewCall(request))
	return answer.Result()
}

// endsItsOwnBar is true of an operator's ExcludeHost whose timeout has already run out. The bar is then gone, so a
// repeat of the call looks like a new bar.
func endsItsOwnBar(event proto.Message, result *gavelv1.Result) bool {
	r, ok := event.(*gavelv1.ExcludeHostRequest)
	return ok && r.GetJob() == "" && !slices.ContainsFunc(result.GetExcludeHost().GetHost().GetExclusions(), func(e *gavelv1.Exclusion) bool {
		return e.GetCause() == gavelv1.ExclusionCause_EXCLUSION_CAUSE_OPERATOR && e.GetExecutor() == r.GetExecutor()
	})
}

func (w *hostWorld) randomEvent() proto.Message {
	r := w.world
	name, stage, host := pick(r, jobNames...), pick(r, hostStageNames...), pick(r, "g", "h", "H.", "i")
	job := w.read(&gavelv1.GetJobRequest{Job: name}).GetGetJob()
	epoch := job.GetEpoch()
	if w.random.IntN(20) == 0 {
		epoch++
	}
	partition, attempt := w.random.Int32N(3), &gavelv1.Attempt{Epoch: epoch, StageAttempt: w.random.Int32N(3), Number: w.random.Int32N(20)}
	slots := w.read(&gavelv1.GetStageRequest{Job: name, Stage: stage}).GetGetStage()
	if len(slots.GetSlots()) > 0 && w.random.IntN(2) == 0 {
		slot := pick(r, slots.GetSlots()...)
		partition, attempt = slot.GetPartition(), slot.GetAttempt()
	}
	known := w.hosts[protocol.HostName(host)]
	generation := pick(r, 0, 1, known.GetGeneration(), known.GetGeneration())
	timeout := pick(r, nil, durationpb.New(0), durationpb.New(-1), durationpb.New(20*time.Second), durationpb.New(2*time.Minute), durationpb.New(10*time.Minute))
	source, id := pick(r, "", "yarn"), pick(r, "", fmt.Sprint(len(w.history)/20), fmt.Sprint(len(w.history)))
	barJob, executor := pick(r, "", name), pick(r, "", "1")

	switch n := w.random.IntN(200); {
	case job == nil || n < 4 || job.GetLease() != gavelv1.LeaseState_LEASE_STATE_LIVE && n < 8:
		w.drivers++
		return &gavelv1.AcquireJobRequest{Job: name, Driver: fmt.Sprint("d", w.drivers), ReplaceEpoch: epoch, Settings: w.randomSettings()}
	case job.GetLease() == gavelv1.LeaseState_LEASE_STATE_RELEASED && n < 150:
		return &gavelv1.DeleteJobRequest{Job: name, RunId: job.GetRunId()}
	case n < 6 || n > 100 && slices.ContainsFunc(known.GetWaitingFor(), func(wait *gavelv1.DrainWait) bool { return wait.GetOutputs() > 0 }):
		return &fsm.Lease{Job: name, Epoch: epoch}
	case n < 7:
		return pick[proto.Message](r, &gavelv1.ReleaseJobRequest{Job: name, Epoch: epoch}, &gavelv1.EndStageRequest{Job: name, Epoch: epoch, Stage: stage})
	case n < 8:
		return &gavelv1.FinishJobRequest{Job: name, Epoch: epoch, Outcome: gavelv1.Outcome_OUTCOME_SUCCEEDED}
	case n < 14 || slots == nil:
		return &gavelv1.StartStageRequest{
			Job: name, Epoch: epoch, Stage: stage, StageAttempt: w.random.Int32N(2), Partitions: 3, Shuffle: stage != plainStage, Reset_: true,
		}
	case n < 22:
		return &gavelv1.CanCommitRequest{Job: name, Stage: stage, Partition: partition, Attempt: attempt, Host: host, HostGeneration: generation}
	case n < 30:
		if gone(known) && w.random.IntN(4) > 0 {
			host, generation = "", 0
		}
		copied := &gavelv1.Attempt{Epoch: epoch, StageAttempt: 2, Number: 20 + w.random.Int32N(20)}
		if proto.Equal(copied, attempt) {
			copied.Number++
		}
		return &gavelv1.MoveOutputRequest{Job: name, Stage: stage, Partition: partition, Original: attempt, Attempt: copied, Host: host, HostGeneration: generation}
	case n < 68:
		return &gavelv1.CommitRequest{Job: name, Stage: stage, Partition: partition, Attempt: attempt, Host: host, HostGeneration: generation}
	case n < 72:
		return &fsm.Lease{Job: name, Epoch: epoch}
	case n < 80:
		return &gavelv1.TaskCompletedRequest{Job: name, Epoch: epoch, Stage: stage, Partition: partition, Attempt: attempt, Reason: gavelv1.Reason(1 + w.random.Int32N(5))}
	case n < 86:
		return &gavelv1.DiscardOutputRequest{Job: name, Epoch: epoch, Stage: stage, Partition: partition, Attempt: attempt}
	case n < 102:
		return &gavelv1.ReportFetchFailureRequest{
			Job: name, Epoch: epoch, Stage: pick(r, "n", plainStage), StageAttempt: w.random.Int32N(5), SourceStage: stage, Partition: partition, Attempt: attempt,
		}
	case n < 120:
		return &gavelv1.DecommissionHostRequest{Host: host, Timeout: timeout, Source: source, NoticeId: id}
	case n < 136:
		return pick(r, &gavelv1.RecommissionHostRequest{Host: host}, &gavelv1.RecommissionHostRequest{Host: host, Source: source, NoticeId: id})
	case n < 166:
		return &gavelv1.ReleaseHostRequest{Job: name, Epoch: epoch, Host: host, DrainId: pick(r, 0, known.GetDrainId()), KeepOutputs: w.random.IntN(4) > 0}
	case n < 174:
		return &gavelv1.ExcludeHostRequest{Host: host, Job: barJob, Executor: executor, Timeout: timeout}
	case n < 177:
		return &gavelv1.IncludeHostRequest{Host: host, Job: barJob, Executor: executor}
	}
	return w.randomReport(host, protocol.DurationOr(timeout, -time.Second))
}

func (w *hostWorld) randomSettings() *gavelv1.JobSettings {
	r := w.world
	return &gavelv1.JobSettings{
		BlacklistDecommissioning: pick(r, nil, new(true), new(false)), CleanupExpiredHost: pick(r, nil, new(true), new(false)),
		IgnoreDecommissionFetchFailure:  pick(r, nil, new(true), new(false)),
		BlacklistDecommissioningTimeout: pick(r, nil, durationpb.New(0), durationpb.New(time.Minute)),
		DecommissioningTimeoutThreshold: pick(r, nil, durationpb.New(0), durationpb.New(2*time.Minute)),
		MaxConsecutiveStageAttempts:     pick(r, nil, new(int32(2))), MaxStageAttempts: pick(r, nil, new(int32(5))),
		DrainGrace: pick(r, nil, nil, durationpb.New(0), durationpb.New(time.Hour)),
	}
}

func (w *hostWorld) randomReport(host string, timeout time.Duration) *storedv1.AgentReport {
	r, now := w.world, uint64(len(w.history))
	agent := &storedv1.Agent{Name: fmt.Sprint("agent ", now), GossipAddress: "unused", Boot: pick[uint64](r, 0, 1, 1, 2)}
	for name, last := range w.steady.Agents() {
		if name == protocol.HostName(host) && w.random.IntN(4) > 0 {
			agent.Name, agent.Boot = last.GetName(), last.GetBoot()
		}
	}
	agent.Sequence, agent.State = now, pick[gavelv1.AgentState](r, 1, 1, 1, 2, 3, 3, 4)
	agent.Aliases = pick(r, nil, []string{"x"}, []string{"X.", "y", "g"})
	report := &storedv1.AgentReport{Host: host, Agent: agent}
	if w.random.IntN(3) == 0 {
		report.Notices = []*storedv1.AgentNotice{{Source: "cloud", Id: pick(r, 0, now/40, now), TimeoutMillis: timeout.Milliseconds()}}
	}
	return report
}

// list gives what ListHosts has, by name, and its revision. It takes small pages.
func (w *hostWorld) list(job string, afterRevision uint64) (hosts map[string]*gavelv1.Host, revision uint64) {
	hosts = map[string]*gavelv1.Host{}
	for request := (&gavelv1.ListHostsRequest{Job: job, AfterRevision: afterRevision, PageSize: 2}); ; {
		page := w.read(request).GetListHosts()
		for _, h := range page.GetHosts() {
			hosts[h.GetHost()] = h
		}
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			return hosts, page.GetRevision()
		}
	}
}

func (w *hostWorld) checkWatcher(job string, watcher *hostWatcher, event proto.Message) {
	fresh, _ := w.list(job, 0)
	if len(fresh) == 0 { // There is no host yet, or no such job.
		*watcher = hostWatcher{}
		return
	}
	asleep := w.steady.Unchanged(protocol.NewCall(&gavelv1.ListHostsRequest{Job: job, AfterRevision: watcher.revision}))
	changed, revision := w.list(job, watcher.revision)
	require.Equal(w.t, asleep, len(changed) == 0, "a watcher wakes exactly when there is something to list")
	for name, h := range fresh {
		seen, ok := changed[name]
		if !ok {
			seen = watcher.hosts[name]
		}
		if h.WaitingFor = nil; seen != nil {
			seen.WaitingFor = nil
		}
		require.True(w.t, proto.Equal(h, seen), "after %v, a watcher of job %q has %v, not %v", event, job, seen, h)
		if h.GetState() == decommissioning && h.GetSchedulable() && w.policy(job).Blacklist {
			w.seen["blacklisting over"]++
		}
	}
	watcher.hosts, watcher.revision = fresh, revision
}

func (w *hostWorld) policy(job string) protocol.Policy {
	return protocol.PolicyOf(w.read(&gavelv1.GetJobRequest{Job: job}).GetGetJob().GetSettings())
}

func gone(h *gavelv1.Host) bool {
	return h.GetState() == decommissioned || h.GetState() == lost
}

func (w *hostWorld) checkHosts(event proto.Message, due bool) {
	before, now := w.hosts, time.Unix(0, w.steady.now)
	w.hosts, _ = w.list("", 0)
	taken := map[string]bool{}
	for name, h := range w.hosts {
		state := h.GetState()
		require.Equal(w.t, state == decommissioning || state == decommissioned, len(h.GetNotices()) > 0, "%v", h)
		require.Equal(w.t, state == decommissioning, len(h.GetWaitingFor()) > 0, "%v", h)
		require.Equal(w.t, state == decommissioning, h.GetDrainId() != 0, "%v", h)
		require.True(w.t, state == active || !h.GetSchedulable(), "%v", h)
		require.True(w.t, state != decommissioning || h.GetDeadline() == nil || h.GetDeadline().AsTime().After(now), "%v outlived its deadline", h)
		for _, e := range h.GetExclusions() {
			require.True(w.t, e.GetDeadline() == nil || !e.GetDeadline().AsTime().Before(now), "%v outlived its deadline", e)
		}
		if slices.ContainsFunc(h.GetWaitingFor(), (*gavelv1.DrainWait).GetReleased) {
			w.seen["kept for outputs"]++
		}
		for _, wait := range h.GetWaitingFor() {
			if end := wait.GetGraceDeadline(); end != nil {
				require.True(w.t, wait.GetOutputs() > 0 && end.AsTime().After(now), "%v", h)
				w.seen["held in a grace"]++
			}
		}
		for _, alias := range h.GetAliases() {
			require.False(w.t, taken[alias], "two hosts are %q", alias)
			taken[alias] = true
		}
		if old := before[name]; old != nil {
			w.checkNotices(old, h, event)
			w.checkChange(old, h, event, due)
		}
	}
}

func (w *hostWorld) checkNotices(old, h *gavelv1.Host, event proto.Message) {
	key := func(source, id string) string { return fmt.Sprintf("%q", []string{h.GetHost(), source, id}) }
	present := map[string]bool{}
	for _, n := range h.GetNotices() {
		present[key(n.GetSource(), n.GetNoticeId())] = true
		require.False(w.t, w.ended[key(n.GetSource(), n.GetNoticeId())], "%v brought back %v", event, n)
	}
	for _, n := range old.GetNotices() {
		if k := key(n.GetSource(), n.GetNoticeId()); n.GetNoticeId() != "" && !present[k] {
			w.ended[k] = true
		}
	}
	if r, ok := event.(*gavelv1.DecommissionHostRequest); ok && protocol.HostName(r.GetHost()) == h.GetHost() && w.ended[key(r.GetSource(), r.GetNoticeId())] {
		w.seen["late notice"]++
	}
}

func (w *hostWorld) checkChange(old, h *gavelv1.Host, event proto.Message, due bool) {
	report, gossip := event.(*storedv1.AgentReport)
	_, release := event.(*gavelv1.ReleaseHostRequest)
	rose, drained := h.GetGeneration() > old.GetGeneration(), old.GetState() == decommissioning && gone(h)
	require.GreaterOrEqual(w.t, h.GetGeneration(), old.GetGeneration())
	require.True(w.t, rose || gone(old) || !gone(h), "%v went, and kept its generation", h)
	require.True(w.t, !rose || gone(h) || gossip || due, "%v raised the generation of %v", event, h)
	require.True(w.t, gossip || h.GetState() != lost || gone(old) && h.GetAgentState() == gavelv1.AgentState_AGENT_STATE_DEAD, "%v lost a host", event)

	const prefix = len("HOST_STATE_")
	w.seen[old.GetState().String()[prefix:]+" to "+h.GetState().String()[prefix:]]++
	for outcome, reached := range map[string]bool{
		"reboot":                   rose && gossip && !gone(h),
		"alias taken":              gossip && protocol.HostName(report.GetHost()) != h.GetHost() && len(h.GetAliases()) < len(old.GetAliases()),
		"drain ended by time":      drained && due,
		"drain ended by a release": drained && !due && release,
		"drain ended by gossip":    drained && !due && gossip,
		"bar expired":              due && old.GetState() == h.GetState() && len(h.GetExclusions()) < len(old.GetExclusions()),
	} {
		if reached {
			w.seen[outcome]++
		}
	}
}

func (w *hostWorld) checkSlots(event proto.Message, result *gavelv1.Result) {
	before := w.slots
	w.slots = map[slotKey]*gavelv1.Slot{}
	for _, job := range jobNames {
		for _, stage := range hostStageNames {
			now := w.read(&gavelv1.GetStageRequest{Job: job, Stage: stage}).GetGetStage()
			for _, slot := range now.GetSlots() {
				key := slotKey{stageKey{job, stage}, now.GetRunId(), slot.GetPartition()}
				w.slots[key] = slot
				require.False(w.t, w.ended[outputKey(key, slot)], "%v brought back a lost output", event)
				switch {
				case !slot.GetCommitted() || !gone(w.hosts[protocol.HostName(slot.GetHost())]):
				case stage == plainStage:
					w.seen["plain winner on a gone host"]++
				default:
					require.False(w.t, w.policy(job).Cleanup, "after %v, %v lives on a gone host", event, slot)
					require.True(w.t, before[key].GetCommitted(), "%v won from a gone host", event)
					w.seen["output kept on a gone host"]++
				}
			}
		}
	}
	for key, old := range before {
		if w.slots[key].GetFencingToken() != old.GetFencingToken() && !freesSlotsOf(event, key.stageKey) {
			require.NotEqual(w.t, plainStage, key.stage, "%v freed %v", event, old)
			require.True(w.t, old.GetCommitted(), "%v freed the held slot %v", event, old)
			w.ended[outputKey(key, old)] = true
			w.seen["output went with its host"]++
		}
	}

	switch r := event.(type) {
	case *gavelv1.CommitRequest:
		if result.GetCommit().GetVerdict() == gavelv1.Verdict_VERDICT_FAILED && gone(w.hosts[protocol.HostName(r.GetHost())]) {
			w.seen["commit from a gone host"]++
		}
	case *gavelv1.MoveOutputRequest:
		if result.GetMoveOutput().GetVerdict() == gavelv1.Verdict_VERDICT_GRANTED {
			w.seen["output moved"]++
		}
	case *gavelv1.ReportFetchFailureRequest:
		switch reply := result.GetReportFetchFailure(); {
		case reply.GetExhausted():
			w.seen["exhausted"]++
		case reply.GetFailures() > 0:
			w.seen["fetch failure counted"]++
		case reply != nil && len(w.slots) < len(before):
			w.seen["fetch failure excused"]++
		}
	}
}

func outputKey(key slotKey, slot *gavelv1.Slot) string {
	a := slot.GetAttempt()
	return fmt.Sprint(key.runID, key.stage, []int32{key.partition, a.GetStageAttempt(), a.GetNumber()}, a.GetEpoch())
}

// freesSlotsOf tells whether a call may free a stage's slots whatever becomes of their hosts.
func freesSlotsOf(event proto.Message, key stageKey) bool {
	switch event.(type) {
	case *gavelv1.FinishJobRequest, *gavelv1.DeleteJobRequest, *gavelv1.StartStageRequest, *gavelv1.EndStageRequest,
		*gavelv1.TaskCompletedRequest, *gavelv1.DiscardOutputRequest, *gavelv1.MoveOutputRequest:
		staged, namesStage := event.(interface{ GetStage() string })
		return event.(interface{ GetJob() string }).GetJob() == key.job && (!namesStage || staged.GetStage() == key.stage)
	}
	return false
}

package check

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/jepsen/internal/history"
	"github.com/gavel/gavel/jepsen/internal/history/historytest"
)

const soundScript = `
	commits/1: acquire_job driver:"d" -> acquired:true epoch:1 run_id:1 driver:"d"
	commits/1: start_stage epoch:1 stage:"s" partitions:1 -> state:STAGE_STATE_OPEN
	commits/1: can_commit stage:"s" @1.0.0 -> verdict:VERDICT_GRANTED slot{@1.0.0 fencing_token:7}
	commits/1: renew_job epoch:1 ->
	commits/1: renew_job epoch:1 ->`

// soundHistory passes every check, and only just. Its last two ops come after healing, one through each server.
func soundHistory(t *testing.T) *history.History {
	h := &history.History{
		Run:    history.Run{Workloads: []string{"commits"}, Faulty: 300 * time.Millisecond, Healed: 3500 * time.Millisecond},
		Ops:    historytest.Ops(t, soundScript),
		Faults: []history.Fault{{Kind: "kill"}},
		Hashes: []history.Hash{{Server: 0, Index: 5, Hash: "a"}, {Server: 1, Index: 5, Hash: "a"}, {Server: 1, Index: 6, Hash: "b"}},
	}
	h.Ops[4].Server = 1
	return h
}

func violationsIn(findings []history.Finding) (all []string) {
	for _, finding := range findings {
		all = append(all, finding.Violations...)
	}
	return all
}

func TestEachFlawOfARunIsItsOnlyViolation(t *testing.T) {
	require.Empty(t, violationsIn(All(t.Context(), soundHistory(t), time.Minute)))
	for want, spoil := range map[string]func(*history.History){
		"at index 5, s1 has a and s2 has c":           func(h *history.History) { h.Hashes[1].Hash = "c" },
		"compared at 0 indexes":                       func(h *history.History) { h.Hashes[1].Server = 0 },
		"ended before the cluster was healed":         func(h *history.History) { h.Run.Healed = 0 },
		"no write was answered through s1":            func(h *history.History) { h.Run.Healed += time.Second },
		"no write was answered through s2":            func(h *history.History) { h.Ops[4].Result = nil },
		"0 faults":                                    func(h *history.History) { h.Faults = nil },
		"3 replies to commits before healing":         func(h *history.History) { h.Run.Faulty += faultyTimePerReply },
		"0 grants to commits":                         func(h *history.History) { h.Ops[2].Result, h.Run.Faulty = nil, 0 },
		"0 published outputs":                         func(h *history.History) { h.Run.Workloads = append(h.Run.Workloads, "run") },
		"s1 crashed":                                  func(h *history.History) { h.Problems = []history.Problem{{Text: "s1 crashed"}} },
		"explains RenewJob(epoch=2) → {} (through s1": func(h *history.History) { h.Ops[3].Call.GetRenewJob().Epoch = 2 },
	} {
		h := soundHistory(t)
		spoil(h)
		violations := violationsIn(All(t.Context(), h, time.Minute))
		require.Len(t, violations, 1, want)
		require.Contains(t, violations[0], want)
	}
}

func TestASlowedRunNeedsLessTraffic(t *testing.T) {
	h := soundHistory(t)
	h.Run.Faulty *= 20
	require.Len(t, enoughTraffic(h).Violations, 2)
	h.Run.Slowdown = 20
	require.Empty(t, enoughTraffic(h).Violations)
	h.Run.Slowdown = 10
	require.Len(t, enoughTraffic(h).Violations, 1)
}

func TestASlowedRunNeedsFewerComparisonsButAlwaysOne(t *testing.T) {
	h := soundHistory(t)
	h.Run.Faulty = time.Minute
	require.Equal(t, []string{"servers were compared at 1 indexes, and the run needs 2"}, equalHashes(h).Violations)
	h.Run.Slowdown = 12
	require.Empty(t, equalHashes(h).Violations)
	h.Hashes = nil
	require.Len(t, equalHashes(h).Violations, 1)
}

func TestOnlyAWrongClockExcusesAnEarlyDeadline(t *testing.T) {
	ops := historytest.Ops(t, `
		decommission_host host:"h" timeout{seconds:30} -> host{host:"h" state:HOST_STATE_DECOMMISSIONING generation:1 notices{source:"operator"}}
		list_hosts -> hosts{host:"h" state:HOST_STATE_DECOMMISSIONED generation:2 notices{source:"operator"}}`)
	for i := range ops {
		ops[i].Start, ops[i].End = ops[i].Start+time.Minute, ops[i].End+time.Minute
		ops[i].EndUnixNanos = int64(time.Hour + ops[i].End)
	}
	excused := func(healed time.Duration, fault history.Fault) bool {
		h := &history.History{Run: history.Run{Healed: healed}, Ops: ops, Faults: []history.Fault{fault}}
		return len(All(t.Context(), h, time.Minute)[0].Violations) == 0
	}
	require.True(t, excused(time.Hour, history.Fault{Kind: history.ClockFault, End: time.Minute}))
	require.True(t, excused(0, history.Fault{}), "a run that was cut short")
	require.False(t, excused(time.Hour, history.Fault{Kind: "kill-one", End: time.Hour}))
	require.False(t, excused(time.Hour, history.Fault{Kind: history.ClockFault, End: time.Second}))
	require.False(t, excused(time.Hour, history.Fault{Kind: history.ClockFault, Start: 2 * time.Minute, End: time.Hour}))
}

func TestARunWithNoOpsLeavesOutTheirChecks(t *testing.T) {
	h := soundHistory(t)
	h.Ops, h.Run.Workloads, h.Outputs = nil, []string{"run"}, []history.Output{{}}
	findings := All(t.Context(), h, time.Minute)
	require.False(t, slices.ContainsFunc(findings, func(f history.Finding) bool { return f.Check == "linearizability" }))
	require.Empty(t, append(progressAfterHealing(h).Violations, enoughTraffic(h).Violations...))
}

func TestThePictureShowsTheFirstBadKeyAndTheListIsCut(t *testing.T) {
	h := soundHistory(t)
	for key := range maxViolations + 5 {
		h.Ops = append(h.Ops, historytest.Ops(t, fmt.Sprintf(`bad%d: get_stage stage:"of-bad%[1]d" -> state:STAGE_STATE_OPEN`, key))...)
	}
	finding := All(t.Context(), h, time.Minute)[0]
	require.Equal(t, []string{"and 5 more"}, finding.Violations[maxViolations:])
	require.Contains(t, string(finding.Picture), "GetStage(stage=of-bad0)")
}

func TestASearchThatRunsOutOfTimeIsAViolation(t *testing.T) {
	// Any subset of the unknown calls may have taken effect, and none explains the last reply.
	var script strings.Builder
	for id := range 40 {
		fmt.Fprintf(&script, "recommission_host host:'h' notice_id:'%d' -> unknown\n", id)
	}
	keys := splitByKey(historytest.Ops(t, script.String()+"get_job -> epoch:1"))
	require.Contains(t, linearizable(t.Context(), keys, 20*time.Millisecond).Violations[0], "ran out of time with 1 keys")

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	require.Contains(t, linearizable(cancelled, keys, 0).Violations[0], "ran out of time")
}

package fsm_test

import (
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

func acquireWith(settings *gavelv1.JobSettings) *gavelv1.AcquireJobRequest {
	return &gavelv1.AcquireJobRequest{Job: "j", Driver: "d", Settings: settings}
}

func TestBadCallsAreRefusedByName(t *testing.T) {
	long, attempt := strings.Repeat("n", 513), &gavelv1.Attempt{Epoch: 1}
	for want, request := range map[string]proto.Message{
		"job is empty":    &gavelv1.AcquireJobRequest{Driver: "d"},
		"driver is empty": &gavelv1.AcquireJobRequest{Job: "j"},
		"job has 513 bytes, and the limit is 512": &gavelv1.GetJobRequest{Job: long},
		"stage is not UTF-8":                      &gavelv1.GetStageRequest{Job: "j", Stage: "\xff"},
		"host has 513 bytes":                      &gavelv1.CanCommitRequest{Job: "j", Stage: "s", Attempt: attempt, Host: long},
		"ttl is negative":                         &gavelv1.AcquireJobRequest{Job: "j", Driver: "d", Ttl: durationpb.New(-1)},
		"ttl is zero":                             &gavelv1.AcquireJobRequest{Job: "j", Driver: "d", Ttl: durationpb.New(0)},
		"attempt is missing":                      &gavelv1.CommitRequest{Job: "j", Stage: "s"},
		"attempt.number is negative":              &gavelv1.CommitRequest{Job: "j", Stage: "s", Attempt: &gavelv1.Attempt{Number: -1}},
		"manifest has 1048577 bytes":              commitOf(0, make([]byte, 1<<20+1)),
		"plan has 1048577 bytes":                  &gavelv1.SealStageRequest{Job: "j", Stage: "s", Plan: make([]byte, 1<<20+1)},
		"result has 65537 bytes":                  &gavelv1.EndStageRequest{Job: "j", Stage: "s", Result: make([]byte, 1<<16+1)},
		"partitions is negative":                  &gavelv1.StartStageRequest{Job: "j", Stage: "s", Partitions: -1},
		"the limit is 10000000":                   &gavelv1.StartStageRequest{Job: "j", Stage: "s", Partitions: 10_000_001},
		"outcome is missing":                      &gavelv1.FinishJobRequest{Job: "j"},
		"reason is missing or unknown":            &gavelv1.TaskCompletedRequest{Job: "j", Stage: "s", Attempt: attempt, Reason: 99},
		"runId is missing":                        &gavelv1.DeleteJobRequest{Job: "j"},
		"wait is 2h0m0s":                          &gavelv1.GetJobRequest{Job: "j", Wait: durationpb.New(2 * time.Hour)},
		"pageSize is negative":                    &gavelv1.ListJobsRequest{PageSize: -1},
		"pageToken is not one":                    &gavelv1.ListJobsRequest{PageToken: "?"},
		"host is empty":                           &gavelv1.DecommissionHostRequest{Host: "."},
		"host is not UTF-8":                       &gavelv1.ReleaseHostRequest{Job: "j", Host: "\xff"},
		"host has 514 bytes":                      &gavelv1.RecommissionHostRequest{Host: long + "."},
		"source has a NUL":                        &gavelv1.DecommissionHostRequest{Host: "h", Source: "a\x00b"},
		"source has 513 bytes":                    &gavelv1.RecommissionHostRequest{Host: "h", Source: long},
		"noticeId has 513 bytes":                  &gavelv1.DecommissionHostRequest{Host: "h", NoticeId: long},
		"reason has 513 bytes":                    &gavelv1.DecommissionHostRequest{Host: "h", Reason: long},
		"reason is not UTF-8":                     &gavelv1.ExcludeHostRequest{Host: "h", Reason: "\xff"},
		"timeout is malformed":                    &gavelv1.DecommissionHostRequest{Host: "h", Timeout: &durationpb.Duration{Seconds: 1, Nanos: -1}},
		"executor has a NUL":                      &gavelv1.ExcludeHostRequest{Host: "h", Executor: "\x00"},
		"though an epoch is given":                &gavelv1.IncludeHostRequest{Host: "h", Epoch: 1},
		"wait is 3h0m0s":                          &gavelv1.ListHostsRequest{Wait: durationpb.New(3 * time.Hour)},
		"is not one that this call gave":          &gavelv1.ListHostsRequest{PageToken: "x:aA"},
		"sourceStage is empty":                    &gavelv1.ReportFetchFailureRequest{Job: "j", Stage: "s", Attempt: attempt},
		"stageAttempt is negative":                &gavelv1.ReportFetchFailureRequest{Job: "j", Stage: "s", StageAttempt: -1, SourceStage: "m", Attempt: attempt},
		"maxStageAttempts is 0":                   acquireWith(&gavelv1.JobSettings{MaxStageAttempts: new(int32(0))}),
		"must be from 1 to 10000":                 acquireWith(&gavelv1.JobSettings{MaxConsecutiveStageAttempts: new(int32(10_001))}),
		"Threshold is negative":                   acquireWith(&gavelv1.JobSettings{DecommissioningTimeoutThreshold: durationpb.New(-1)}),
		"sequence is missing":                     &gavelv1.ReportJobRequest{Job: "j"},
		"101 failures and notes":                  &gavelv1.ReportJobRequest{Job: "j", Sequence: 1, Notes: make([]string, 101)},
		"failure has 2565 bytes":                  &gavelv1.ReportJobRequest{Job: "j", Sequence: 1, Failure: strings.Repeat(long, 5)},
		"either job or host":                      &gavelv1.GetHistoryRequest{Job: "j", Host: "h"},
		"hosts has 101 names":                     &gavelv1.ListHostsRequest{Hosts: make([]string, 101)},
		"drainGrace is negative":                  acquireWith(&gavelv1.JobSettings{DrainGrace: durationpb.New(-1)}),
		"original is missing":                     &gavelv1.MoveOutputRequest{Job: "j", Stage: "s", Attempt: attempt},
		"the call is empty":                       &gavelv1.BatchRequest{},
	} {
		failure := newMachine(t).try(request).GetError()
		require.Equal(t, "invalid_argument", failure.GetCode(), want)
		require.Contains(t, failure.GetMessage(), want)
	}
	_, err := fsm.EncodeEntry(&fsm.Entry{Calls: []*gavelv1.Call{{}}})
	require.Error(t, err, "a bad call must not reach the log")
}

func TestEveryMethodHasARule(t *testing.T) {
	call := (&gavelv1.Call{}).ProtoReflect()
	methods := gavelv1.File_gavel_v1_coordinator_proto.Services().Get(0).Methods()
	require.Equal(t, methods.Len()-1, call.Descriptor().Fields().Len(), "every method but Batch is a Call")
	for i := range call.Descriptor().Fields().Len() {
		request := call.NewField(call.Descriptor().Fields().Get(i)).Message().Interface()
		require.NotContains(t, newMachine(t).try(request).GetError().GetMessage(), "the call is", "%T", request)
	}
}

func TestValuesAtTheLimitsSurviveARestart(t *testing.T) {
	m := newMachine(t)
	m.open(fsm.MaxPartitions)
	request := commitOf(fsm.MaxPartitions-1, make([]byte, fsm.MaxPayloadBytes))
	request.Host = strings.Repeat("h", fsm.MaxNameBytes)
	granted := m.must(request).GetCommit().GetSlot()
	m.restart()
	require.True(t, proto.Equal(granted, m.must(&gavelv1.GetStageRequest{Job: "j", Stage: "s"}).GetGetStage().GetSlots()[0]))
}

func TestHugeStageTakesMemoryOnlyForSlotsInUse(t *testing.T) {
	var before, after runtime.MemStats
	m := newMachine(t)
	m.must(&gavelv1.ListJobsRequest{}) // Warms up the protobuf runtime.
	runtime.ReadMemStats(&before)
	m.open(fsm.MaxPartitions)
	for i := range int32(100) {
		m.must(commitOf(i*100_000, nil))
	}
	runtime.ReadMemStats(&after)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
}

func TestQuotaRefusesOnlyWhatIsNew(t *testing.T) {
	m := newMachine(t)
	epoch := m.open(3)
	m.must(&gavelv1.CanCommitRequest{Job: "j", Stage: "s", Partition: 1, Attempt: &gavelv1.Attempt{Epoch: epoch}})
	m.quota = 5000
	m.must(commitOf(0, make([]byte, 5000)))

	for _, request := range []proto.Message{
		commitOf(2, nil),
		&gavelv1.AcquireJobRequest{Job: "other", Driver: "d"},
		&gavelv1.StartStageRequest{Job: "j", Epoch: epoch, Stage: "other"},
	} {
		failure := m.try(request).GetError()
		require.Equal(t, "resource_exhausted", failure.GetCode())
		require.Contains(t, failure.GetMessage(), "quota is 5000")
	}
	m.must(commitOf(0, nil))
	m.must(commitOf(1, []byte("held before")))
	epoch = m.must(&gavelv1.AcquireJobRequest{Job: "j", Driver: "next", ReplaceEpoch: epoch}).GetAcquireJob().GetEpoch()
	m.must(&gavelv1.FinishJobRequest{Job: "j", Epoch: epoch, Outcome: gavelv1.Outcome_OUTCOME_FAILED})
	m.must(&gavelv1.DeleteJobRequest{Job: "j", RunId: 1})
	require.Zero(t, m.Bytes())
	m.must(&gavelv1.AcquireJobRequest{Job: "other", Driver: "d"})
}

func TestPagesOfSlotsAreBoundedAndKeepTheFirstRevision(t *testing.T) {
	m := newMachine(t)
	m.open(10)
	for _, partition := range []int32{5, 6, 7} {
		m.must(commitOf(partition, make([]byte, 600<<10)))
	}
	first := m.must(&gavelv1.GetStageRequest{Job: "j", Stage: "s"}).GetGetStage()
	require.Len(t, first.GetSlots(), 1)

	m.must(commitOf(0, nil)) // A change in a page that was already read.
	second := m.must(&gavelv1.GetStageRequest{Job: "j", Stage: "s", PageToken: first.GetNextPageToken()}).GetGetStage()
	require.EqualValues(t, 6, second.GetSlots()[0].GetPartition())
	watch := &gavelv1.GetStageRequest{Job: "j", Stage: "s", AfterRevision: second.GetRevision()}
	require.False(t, m.Unchanged(protocol.NewCall(watch)))
	changes := m.must(watch).GetGetStage()
	require.Len(t, changes.GetSlots(), 1)
	require.EqualValues(t, 0, changes.GetSlots()[0].GetPartition())
	watch.AfterRevision = changes.GetRevision()
	require.True(t, m.Unchanged(protocol.NewCall(watch)))
}

func TestJobsAreListedInPagesByPrefix(t *testing.T) {
	m := newMachine(t)
	for _, name := range []string{"b/3", "a", "b/1", "c", "b/2"} {
		m.must(&gavelv1.AcquireJobRequest{Job: name, Driver: "d"})
	}
	var pages []string
	for request := (&gavelv1.ListJobsRequest{Prefix: "b/", PageSize: 2}); len(pages) == 0 || request.GetPageToken() != ""; {
		page := m.must(request).GetListJobs()
		var names []string
		for _, job := range page.GetJobs() {
			names = append(names, job.GetJob())
		}
		pages, request.PageToken = append(pages, fmt.Sprint(names)), page.GetNextPageToken()
	}
	require.Equal(t, []string{"[b/1 b/2]", "[b/3]"}, pages)
}

func reportOf(notices ...*storedv1.AgentNotice) *storedv1.AgentReport {
	return &storedv1.AgentReport{Host: "h", Notices: notices, Agent: &storedv1.Agent{Name: "x", GossipAddress: "unused", State: gavelv1.AgentState_AGENT_STATE_ALIVE}}
}

func (m *machine) onlyHost() *gavelv1.Host {
	hosts := m.must(&gavelv1.ListHostsRequest{}).GetListHosts().GetHosts()
	require.Len(m.t, hosts, 1)
	return hosts[0]
}

func TestBadGossipNeverReachesTheLog(t *testing.T) {
	newer := protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1)
	for want, spoil := range map[string]func(*storedv1.AgentReport){
		"host is empty":               func(r *storedv1.AgentReport) { r.Host = "." },
		"name is empty":               func(r *storedv1.AgentReport) { r.Agent = nil },
		"address is empty":            func(r *storedv1.AgentReport) { r.Agent.GossipAddress = "" },
		"state is missing or unknown": func(r *storedv1.AgentReport) { r.Agent.State = 99 },
		"source has a NUL":            func(r *storedv1.AgentReport) { r.Notices[0].Source = "\x00" },
		"reason has 513 bytes":        func(r *storedv1.AgentReport) { r.Notices[0].Reason = strings.Repeat("r", 513) },
		"the agent has 33 sources":    func(r *storedv1.AgentReport) { r.Notices = make([]*storedv1.AgentNotice, 33) },
		// No replica could apply these.
		"newer than this version": func(r *storedv1.AgentReport) { r.Agent.ProtoReflect().SetUnknown(newer) },
		"has a field that is":     func(r *storedv1.AgentReport) { r.Notices[0].ProtoReflect().SetUnknown(newer) },
	} {
		report := reportOf(&storedv1.AgentNotice{Source: "cloud", Id: 1})
		spoil(report)
		_, err := fsm.EncodeEntry(&fsm.Entry{Agents: []*storedv1.AgentReport{report}})
		require.ErrorContains(t, err, want)
	}
}

func TestSourcesOfOneHostAreLimited(t *testing.T) {
	m := newMachine(t)
	m.open(1)
	for source := range fsm.MaxSources {
		m.must(&gavelv1.DecommissionHostRequest{Host: "h", Source: fmt.Sprint(source)})
	}
	before := m.saved()
	require.Contains(t, m.try(&gavelv1.DecommissionHostRequest{Host: "h"}).GetError().GetMessage(), "32 sources, which is the limit")
	require.Equal(t, before, m.saved())

	m.Report(reportOf(&storedv1.AgentNotice{Source: "cloud", Id: 1, TimeoutMillis: -1}))
	m.must(&gavelv1.DecommissionHostRequest{Host: "h", Source: "0", NoticeId: "a known source may still speak"})
	require.Len(t, m.onlyHost().GetNotices(), fsm.MaxSources)
}

func TestBarsOfOneHostAreLimited(t *testing.T) {
	m := newMachine(t)
	m.open(1)
	var calls []*gavelv1.Call
	for executor := range fsm.MaxBars - 1 {
		calls = append(calls, protocol.NewCall(&gavelv1.ExcludeHostRequest{Host: "h", Job: "j", Executor: fmt.Sprint(executor)}))
	}
	m.apply(&fsm.Entry{Calls: calls})
	seen := m.must(&gavelv1.ExcludeHostRequest{Host: "h", Job: "j"}).GetExcludeHost().GetHost()
	require.False(t, seen.GetSchedulable())
	require.Equal(t, "j", seen.GetExclusions()[0].GetJob(), "executors' bars must not crowd out the host's")
	require.Len(t, m.onlyHost().GetExclusions(), 256)

	before := m.saved()
	require.Contains(t, m.try(&gavelv1.ExcludeHostRequest{Host: "h", Job: "j", Executor: "x"}).GetError().GetMessage(), "256 bars, which is the limit")
	m.must(&gavelv1.ExcludeHostRequest{Host: "h", Job: "j"})
	require.Equal(t, before, m.saved())
	m.must(&gavelv1.ExcludeHostRequest{Host: "h"})
}

func TestJobCannotPassTheQuotaThroughHosts(t *testing.T) {
	m := newMachine(t)
	m.open(1)
	m.quota = m.Bytes()
	m.apply(&fsm.Entry{Calls: []*gavelv1.Call{
		protocol.NewCall(&gavelv1.ExcludeHostRequest{Host: "a", Job: "j"}),
		protocol.NewCall(&gavelv1.IncludeHostRequest{Host: "b", Job: "j"}),
		protocol.NewCall(&gavelv1.ReleaseHostRequest{Host: "c", Job: "j", Epoch: 1}),
	}})
	require.Equal(t, m.quota, m.Bytes())
}

func TestDrainWaitsForMoreJobsThanItLists(t *testing.T) {
	m := newMachine(t)
	for job := range 101 {
		m.must(&gavelv1.AcquireJobRequest{Job: fmt.Sprintf("%03d", job), Driver: "d"})
	}
	require.Len(t, m.must(&gavelv1.DecommissionHostRequest{Host: "h"}).GetDecommissionHost().GetHost().GetWaitingFor(), 100)
	for job := range uint64(100) {
		m.must(&gavelv1.ReleaseHostRequest{Job: fmt.Sprintf("%03d", job), Epoch: job + 1, Host: "h"})
	}
	require.Equal(t, decommissioning, m.onlyHost().GetState())
	require.Equal(t, "100", m.onlyHost().GetWaitingFor()[0].GetJob())
}

func TestTimeoutsTooLongToCountMeanNever(t *testing.T) {
	m := newMachine(t)
	m.open(1)
	tenThousandYears := &durationpb.Duration{Seconds: 315_576_000_000}
	m.must(&gavelv1.DecommissionHostRequest{Host: "h", Timeout: tenThousandYears})
	m.must(&gavelv1.ExcludeHostRequest{Host: "h", Timeout: tenThousandYears})
	for i, millis := range []int64{math.MinInt64, math.MaxInt64, 1 << 62} {
		report := reportOf(&storedv1.AgentNotice{Source: fmt.Sprint(millis), Id: 1, TimeoutMillis: millis})
		report.Agent.Sequence = uint64(i)
		m.Report(report)
		require.Len(t, m.onlyHost().GetNotices(), i+2)
		require.Nil(t, m.onlyHost().GetDeadline(), "%d ms", millis)
	}
	for _, now := range []int64{math.MaxInt64, math.MinInt64} {
		m.apply(&fsm.Entry{UnixNanos: now})
		require.Equal(t, decommissioning, m.onlyHost().GetState())
		require.Len(t, m.onlyHost().GetExclusions(), 2)
		require.False(t, m.Due(now))
	}
}

func TestQuotaRefusesNoNewsOfHosts(t *testing.T) {
	m := newMachine(t)
	epoch := m.open(1)
	m.quota = 1
	m.must(&gavelv1.ExcludeHostRequest{Host: "h"})
	m.must(&gavelv1.DecommissionHostRequest{Host: "h"})
	require.Equal(t, decommissioned, m.must(&gavelv1.ReleaseHostRequest{Job: "j", Epoch: epoch, Host: "h"}).GetReleaseHost().GetHost().GetState())

	request := commitOf(0, nil)
	request.Host = "new"
	require.Equal(t, "resource_exhausted", m.try(request).GetError().GetCode())
	require.Equal(t, "h", m.onlyHost().GetHost())
}

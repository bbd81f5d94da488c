package fsm_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/wire"
)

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

	m.must(commitOf(0, nil)) // Behind the reader.
	second := m.must(&gavelv1.GetStageRequest{Job: "j", Stage: "s", PageToken: first.GetNextPageToken()}).GetGetStage()
	require.EqualValues(t, 6, second.GetSlots()[0].GetPartition())
	watch := &gavelv1.GetStageRequest{Job: "j", Stage: "s", AfterRevision: second.GetRevision()}
	require.False(t, m.Unchanged(wire.NewCall(watch)))
	changes := m.must(watch).GetGetStage()
	require.Len(t, changes.GetSlots(), 1)
	require.EqualValues(t, 0, changes.GetSlots()[0].GetPartition())
	watch.AfterRevision = changes.GetRevision()
	require.True(t, m.Unchanged(wire.NewCall(watch)))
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

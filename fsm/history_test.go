package fsm_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
)

func (m *machine) failAttempts(sequence uint64, count int) {
	report := &gavelv1.ReportJobRequest{Job: "j", Epoch: 1, Sequence: sequence}
	for i := range count {
		report.Failures = append(report.Failures, &gavelv1.AttemptFailure{Stage: "s", Partition: int32(i), Input: "a.txt", Host: "h", Error: "boom"})
	}
	m.must(report)
}

func (m *machine) history() *gavelv1.GetHistoryResponse {
	return m.must(&gavelv1.GetHistoryRequest{Job: "j"}).GetGetHistory()
}

func TestFloodOfFailuresPushesOutOnlyFailures(t *testing.T) {
	m := newMachine(t)
	m.open(100)
	m.failAttempts(1, 100)
	frozen, saved := m.Snapshot(), m.saved()
	for sequence := range uint64(9) {
		m.failAttempts(sequence+2, 100)
	}
	require.Equal(t, saved, save(t, frozen))
	size := m.Bytes()
	m.restart()
	require.Equal(t, size, m.Bytes())
	history := m.history()
	require.Len(t, history.GetEvents(), 102)
	require.EqualValues(t, 900, history.GetDropped())
	require.Equal(t, "Driver d acquired the job", history.GetEvents()[0].GetMessage())
	require.Equal(t, `An attempt at partition 99 of stage "s" (a.txt) failed on h: boom`, history.GetEvents()[101].GetMessage())
}

func TestHistoryCountsAgainstTheQuotaAndStopsGrowingThere(t *testing.T) {
	m := newMachine(t)
	m.open(100)
	m.quota = m.Bytes() + 2000
	m.failAttempts(1, 100)
	require.InDelta(t, m.quota+250, m.Bytes(), 250)
	events := m.history().GetEvents()
	require.EqualValues(t, 99, events[len(events)-1].GetPartition(), "the newest is kept")
}

func TestStatusOutlastsItsDriverUntilTheNext(t *testing.T) {
	m := newMachine(t)
	m.open(1)
	job := func() *gavelv1.GetJobResponse {
		m.restart()
		return m.must(&gavelv1.GetJobRequest{Job: "j"}).GetGetJob()
	}
	m.must(&gavelv1.ReportJobRequest{Job: "j", Epoch: 1, Sequence: 1, Output: "/out", Wait: &gavelv1.JobWait{Text: "it", Waited: durationpb.New(time.Minute)}})
	m.must(&gavelv1.ReportJobRequest{Job: "j", Epoch: 1, Sequence: 2, Failure: "boom"})
	require.Equal(t, "it", job().GetWaitingFor())
	require.Equal(t, m.now-int64(time.Minute), job().GetWaitingSince().AsTime().UnixNano())

	m.now += int64(time.Hour)
	m.must(&gavelv1.ReleaseJobRequest{Job: "j", Epoch: 1})
	require.Equal(t, []string{"/out", "", "boom"}, []string{job().GetOutput(), job().GetWaitingFor(), job().GetFailure()})
	require.Equal(t, m.now, job().GetLeaseChangedAt().AsTime().UnixNano())
	m.must(&gavelv1.AcquireJobRequest{Job: "j", Driver: "next"})
	require.Equal(t, []string{"/out", "", ""}, []string{job().GetOutput(), job().GetWaitingFor(), job().GetFailure()})
}

func TestRestoreShowsInTheHistory(t *testing.T) {
	m := newMachine(t)
	m.open(1)
	require.NoError(t, m.Supersede(1000, m.now))
	require.Equal(t, gavelv1.EventKind_EVENT_KIND_JOB_RESTORED, m.history().GetEvents()[2].GetKind())
}

func TestLongAbortReasonIsCutInListsAndEvents(t *testing.T) {
	m := newMachine(t)
	m.open(1)
	m.must(&gavelv1.AbortStageRequest{Job: "j", Epoch: 1, Stage: "s", Reason: "x" + strings.Repeat("é", fsm.MaxNoteBytes/2-1)})
	m.restart()
	want := "x" + strings.Repeat("é", 255) + "…"
	require.Equal(t, want, m.history().GetEvents()[2].GetText())
	require.Equal(t, want, m.must(&gavelv1.ListStagesRequest{Job: "j"}).GetListStages().GetStages()[0].GetAbortReason())
}

func TestRunningJobsComeFirstHoweverManyAreNewer(t *testing.T) {
	m := newMachine(t)
	var want []string
	for i := range 2500 {
		m.now += int64(i % 2)
		name := fmt.Sprint("Job-", i)
		m.must(&gavelv1.AcquireJobRequest{Job: name, Driver: "d"})
		if i > 1 {
			m.must(&gavelv1.ReleaseJobRequest{Job: name, Epoch: uint64(i + 1)})
			want = append(want, fmt.Sprint("Job-", 2501-i))
		}
	}
	m.must(&gavelv1.ReportJobRequest{Job: "Job-0", Epoch: 1, Sequence: 1, Output: "/data/B-249"})
	list := func(request *gavelv1.ListJobsRequest) (names []string, total int64) {
		for {
			page := m.must(request).GetListJobs()
			for _, job := range page.GetJobs() {
				names = append(names, job.GetJob())
			}
			if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
				return names, page.GetTotal()
			}
		}
	}
	names, total := list(&gavelv1.ListJobsRequest{RunningFirst: true, PageSize: 100})
	require.Equal(t, append([]string{"Job-1", "Job-0"}, want...), names)
	require.EqualValues(t, 2500, total)
	names, total = list(&gavelv1.ListJobsRequest{RunningFirst: true, Search: "b-249", PageSize: 5})
	require.Equal(t, []string{"Job-0", "Job-2499", "Job-249"}, []string{names[0], names[1], names[11]})
	require.EqualValues(t, 12, total)
	names, _ = list(&gavelv1.ListJobsRequest{Prefix: "Job-2", Search: "499", PageSize: 1})
	require.Equal(t, []string{"Job-2499"}, names)
}

func TestDrainThatGaveUpOnAJobNamesIt(t *testing.T) {
	m := newMachine(t)
	m.must(&gavelv1.AcquireJobRequest{Job: "j", Driver: "d"})
	m.must(&gavelv1.StartStageRequest{Job: "j", Epoch: 1, Stage: "s", Partitions: 1, Shuffle: true})
	m.must(&gavelv1.CommitRequest{Job: "j", Stage: "s", Attempt: &gavelv1.Attempt{Epoch: 1}, Host: "h"})
	m.must(&gavelv1.DecommissionHostRequest{Host: "h"})
	m.Lapse("j")
	m.SetClock(m.now + int64(5*time.Minute))
	events := m.must(&gavelv1.GetHistoryRequest{Host: "h"}).GetGetHistory().GetEvents()
	require.Equal(t, `Decommissioned, since job "j" had no driver and its grace was over, which cost 1 shuffle output`, events[1].GetMessage())
}

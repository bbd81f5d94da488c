package fsm_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

func TestLapsedLeaseLetsAnotherDriverInButFencesNobody(t *testing.T) {
	m := newMachine(t)
	epoch := m.open(2)
	m.apply(&fsm.Entry{Lapsed: m.Leases()})
	require.Empty(t, m.Leases())
	require.Equal(t, gavelv1.Verdict_VERDICT_GRANTED, m.must(commitOf(0, nil)).GetCommit().GetVerdict())

	m.must(&gavelv1.RenewJobRequest{Job: "j", Epoch: epoch})
	require.False(t, m.must(&gavelv1.AcquireJobRequest{Job: "j", Driver: "standby"}).GetAcquireJob().GetAcquired())

	m.apply(&fsm.Entry{Lapsed: m.Leases()})
	require.True(t, m.must(&gavelv1.AcquireJobRequest{Job: "j", Driver: "standby"}).GetAcquireJob().GetAcquired())
	require.Equal(t, gavelv1.Verdict_VERDICT_FENCED, m.must(commitOf(1, nil)).GetCommit().GetVerdict())
}

func TestStalledLeaderExpiresNoHealthyLease(t *testing.T) {
	m := newMachine(t)
	epoch := m.open(1)
	stale := m.Leases()
	m.apply(&fsm.Entry{Lapsed: stale, Calls: []*gavelv1.Call{protocol.NewCall(&gavelv1.RenewJobRequest{Job: "j", Epoch: epoch})}})
	require.Len(t, m.Leases(), 1)

	m.must(&gavelv1.AcquireJobRequest{Job: "j", Driver: "next", ReplaceEpoch: epoch})
	m.apply(&fsm.Entry{Lapsed: stale})
	require.Len(t, m.Leases(), 1)
}

func TestFinishedJobsAreForgottenByElapsedTimeAlone(t *testing.T) {
	m := newMachine(t)
	m.must(&gavelv1.FinishJobRequest{Job: "j", Epoch: m.open(1), Outcome: gavelv1.Outcome_OUTCOME_FAILED})
	m.must(&gavelv1.AcquireJobRequest{Job: "running", Driver: "d"})
	age := func(elapsed time.Duration) int {
		aCenturyOn := time.Date(2126, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano()
		m.apply(&fsm.Entry{UnixNanos: aCenturyOn, Aging: &fsm.Aging{ElapsedNanos: int64(elapsed), KeepFinishedNanos: int64(time.Hour)}})
		m.restart()
		return len(m.must(&gavelv1.ListJobsRequest{}).GetListJobs().GetJobs())
	}
	require.Equal(t, 2, age(5*time.Hour), "the job may have finished at the very end of this interval")
	require.Equal(t, 2, age(59*time.Minute))
	require.Equal(t, 1, age(time.Minute))
	m.must(&gavelv1.GetJobRequest{Job: "running"})
}

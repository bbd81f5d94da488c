package fsm_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// age reports that these intervals have passed, with every time to keep set to an hour.
func (m *machine) age(intervals ...time.Duration) {
	const hour = int64(time.Hour)
	for _, elapsed := range intervals {
		m.apply(&fsm.Entry{Aging: &fsm.Aging{ElapsedNanos: int64(elapsed), KeepFinishedNanos: hour, KeepAbandonedNanos: hour, KeepHostsNanos: hour}})
		m.restart()
	}
}

func TestAbandonedJobIsForgottenUnlessItChangesOrIsHalfPublished(t *testing.T) {
	m := newMachine(t)
	m.open(2)
	sealed := m.must(&gavelv1.AcquireJobRequest{Job: "sealed", Driver: "d"}).GetAcquireJob().GetEpoch()
	m.must(&gavelv1.StartStageRequest{Job: "sealed", Epoch: sealed, Stage: "s"})
	m.must(&gavelv1.SealStageRequest{Job: "sealed", Epoch: sealed, Stage: "s"})
	m.age(time.Hour, time.Hour, time.Hour)
	require.Equal(t, 2, m.Census().Running)

	m.apply(&fsm.Entry{Lapsed: m.Leases()})
	m.age(time.Hour, 59*time.Minute)
	m.must(commitOf(0, nil))
	m.age(time.Hour, 59*time.Minute)
	require.Equal(t, 2, m.Census().Waiting)
	m.age(time.Minute, time.Hour)
	require.Equal(t, 1, m.Census().Waiting)
	m.must(&gavelv1.GetJobRequest{Job: "sealed"})
}

func TestOnlyUnusedHostsAreForgottenAndWatchersLearnOfIt(t *testing.T) {
	m := newMachine(t)
	epoch := m.open(1)
	m.must(&gavelv1.StartStageRequest{Job: "j", Epoch: epoch, Stage: "map", Partitions: 1, Shuffle: true})
	m.must(&gavelv1.CommitRequest{Job: "j", Stage: "map", Attempt: &gavelv1.Attempt{Epoch: epoch}, Host: "has-output"})
	m.must(&gavelv1.DecommissionHostRequest{Host: "draining", Timeout: durationpb.New(-1)})
	m.must(&gavelv1.ExcludeHostRequest{Host: "barred"})
	m.Report(&storedv1.AgentReport{Host: "agent", Agent: &storedv1.Agent{Name: "a", GossipAddress: "a", State: gavelv1.AgentState_AGENT_STATE_ALIVE}})
	kept := m.Bytes()
	m.must(&gavelv1.DecommissionHostRequest{Host: "gone", Timeout: durationpb.New(0)})
	m.must(&gavelv1.ExcludeHostRequest{Host: "idle", Job: "j"})
	m.must(&gavelv1.IncludeHostRequest{Host: "idle", Job: "j"})
	watch := &gavelv1.ListHostsRequest{AfterRevision: m.must(&gavelv1.ListHostsRequest{}).GetListHosts().GetRevision()}

	m.age(time.Hour, 59*time.Minute)
	require.True(t, m.Unchanged(protocol.NewCall(watch)))
	require.False(t, m.must(watch).GetListHosts().GetComplete())
	// With no restart, the job's index still names the idle host.
	m.must(&gavelv1.ExcludeHostRequest{Host: "idle", Job: "j"})
	m.must(&gavelv1.IncludeHostRequest{Host: "idle", Job: "j"})
	for range 2 {
		m.apply(&fsm.Entry{Aging: &fsm.Aging{ElapsedNanos: int64(time.Hour), KeepHostsNanos: int64(time.Hour)}})
	}
	list := m.must(watch).GetListHosts()
	require.True(t, list.GetComplete())
	require.Equal(t, []string{"agent", "barred", "draining", "has-output"}, hostNames(list))
	require.Equal(t, kept, m.Bytes())
	watch.AfterRevision = list.GetRevision()
	require.False(t, m.must(watch).GetListHosts().GetComplete())
	m.must(&gavelv1.FinishJobRequest{Job: "j", Epoch: epoch, Outcome: gavelv1.Outcome_OUTCOME_FAILED})
}

func TestHostsAndTheirWithdrawnNoticesAreBounded(t *testing.T) {
	m := newMachine(t)
	withdraw := func(from, to int) {
		for id := from; id < to; id++ {
			m.must(&gavelv1.RecommissionHostRequest{Host: "h", NoticeId: fmt.Sprint(id)})
		}
	}
	withdraw(1000, 1300)
	size := m.Bytes()
	m.restart()
	withdraw(1300, 1400)
	require.Equal(t, size, m.Bytes())
	require.Empty(t, m.must(&gavelv1.DecommissionHostRequest{Host: "h", NoticeId: "1200"}).GetDecommissionHost().GetHost().GetNotices())

	entry := &fsm.Entry{}
	for i := range fsm.MaxHosts - 1 {
		entry.Calls = append(entry.Calls, protocol.NewCall(&gavelv1.ExcludeHostRequest{Host: fmt.Sprint(i)}))
	}
	m.apply(entry)
	require.Contains(t, m.try(&gavelv1.DecommissionHostRequest{Host: "one more"}).GetError().GetMessage(), "100000 hosts, which is the limit")
	m.must(&gavelv1.DecommissionHostRequest{Host: "h"})
}

func TestGoneHostGivesUpItsAliasesUntilItsAgentReturns(t *testing.T) {
	m := newMachine(t)
	report := func(state gavelv1.AgentState) {
		m.Report(&storedv1.AgentReport{Host: "pod", Agent: &storedv1.Agent{Name: "a", GossipAddress: "unused", State: state, Aliases: []string{"10.0.0.5"}}})
	}
	aliases := func() []string { return m.must(&gavelv1.ListHostsRequest{}).GetListHosts().GetHosts()[0].GetAliases() }
	report(gavelv1.AgentState_AGENT_STATE_ALIVE)
	report(gavelv1.AgentState_AGENT_STATE_DEAD)
	m.age(time.Minute, 9*time.Minute)
	require.NotEmpty(t, aliases())
	m.age(time.Minute)
	require.Empty(t, aliases())
	report(gavelv1.AgentState_AGENT_STATE_ALIVE)
	require.NotEmpty(t, aliases())
}

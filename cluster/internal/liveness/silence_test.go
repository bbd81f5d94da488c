package liveness

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

func TestOnlyAMajorityOfSettledVotersWithTheLeaderAgrees(t *testing.T) {
	settled := &gavelv1.Hearing{Settled: true}
	leader, voter := answer{settled, true, true}, answer{settled, true, false}
	absent, started := answer{voter: true}, answer{hearing: &gavelv1.Hearing{Agents: []string{"a"}}, voter: true}
	require.True(t, tally([]answer{leader}).agreed)
	require.True(t, tally([]answer{leader, voter, absent}).agreed)
	require.False(t, tally([]answer{leader, absent}).agreed)
	require.False(t, tally([]answer{leader, absent, absent, {hearing: settled}}).agreed, "the last has no vote")
	require.False(t, tally([]answer{{&gavelv1.Hearing{}, true, true}, voter, voter}).agreed, "the leader has just started")
	require.Equal(t, testimony{heard: map[string]bool{"a": true}}, tally([]answer{leader, started, absent}))
}

func TestServerThatHasJustStartedIsNotSettled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reports := NewReports()
		reports.SawAlive("early")
		require.False(t, reports.Hearing([]string{"early"}).GetSettled())
		time.Sleep(settleTime)
		reports.SawAlive("late")
		hearing := reports.Hearing([]string{"early", "late", "never"})
		require.True(t, hearing.GetSettled())
		require.Equal(t, []string{"late"}, hearing.GetAgents())
	})
}

func TestWaitCountsOnlyAgreedTimeAndEndsWithAnySign(t *testing.T) {
	w, both := &silenceWaits{limit: 10}, []string{"a", "b"}
	require.Empty(t, w.review(0, both, true))
	require.Empty(t, w.review(6, both, true))
	require.Empty(t, w.review(50, both, false))
	require.Empty(t, w.review(99, []string{"a"}, true))
	require.Empty(t, w.review(102, both, true))
	require.Equal(t, []string{"a"}, w.review(103, both, true))
	require.Empty(t, w.review(104, both, false))

	never := &silenceWaits{limit: -1}
	never.review(0, both, true)
	require.Empty(t, never.review(time.Hour, both, true))
}

func TestAgentsThatAreNearlyDueAreAwaitedButNotForEver(t *testing.T) {
	w, all := &silenceWaits{limit: 10, gather: 3}, []string{"a", "b", "c"}
	w.review(0, all[:1], true)
	w.review(2, all[:2], true)
	w.review(4, all, true)
	require.Empty(t, w.review(10, all, true))
	require.Empty(t, w.review(12, all, true))
	require.Equal(t, all[:2], w.review(13, all, true))
}

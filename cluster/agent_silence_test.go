package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/testcluster"
)

func impatientConfigs(t *testing.T, silentLostAfter time.Duration) []cluster.Config {
	t.Parallel()
	configs := testcluster.Configs(t, 3)
	for i := range configs {
		configs[i].LostAfter, configs[i].SilentLostAfter = 2*time.Second, silentLostAfter
	}
	return configs
}

func crashTogether(agents []*cluster.Agent) {
	var crashing sync.WaitGroup
	for _, agent := range agents {
		crashing.Go(agent.Crash)
	}
	crashing.Wait()
}

func (f *fleet) awaitAlarm(text string) {
	f.t.Helper()
	testcluster.WaitFor(f.t, "an alarm with "+text, func() bool { return strings.Contains(fmt.Sprint(f.alarms()), text) })
}

func TestFleetThatVanishesIsSilentAndThenLostInOneStep(t *testing.T) {
	f := newFleet(t, impatientConfigs(t, 2*time.Second))
	agents := f.agents(5)
	crashTogether(agents[:3])
	for _, agent := range agents[:3] {
		require.False(t, f.await(agent.Host(), "ACTIVE SILENT 1").GetSchedulable())
	}
	require.EqualValues(t, 5, f.outputs())
	f.awaitAlarm("3 of 5 agents fell silent together. The hosts that no server hears keep their outputs for now, and are lost after 2s")
	require.Contains(t, fmt.Sprint(f.alarms()), ": h0 h1 h2]")

	f.await("h0", "LOST DEAD 2")
	require.EqualValues(t, 2, f.outputs())
	testcluster.WaitFor(t, "the alarm's end", func() bool { return len(f.alarms()) == 0 })
}

func TestSilenceThatHealsInTimeCostsOnlyTheDeadTheirOutputs(t *testing.T) {
	f := newFleet(t, impatientConfigs(t, time.Hour))
	var muted atomic.Bool
	cutOff := []string{"a", "b"}
	dying := f.agents(1)[0]
	for i, host := range cutOff {
		f.open(cluster.AgentConfig{Host: host, Bind: testcluster.Span(t, 1)}.WithMute(&muted))
		f.await(host, "ACTIVE ALIVE 1")
		_, err := f.client.Commit(t.Context(), &gavelv1.CommitRequest{Job: "j", Stage: "map", Partition: int32(1 + i), Attempt: &gavelv1.Attempt{Epoch: 1}, Host: host})
		require.NoError(t, err)
	}
	muted.Store(true)
	dying.Crash()
	for _, host := range append(cutOff, "h0") {
		f.await(host, "ACTIVE SILENT 1")
	}

	muted.Store(false)
	f.await("h0", "LOST DEAD 2") // With the others back, its silence is believed.
	for _, host := range cutOff {
		require.True(t, f.await(host, "ACTIVE ALIVE 1").GetSchedulable())
	}
	require.EqualValues(t, 2, f.outputs())
	require.Empty(t, f.alarms())
}

func TestDeafLeaderLosesOnlyTheHostThatNoServerHears(t *testing.T) {
	f := newFleet(t, impatientConfigs(t, 100*time.Millisecond))
	agents := f.agents(3)
	before := f.await("h1", "ACTIVE ALIVE 1")
	f.nodes[testcluster.Leader(t, f.nodes)].CloseGossipPort()
	agents[0].Crash()
	f.await("h0", "LOST DEAD 2")
	f.awaitAlarm("2 of 2 agents fell silent together. Some server still hears 2 of them")
	require.Equal(t, before.GetRevision(), f.await("h1", "ACTIVE ALIVE 1").GetRevision())
	require.EqualValues(t, 2, f.outputs())
}

func TestDeafLeaderDoesNotLoseALoneHost(t *testing.T) {
	f := newFleet(t, impatientConfigs(t, time.Hour))
	draining := f.agents(3)[:2] // Draining hosts do not count, so the last host's death is not a mass silence.
	for _, agent := range draining {
		agent.Decommission(time.Hour, "")
		f.await(agent.Host(), "DECOMMISSIONING ALIVE 1")
	}
	f.nodes[testcluster.Leader(t, f.nodes)].CloseGossipPort()
	// Two real deaths, one after the other, take longer than a false one would.
	for _, agent := range draining {
		agent.Crash()
		f.await(agent.Host(), "DECOMMISSIONED DEAD 2")
	}
	f.await("h2", "ACTIVE ALIVE 1")
	require.EqualValues(t, 1, f.outputs())
}

func TestNewLeaderStartsTheWaitForSilentAgentsAnew(t *testing.T) {
	const wait = 3 * time.Second
	f := newFleet(t, impatientConfigs(t, wait))
	crashTogether(f.agents(2))
	f.await("h0", "ACTIVE SILENT 1")
	f.await("h1", "ACTIVE SILENT 1")
	f.awaitAlarm("are lost after 3s")
	leader := testcluster.Leader(t, f.nodes)
	f.nodes[leader].Crash()
	changed := time.Now()
	f.nodes = slices.Delete(f.nodes, leader, leader+1)

	f.awaitAlarm("2 of 2 agents")
	require.EqualValues(t, 2, f.outputs())
	f.await("h0", "LOST DEAD 2")
	require.Greater(t, time.Since(changed), wait)
	require.Zero(t, f.outputs())
}

func TestSilenceOnlyRaisesAnAlarmUntilTheFeatureLevelHasRisen(t *testing.T) {
	f, upgrade := mixedFleet(t, impatientConfigs(t, -1))
	crashTogether(f.agents(2))
	f.awaitAlarm("until every server is upgraded")
	f.await("h0", "ACTIVE ALIVE 1")
	upgrade()
	f.await("h0", "ACTIVE SILENT 1")
	f.awaitAlarm("the leader is set never to do so")
	require.EqualValues(t, 2, f.outputs())
}

func TestEveryServerListsTheLeadersAlarmWithTheMembers(t *testing.T) {
	f := newFleet(t, impatientConfigs(t, time.Hour))
	crashTogether(f.agents(2))
	for _, node := range f.nodes {
		testcluster.WaitFor(t, "the alarm at "+node.Address(), func() bool {
			list, err := node.Client().ListMembers(testcluster.Context(t), &gavelv1.ListMembersRequest{})
			require.NoError(t, err)
			return strings.Contains(fmt.Sprint(list.GetAlarms()), "2 of 2 agents fell silent together")
		})
	}
}

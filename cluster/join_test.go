package cluster_test

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/testcluster"
)

func voters(node *cluster.Node) int {
	return len(slices.DeleteFunc(node.Status().GetMembers(), func(m *gavelv1.Member) bool { return !m.GetVoter() }))
}

func TestNoClusterIsFoundedUntilEveryServerAnswers(t *testing.T) {
	t.Parallel()
	configs := testcluster.Configs(t, 3)
	first, second := testcluster.Open(t, configs[2]), testcluster.Open(t, configs[0])
	waitForProblem(t, first, "waiting for an answer from ?"+configs[1].Bind+"?:*")
	require.Empty(t, first.Status().GetClusterId())

	// A server that was met is wiped before the founding.
	testcluster.WaitFor(t, "the two to meet", func() bool { return len(first.Status().GetMembers()) == 2 })
	require.NoError(t, second.Close())
	require.NoError(t, os.RemoveAll(configs[0].DataDir))

	for _, node := range testcluster.OpenAll(t, configs[:2]) {
		testcluster.WaitFor(t, "three voters", func() bool { return voters(node) == 3 && voters(first) == 3 })
		require.Equal(t, first.Status().GetClusterId(), node.Status().GetClusterId())
	}
}

func TestServersThatNameOnlyOneOtherFindTheRestByGossip(t *testing.T) {
	t.Parallel()
	configs := testcluster.Configs(t, 3)
	for i := range configs {
		configs[i].Join = []string{configs[0].Bind}
	}
	nodes := testcluster.OpenAll(t, configs)
	openStage(t, nodes[1].Client(), 1)
	require.Equal(t, 3, voters(nodes[testcluster.Leader(t, nodes)]))

	require.NoError(t, nodes[0].Close())
	require.NoError(t, nodes[1].Close())
	requireVerdict(t, gavelv1.Verdict_VERDICT_GRANTED, testcluster.Open(t, configs[1]).Client(), 0, 0)
}

func TestWipedServersNeverOutvoteTheSurvivor(t *testing.T) {
	t.Parallel()
	configs := testcluster.Configs(t, 3)
	nodes := testcluster.OpenAll(t, configs)
	openStage(t, nodes[0].Client(), 1)
	survivor := testcluster.Leader(t, nodes)
	clusterID := nodes[survivor].Status().GetClusterId()
	for _, node := range nodes {
		require.NoError(t, node.Close())
	}
	for i := range nodes {
		if i != survivor {
			configs[i].DataDir = t.TempDir()
			nodes[i] = testcluster.Open(t, configs[i])
		}
	}
	wiped := nodes[(survivor+1)%3]
	waitForProblem(t, wiped, "waiting for an answer from ?"+configs[survivor].Bind+"?:*")

	nodes[survivor] = testcluster.Open(t, configs[survivor])
	waitForProblem(t, wiped, "this server is new to the cluster*")
	require.Equal(t, clusterID, wiped.Status().GetClusterId())
	waitForProblem(t, nodes[survivor], "no quorum: 1 of 3 voters are alive*")
}

func TestWipedServerComesBackWithoutAVote(t *testing.T) {
	t.Parallel()
	configs := testcluster.Configs(t, 3)
	nodes := testcluster.OpenAll(t, configs)
	openStage(t, nodes[0].Client(), 1)
	requireVerdict(t, gavelv1.Verdict_VERDICT_GRANTED, nodes[0].Client(), 0, 0)
	require.NoError(t, nodes[0].Close())

	configs[0].DataDir = t.TempDir()
	wiped := testcluster.Open(t, configs[0])
	requireVerdict(t, gavelv1.Verdict_VERDICT_OTHER_WON, wiped.Client(), 0, 1)
	testcluster.WaitFor(t, "four members", func() bool { return len(wiped.Status().GetMembers()) == 4 })
	for _, member := range wiped.Status().GetMembers() {
		require.Equal(t, member.GetId() != wiped.Status().GetId(), member.GetVoter())
	}
}

func TestClusterSurvivesEveryAddressChanging(t *testing.T) {
	t.Parallel()
	configs := testcluster.Configs(t, 3)
	nodes := testcluster.OpenAll(t, configs)
	openStage(t, nodes[0].Client(), 1)
	requireVerdict(t, gavelv1.Verdict_VERDICT_GRANTED, nodes[0].Client(), 0, 0)
	for _, node := range nodes {
		testcluster.WaitFor(t, "three voters", func() bool { return voters(node) == 3 })
	}
	for _, node := range nodes {
		require.NoError(t, node.Close())
	}

	// Two swap, so that each answers where the other is remembered. The third is somewhere new.
	moved := []string{configs[1].Bind, configs[0].Bind, testcluster.Addresses(t, 1)[0]}
	for i := range configs {
		configs[i].Bind, configs[i].Join = moved[i], moved
	}
	for _, node := range testcluster.OpenAll(t, configs) {
		requireVerdict(t, gavelv1.Verdict_VERDICT_OTHER_WON, node.Client(), 0, 1)
	}
}

func TestServerOfAnotherClusterAtAReusedAddressStaysApart(t *testing.T) {
	t.Parallel()
	configs := testcluster.Configs(t, 3)
	nodes := testcluster.OpenAll(t, configs)
	c := testcluster.Client(t, configs[0].Join...)
	openStage(t, c, 1)
	requireVerdict(t, gavelv1.Verdict_VERDICT_GRANTED, c, 0, 0)
	leader := testcluster.Leader(t, nodes)
	require.NoError(t, nodes[leader].Close())

	// The stranger has the same job at the same epoch, and would grant the partition again.
	stranger := testcluster.Open(t, cluster.Config{DataDir: t.TempDir(), Bind: configs[leader].Bind})
	openStage(t, stranger.Client(), 1)
	requireVerdict(t, gavelv1.Verdict_VERDICT_OTHER_WON, c, 0, 1)
	requireVerdict(t, gavelv1.Verdict_VERDICT_OTHER_WON, nodes[(leader+1)%3].Client(), 0, 1)
	require.Len(t, stranger.Status().GetMembers(), 1)
	requireVerdict(t, gavelv1.Verdict_VERDICT_GRANTED, stranger.Client(), 0, 2)

	newcomer := testcluster.Open(t, cluster.Config{DataDir: t.TempDir(), Bind: "127.0.0.1:0", Join: configs[0].Join})
	waitForProblem(t, newcomer, "* are of different clusters*")
}

func TestDataOfAClusterCannotBeOpenedWithoutAPort(t *testing.T) {
	t.Parallel()
	configs := testcluster.Configs(t, 2)
	nodes := testcluster.OpenAll(t, configs)
	leader := testcluster.Leader(t, nodes)
	require.NoError(t, nodes[leader].Close())
	_, err := cluster.Open(cluster.Config{DataDir: configs[leader].DataDir})
	require.ErrorContains(t, err, "needs an API address")
}

func TestClusterOfOneNeverPassesForOneOfThree(t *testing.T) {
	t.Parallel()
	configs := testcluster.Configs(t, 3)
	alone := testcluster.Open(t, cluster.Config{DataDir: configs[0].DataDir, Bind: configs[0].Bind})
	waitForProblem(t, testcluster.Open(t, configs[1]), configs[0].Bind+" is a cluster of one*")
	require.NoError(t, alone.Close())
	_, err := cluster.Open(configs[0])
	require.ErrorContains(t, err, "founded as a cluster of one")
}

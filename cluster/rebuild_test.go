package cluster_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/testcluster"
)

// highest is the last epoch and token that any cluster of a test has given.
type highest struct{ epoch, token uint64 }

// takeOver has a new driver win a partition of job "j", with an epoch and a token above all earlier ones.
func (h *highest) takeOver(t *testing.T, c *client.Client, driver string, partition int32) {
	t.Helper()
	job, err := c.AcquireJob(testcluster.Context(t), &gavelv1.AcquireJobRequest{Job: "j", Driver: driver, ReplaceEpoch: h.epoch})
	require.NoError(t, err)
	require.True(t, job.GetAcquired())
	won, err := c.Commit(testcluster.Context(t), &gavelv1.CommitRequest{Job: "j", Stage: "s", Partition: partition, Attempt: &gavelv1.Attempt{Epoch: job.GetEpoch()}})
	require.NoError(t, err)
	require.Equal(t, gavelv1.Verdict_VERDICT_GRANTED, won.GetVerdict())
	require.Greater(t, job.GetEpoch(), h.epoch)
	require.Greater(t, won.GetSlot().GetFencingToken(), h.token)
	h.epoch, h.token = job.GetEpoch(), won.GetSlot().GetFencingToken()
}

func requireFenced(t *testing.T, c *client.Client, epoch uint64) {
	t.Helper()
	_, err := c.RenewJob(testcluster.Context(t), &gavelv1.RenewJobRequest{Job: "j", Epoch: epoch})
	require.Equal(t, gavelv1.ErrorReason_ERROR_REASON_FENCED, client.Reason(err))
	reply, err := c.Commit(testcluster.Context(t), &gavelv1.CommitRequest{Job: "j", Stage: "s", Partition: 9, Attempt: &gavelv1.Attempt{Epoch: epoch}})
	require.NoError(t, err)
	require.Equal(t, gavelv1.Verdict_VERDICT_FENCED, reply.GetVerdict())
}

func committed(t *testing.T, c *client.Client) int64 {
	job, err := c.GetJob(testcluster.Context(t), &gavelv1.GetJobRequest{Job: "j"})
	require.NoError(t, err)
	return job.GetCommitted()
}

func TestRestoringOneBackupTwiceGivesNoEpochOrTokenTwice(t *testing.T) {
	t.Parallel()
	configs, path := testcluster.Configs(t, 3), filepath.Join(t.TempDir(), "backup")
	nodes, c := testcluster.OpenAll(t, configs), testcluster.Client(t, configs[0].Join...)
	openStage(t, c, 10)
	requireVerdict(t, gavelv1.Verdict_VERDICT_GRANTED, c, 0, 0)
	require.NoError(t, nodes[(testcluster.Leader(t, nodes)+1)%3].Client().SaveSnapshot(testcluster.Context(t), path))
	clusterID, given := c.ClusterID(), highest{epoch: 1}
	given.takeOver(t, c, "after the backup", 1)

	for _, driver := range []string{"after a restore", "after another"} {
		for i, node := range nodes {
			require.NoError(t, node.Close())
			configs[i].DataDir = t.TempDir()
		}
		done, err := cluster.Restore(path, cluster.RebuildConfig{DataDir: configs[1].DataDir})
		require.NoError(t, err)
		require.Len(t, done.Unfinished, 1)
		nodes = testcluster.OpenAll(t, configs)
		awaitVoters(t, c, 3)

		requireFenced(t, c, 1)
		requireFenced(t, c, given.epoch)
		again, err := c.AcquireJob(testcluster.Context(t), &gavelv1.AcquireJobRequest{Job: "j", Driver: "d"})
		require.NoError(t, err)
		require.False(t, again.GetAcquired())
		require.EqualValues(t, 1, committed(t, c))
		given.takeOver(t, c, driver, 1)
		require.Equal(t, clusterID, c.ClusterID(), "output directories stay this cluster's")
	}

	_, err := cluster.Restore(path, cluster.RebuildConfig{DataDir: configs[0].DataDir})
	require.ErrorContains(t, err, "new or empty")
	require.NoError(t, c.SaveSnapshot(testcluster.Context(t), path))
	dir := filepath.Join(t.TempDir(), "data")
	_, err = cluster.Restore(path, cluster.RebuildConfig{DataDir: dir, Floor: given.epoch})
	require.ErrorContains(t, err, "the floor must be from")
	require.NoDirExists(t, dir)
}

func TestRecoveryFromASurvivorThatWasBehind(t *testing.T) {
	t.Parallel()
	configs := testcluster.Configs(t, 3)
	nodes, c := testcluster.OpenAll(t, configs), testcluster.Client(t, configs[0].Join...)
	openStage(t, c, 10)
	requireVerdict(t, gavelv1.Verdict_VERDICT_GRANTED, c, 0, 0)
	testcluster.WaitFor(t, "a snapshot", func() bool { return nodes[0].Compact(10240) == nil })
	requireVerdict(t, gavelv1.Verdict_VERDICT_GRANTED, c, 1, 0)
	awaitVoters(t, c, 3)
	survivor := cluster.RebuildConfig{DataDir: configs[0].DataDir}
	_, err := cluster.Recover(survivor)
	require.ErrorIs(t, err, cluster.ErrLocked)
	require.NoError(t, nodes[0].Close())
	given := highest{epoch: 1}
	given.takeOver(t, c, "unknown to the survivor", 2)

	for _, survivor.DryRun = range []bool{true, false} {
		done, err := cluster.Recover(survivor)
		require.NoError(t, err)
		require.EqualValues(t, 2, done.Unfinished[0].GetCommitted())
	}
	// It remembers where the others were, even if nothing names them.
	alone := cluster.Config{DataDir: configs[0].DataDir, Bind: configs[0].Bind}
	requireStops(t, alone, "still answers for another cluster")
	require.False(t, isDone(nodes[1]))
	nodes[1].Crash()
	nodes[2].Crash()
	testcluster.OpenAll(t, configs[:1])

	requireFenced(t, c, 1)
	requireFenced(t, c, given.epoch)
	require.EqualValues(t, 2, committed(t, c))
	given.takeOver(t, c, "after the recovery", 2)

	for _, old := range configs[1:] {
		requireStops(t, old, "its cluster was restored or recovered")
		require.NoError(t, os.RemoveAll(old.DataDir))
	}
	testcluster.OpenAll(t, configs[1:])
	awaitVoters(t, c, 3)
}

func requireStops(t *testing.T, config cluster.Config, why string) {
	t.Helper()
	node, err := cluster.Open(config)
	if err == nil {
		testcluster.WaitFor(t, why, func() bool { return isDone(node) })
		err = node.Close()
	}
	require.ErrorContains(t, err, why)
}

func TestRestoringOnTwoServersMakesNoSecondCluster(t *testing.T) {
	t.Parallel()
	configs, path := testcluster.Configs(t, 3), filepath.Join(t.TempDir(), "backup")
	require.NoError(t, testcluster.Open(t, cluster.Config{DataDir: t.TempDir()}).Client().SaveSnapshot(testcluster.Context(t), path))
	const floor = 6e18
	ids := map[string]bool{}
	for _, config := range configs[:2] {
		done, err := cluster.Restore(path, cluster.RebuildConfig{DataDir: config.DataDir, Floor: floor})
		require.NoError(t, err)
		ids[done.ClusterID] = true
	}
	require.Len(t, ids, 2)
	require.NoError(t, os.CopyFS(configs[2].DataDir, os.DirFS(configs[0].DataDir)))
	first := testcluster.OpenAll(t, configs[:1])[0]
	for _, rival := range configs[1:] {
		requireStops(t, rival, "still answers for another cluster")
	}

	require.NoError(t, first.Client().SaveSnapshot(testcluster.Context(t), path))
	_, err := cluster.Restore(path, cluster.RebuildConfig{DataDir: t.TempDir()})
	require.ErrorContains(t, err, "too low")
}

func TestRestoreDrillBesideALiveClusterDoesNotReplaceIt(t *testing.T) {
	t.Parallel()
	configs, path := testcluster.Configs(t, 3), filepath.Join(t.TempDir(), "backup")
	nodes, c := testcluster.OpenAll(t, configs), testcluster.Client(t, configs[0].Join...)
	awaitVoters(t, c, 3)
	require.NoError(t, c.SaveSnapshot(testcluster.Context(t), path))
	require.NoError(t, nodes[2].Close())
	drill := cluster.Config{DataDir: t.TempDir(), Bind: configs[2].Bind}
	_, err := cluster.Restore(path, cluster.RebuildConfig{DataDir: drill.DataDir})
	require.NoError(t, err)
	requireStops(t, drill, "still answers for another cluster")
	openStage(t, c, 1)
	require.ErrorContains(t, c.SaveSnapshot(testcluster.Context(t), filepath.Join(configs[0].DataDir, "gavel.db")), "is not a backup")
}

func TestEveryCutAndFlipOfABackupIsFound(t *testing.T) {
	t.Parallel()
	path, c := filepath.Join(t.TempDir(), "backup"), testcluster.Open(t, cluster.Config{DataDir: t.TempDir()}).Client()
	openStage(t, c, 1)
	require.NoError(t, c.SaveSnapshot(testcluster.Context(t), path))
	require.ErrorIs(t, c.SaveSnapshot(testcluster.Context(t), filepath.Join(path+"s", "backup")), os.ErrNotExist)
	good, err := os.ReadFile(path)
	require.NoError(t, err)
	config := cluster.RebuildConfig{DataDir: filepath.Join(t.TempDir(), "data")}
	for i := range good {
		flipped := append([]byte{}, good...)
		flipped[i] ^= 2
		for _, bad := range [][]byte{good[:i], flipped} {
			require.NoError(t, os.WriteFile(path, bad, 0o600))
			_, err := cluster.Restore(path, config)
			require.ErrorContains(t, err, path)
		}
	}
	require.NoDirExists(t, config.DataDir)
}

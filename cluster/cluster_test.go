package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/testcluster"
)

// openStage makes job "j" with stage "s". In a new cluster its epoch is 1.
func openStage(t *testing.T, c *client.Client, partitions int32) {
	t.Helper()
	job, err := c.AcquireJob(testcluster.Context(t), &gavelv1.AcquireJobRequest{Job: "j", Driver: "d", Ttl: durationpb.New(time.Hour)})
	require.NoError(t, err)
	_, err = c.StartStage(testcluster.Context(t), &gavelv1.StartStageRequest{Job: "j", Epoch: job.GetEpoch(), Stage: "s", Partitions: partitions})
	require.NoError(t, err)
}

func commit(ctx context.Context, c *client.Client, partition, number int32, manifest []byte) (gavelv1.Verdict, error) {
	reply, err := c.Commit(ctx, &gavelv1.CommitRequest{
		Job: "j", Stage: "s", Partition: partition, Attempt: &gavelv1.Attempt{Epoch: 1, Number: number}, Manifest: manifest,
	})
	return reply.GetVerdict(), err
}

func requireVerdict(t *testing.T, want gavelv1.Verdict, c *client.Client, partition, number int32) {
	t.Helper()
	got, err := commit(testcluster.Context(t), c, partition, number, nil)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func waitForProblem(t *testing.T, node *cluster.Node, problem string) {
	t.Helper()
	testcluster.WaitFor(t, problem, func() bool {
		matched, _ := filepath.Match(problem, node.Status().GetProblem())
		return matched
	})
}

func TestCloseLeavesNoGoroutinePortOrLock(t *testing.T) {
	others := goleak.IgnoreCurrent()
	configs := append(testcluster.Configs(t, 3), cluster.Config{DataDir: t.TempDir()})
	for round := range int32(2) {
		nodes := append(testcluster.OpenAll(t, configs[:3]), testcluster.Open(t, configs[3]))
		var watchers errgroup.Group
		for _, node := range nodes {
			openStage(t, node.Client(), 2)
			requireVerdict(t, gavelv1.Verdict_VERDICT_GRANTED, node.Client(), round, 0)
			watchers.Go(func() error {
				_, err := node.Client().GetJob(context.Background(), &gavelv1.GetJobRequest{Job: "j", AfterRevision: 1 << 60, Wait: durationpb.New(time.Hour)})
				return err
			})
		}
		for _, node := range nodes {
			require.NoError(t, node.Close())
			require.NoError(t, node.Close())
			_, err := commit(t.Context(), node.Client(), 0, 0, nil)
			require.ErrorIs(t, err, client.ErrClosed)
		}
		require.ErrorIs(t, watchers.Wait(), client.ErrClosed)
		goleak.VerifyNone(t, others)
	}
}

func TestRacingAttemptsThroughEveryNodeHaveOneWinnerAndShareEntries(t *testing.T) {
	t.Parallel()
	const partitions = 500
	nodes := testcluster.OpenAll(t, testcluster.Configs(t, 3))
	openStage(t, nodes[0].Client(), partitions)
	ctx := testcluster.Context(t)
	var verdicts [partitions][3]gavelv1.Verdict
	var racers errgroup.Group
	for partition := range verdicts {
		for i, node := range nodes {
			racers.Go(func() (err error) {
				verdicts[partition][i], err = commit(ctx, node.Client(), int32(partition), int32(i), nil)
				return err
			})
		}
	}
	require.NoError(t, racers.Wait())
	for _, three := range verdicts {
		slices.Sort(three[:])
		require.Equal(t, [3]gavelv1.Verdict{gavelv1.Verdict_VERDICT_GRANTED, gavelv1.Verdict_VERDICT_OTHER_WON, gavelv1.Verdict_VERDICT_OTHER_WON}, three)
	}
	require.Less(t, nodes[testcluster.Leader(t, nodes)].Status().GetAppliedIndex(), uint64(partitions))
}

func TestWatchWakesWithOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	nodes := testcluster.OpenAll(t, testcluster.Configs(t, 3))
	c, ctx := nodes[(testcluster.Leader(t, nodes)+1)%3].Client(), testcluster.Context(t)
	openStage(t, c, 3)
	requireVerdict(t, gavelv1.Verdict_VERDICT_GRANTED, c, 0, 0)
	before, err := c.GetStage(ctx, &gavelv1.GetStageRequest{Job: "j", Stage: "s"})
	require.NoError(t, err)

	watch := &gavelv1.GetStageRequest{Job: "j", Stage: "s", AfterRevision: before.GetRevision(), Wait: durationpb.New(20 * time.Millisecond)}
	quiet, err := c.GetStage(ctx, watch)
	require.NoError(t, err)
	require.Equal(t, before.GetRevision(), quiet.GetRevision())
	require.Empty(t, quiet.GetSlots())

	var changed *gavelv1.GetStageResponse
	var watcher errgroup.Group
	index := nodes[testcluster.Leader(t, nodes)].Status().GetAppliedIndex()
	watch.Wait = durationpb.New(time.Hour)
	watcher.Go(func() (err error) {
		changed, err = c.GetStage(ctx, watch)
		return err
	})
	testcluster.WaitFor(t, "the watch to begin", func() bool { return nodes[testcluster.Leader(t, nodes)].Status().GetAppliedIndex() > index })
	requireVerdict(t, gavelv1.Verdict_VERDICT_GRANTED, c, 2, 0)
	require.NoError(t, watcher.Wait())
	require.Len(t, changed.GetSlots(), 1)
	require.EqualValues(t, 2, changed.GetSlots()[0].GetPartition())
}

func TestNewLeaderGivesALeaseItsFullTTL(t *testing.T) {
	t.Parallel()
	const ttl = time.Second
	config, ctx := cluster.Config{DataDir: t.TempDir()}, testcluster.Context(t)
	node := testcluster.Open(t, config)
	_, err := node.Client().AcquireJob(ctx, &gavelv1.AcquireJobRequest{Job: "j", Driver: "d", Ttl: durationpb.New(ttl)})
	require.NoError(t, err)
	require.NoError(t, node.Close())
	time.Sleep(ttl) // The lease would lapse in this time, if it counted.

	reopened := time.Now()
	node = testcluster.Open(t, config)
	testcluster.WaitFor(t, "the lease to lapse", func() bool {
		reply, err := node.Client().AcquireJob(ctx, &gavelv1.AcquireJobRequest{Job: "j", Driver: "standby"})
		require.NoError(t, err)
		return reply.GetAcquired()
	})
	require.GreaterOrEqual(t, time.Since(reopened), ttl)
}

func TestFinishedJobsAreForgotten(t *testing.T) {
	t.Parallel()
	c, ctx := testcluster.Open(t, cluster.Config{DataDir: t.TempDir(), KeepFinished: 100 * time.Millisecond}).Client(), testcluster.Context(t)
	openStage(t, c, 1)
	_, err := c.FinishJob(ctx, &gavelv1.FinishJobRequest{Job: "j", Epoch: 1, Outcome: gavelv1.Outcome_OUTCOME_SUCCEEDED})
	require.NoError(t, err)
	testcluster.WaitFor(t, "the job to be forgotten", func() bool {
		_, err := c.GetJob(ctx, &gavelv1.GetJobRequest{Job: "j"})
		return client.Reason(err) == gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND
	})
}

func TestFollowerThatFellBehindGetsASnapshot(t *testing.T) {
	t.Parallel()
	configs := testcluster.Configs(t, 3)
	for i := range configs {
		configs[i].SnapshotBytes = 1
	}
	nodes := testcluster.OpenAll(t, configs)
	leader := testcluster.Leader(t, nodes)
	behind, c := (leader+1)%3, nodes[leader].Client()
	openStage(t, c, 1000)
	require.NoError(t, nodes[behind].Close())
	missed, committed := nodes[leader].Status().GetAppliedIndex(), int32(0)
	testcluster.WaitFor(t, "the log to be compacted", func() bool {
		requireVerdict(t, gavelv1.Verdict_VERDICT_GRANTED, c, committed%1000, 0)
		committed++
		return nodes[leader].Status().GetSnapshotIndex() > 4*missed+100 && nodes[3-leader-behind].Status().GetSnapshotIndex() > 4*missed+100
	})

	configs[behind].SnapshotBytes = 1 << 40 // So that any snapshot it has is one that it was sent.
	nodes[behind] = testcluster.Open(t, configs[behind])
	testcluster.WaitFor(t, "the follower to catch up", func() bool {
		status := nodes[behind].Status()
		return status.GetSnapshotIndex() > 4*missed+100 && status.GetStateBytes() == nodes[leader].Status().GetStateBytes()
	})
	for _, node := range nodes {
		require.NoError(t, node.Close())
	}
	c = testcluster.OpenAll(t, configs)[behind].Client()
	stage, err := c.GetWholeStage(testcluster.Context(t), &gavelv1.GetStageRequest{Job: "j", Stage: "s", PageSize: 7})
	require.NoError(t, err)
	require.Len(t, stage.GetSlots(), int(min(committed, 1000)))
}

func TestLargeAnswersAreSplitAcrossReplies(t *testing.T) {
	t.Parallel()
	node := testcluster.Open(t, cluster.Config{DataDir: t.TempDir(), Bind: "127.0.0.1:0"})
	c, ctx := testcluster.Client(t, node.Address()), testcluster.Context(t)
	openStage(t, c, 1)
	_, err := commit(ctx, c, 0, 0, make([]byte, 1<<20))
	require.NoError(t, err)
	var losers errgroup.Group
	for number := range int32(100) {
		losers.Go(func() error {
			if verdict, err := commit(ctx, c, 0, 1+number, nil); verdict != gavelv1.Verdict_VERDICT_OTHER_WON {
				return errors.Join(err, fmt.Errorf("verdict %v", verdict))
			}
			return nil
		})
	}
	require.NoError(t, losers.Wait())
}

func TestBadConfigurationIsRefusedAndLeavesNothing(t *testing.T) {
	t.Parallel()
	addresses := testcluster.Addresses(t, 2)
	busy, err := net.Listen("tcp", addresses[1])
	require.NoError(t, err)
	defer busy.Close()
	for want, config := range map[string]cluster.Config{
		"is not HOST:PORT":            {Bind: "7600"},
		"need the next two ports":     {Bind: "127.0.0.1:65535"},
		"give the host to advertise":  {Bind: "0.0.0.0:0"},
		"is beyond loopback":          {Bind: "192.0.2.1:7600"},
		"needs the file ca.crt":       {Credentials: t.TempDir()},
		"needs an API address":        {Join: addresses},
		"needs their addresses":       {Bind: addresses[0], Expect: 3},
		"cannot join":                 {Bind: addresses[0], Join: []string{"http://a:1"}},
		"cannot be negative":          {QuotaBytes: -1},
		"cannot open the API's port":  {Bind: addresses[1]},
		"cannot open Raft's port":     {Bind: addresses[0], RaftBind: addresses[1]},
		"cannot open the gossip port": {Bind: addresses[0], GossipBind: addresses[1]},
	} {
		config.DataDir = filepath.Join(t.TempDir(), "data")
		_, err := cluster.Open(config)
		require.ErrorContains(t, err, want)
		require.NoDirExists(t, config.DataDir)
	}
	testcluster.Open(t, cluster.Config{DataDir: t.TempDir(), Bind: addresses[0]})
}

func TestLockedAndForeignDataDirectoriesAreRefused(t *testing.T) {
	t.Parallel()
	locked := cluster.Config{DataDir: t.TempDir()}
	owner := testcluster.Open(t, locked)
	_, err := cluster.Open(locked)
	require.ErrorIs(t, err, cluster.ErrLocked)
	openStage(t, owner.Client(), 1)

	for name, want := range map[string]string{"thesis.tex": `it holds "thesis.tex"`, "gavel.db": "gavel.db: invalid database"} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("precious"), 0o666))
		_, err = cluster.Open(cluster.Config{DataDir: dir})
		require.ErrorContains(t, err, want)
		entries, _ := os.ReadDir(dir)
		require.Len(t, entries, 1)
		content, _ := os.ReadFile(filepath.Join(dir, name))
		require.Equal(t, "precious", string(content))
	}
}

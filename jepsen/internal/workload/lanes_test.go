package workload_test

import (
	"context"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/testcluster"
	"github.com/gavel/gavel/internal/wire"
	"github.com/gavel/gavel/jepsen"
	"github.com/gavel/gavel/jepsen/internal/check"
	"github.com/gavel/gavel/jepsen/internal/history"
	"github.com/gavel/gavel/jepsen/internal/workload"
)

func TestCommitsAndHostsPassEveryCheckAcrossALeadersDeath(t *testing.T) {
	cluster := jepsen.Start(t, jepsen.Config{Flags: []string{"--snapshot-after", "32KiB"}})
	ctx, path := testcluster.Context(t), filepath.Join(t.TempDir(), "history")
	recorder, err := history.Create(path)
	require.NoError(t, err)
	healed := make(chan struct{})
	remote := wire.NewRemote(nil)
	defer remote.Close()
	env := workload.Env{Recorder: recorder, Remote: remote, Addresses: cluster.Addresses, Seed: 1, Healed: healed}
	var workloads errgroup.Group
	workloads.Go(func() error { return workload.Commits(ctx, env) })
	workloads.Go(func() error { return workload.Hosts(ctx, env) })

	awaitEntries := func(server *jepsen.Server) {
		before, err := server.Status(ctx)
		require.NoError(t, err)
		testcluster.WaitFor(t, "traffic", func() bool {
			now, _ := server.Status(ctx)
			return now.GetAppliedIndex() > before.GetAppliedIndex()+120
		})
	}
	leader, err := cluster.Leader(ctx)
	require.NoError(t, err)
	awaitEntries(leader)
	leader.Kill()
	leader, err = cluster.Leader(ctx)
	require.NoError(t, err)
	awaitEntries(leader)
	cluster.Heal()
	recorder.Add(history.Record{Fault: &history.Fault{Kind: "kill"}})
	recorder.Add(history.Record{Run: &history.Run{Workloads: []string{"commits", "hosts"}, Faulty: time.Second, Healed: recorder.Now()}})
	close(healed)
	require.NoError(t, workloads.Wait())

	testcluster.WaitFor(t, "hashes at one index", func() bool {
		indexes := map[uint64]int{}
		for server, address := range cluster.Addresses() {
			if status, _ := remote.Status(ctx, address, &gavelv1.GetStatusRequest{HashState: true}); status.GetStateHash() != "" {
				recorder.Add(history.Record{Hash: &history.Hash{Server: server, Index: status.GetHashedIndex(), Hash: status.GetStateHash()}})
				indexes[status.GetHashedIndex()]++
				if indexes[status.GetHashedIndex()] == len(cluster.Servers()) {
					return true
				}
			}
		}
		return false
	})
	require.NoError(t, recorder.Close())
	h, err := history.Read(path)
	require.NoError(t, err)
	for _, finding := range check.All(ctx, h, time.Minute) {
		// The history goes with the test's directory, so show the part that a violation names.
		for _, op := range h.Ops {
			if len(finding.Violations) > 0 && strings.Contains(finding.Violations[0], op.Key) {
				t.Log(op)
			}
		}
		require.Empty(t, finding.Violations, finding.Check)
	}

	left, err := testcluster.Client(t, cluster.Addresses()...).ListJobs(ctx, &gavelv1.ListJobsRequest{})
	require.NoError(t, err)
	require.Less(t, len(left.GetJobs()), 4, "only the anchor should be left, and rarely a job that a late call made")
}

func TestCommitsAndHostsFailIfTheyCannotSettle(t *testing.T) {
	recorder, err := history.Create(filepath.Join(t.TempDir(), "history"))
	require.NoError(t, err)
	defer recorder.Close()
	nobody, healed := testcluster.Addresses(t, 1), make(chan struct{})
	close(healed)
	for _, run := range []func(context.Context, workload.Env) error{workload.Commits, workload.Hosts} {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		require.ErrorIs(t, run(ctx, workload.Env{Recorder: recorder, Remote: wire.NewRemote(nil), Addresses: func() []string { return nobody }, Healed: healed}), context.DeadlineExceeded)
		cancel()
	}
}

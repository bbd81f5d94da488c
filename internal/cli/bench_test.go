package cli

import (
	"encoding/json"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/bench"
	"github.com/gavel/gavel/internal/testcluster"
)

func TestBenchLeavesNothingBehindHoweverItEnds(t *testing.T) {
	t.Parallel()
	node := testcluster.Open(t, cluster.Config{DataDir: t.TempDir(), Bind: "127.0.0.1:0"})
	jobs := func() []*gavelv1.GetJobResponse {
		jobs, err := node.Client().ListAllJobs(testcluster.Context(t), "")
		require.NoError(t, err)
		return jobs
	}
	var figures bench.Figures
	require.NoError(t, json.Unmarshal([]byte(gavel(t, "", 0, "bench", "--servers", node.Address(), "--time", "300ms", "--callers", "4", "--clients", "2", "--json")), &figures))
	require.Positive(t, figures.Decisions)
	require.GreaterOrEqual(t, figures.P99Millis, figures.P50Millis)
	require.Empty(t, jobs())

	interrupted := testcluster.Start(t, "", nil, "bench", "--servers", node.Address(), "--time", "5m", "--callers", "1", "--job-prefix", "mine-")
	testcluster.WaitFor(t, "a commit", func() bool { found := jobs(); return len(found) == 1 && found[0].GetCommitted() > 0 })
	require.Contains(t, jobs()[0].GetJob(), "mine-")
	interrupted.Signal(syscall.SIGINT)
	require.Equal(t, exitInterrupted, interrupted.Wait())
	require.Zero(t, node.Status().GetStateBytes())
}

func TestBenchNamesWhatStopsIt(t *testing.T) {
	t.Parallel()
	node := testcluster.Open(t, cluster.Config{DataDir: t.TempDir(), Bind: "127.0.0.1:0", QuotaBytes: 10 << 10})
	require.Contains(t, gavel(t, "", exitFailure, "bench", "--servers", node.Address(), "--time", "5m"), "quota")
	require.Zero(t, node.Status().GetStateBytes())
	require.Contains(t, gavel(t, "", exitFailure, "bench", "--servers", testcluster.Addresses(t, 1)[0], "--connect-timeout", "200ms"), "no answer")
	for _, bad := range [][]string{{"--callers", "0"}, {"--clients", "65"}, {"--time", "1h"}} {
		require.Contains(t, gavel(t, "", exitUsage, append([]string{"bench"}, bad...)...), bad[0]+" must be")
	}
}

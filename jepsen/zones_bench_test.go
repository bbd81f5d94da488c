package jepsen_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/internal/bench"
	"github.com/gavel/gavel/internal/testcluster"
	"github.com/gavel/gavel/jepsen"
)

// BenchmarkThreeZones keeps the default timings, on links and disks that are slower than a region's.
func BenchmarkThreeZones(b *testing.B) {
	c := jepsen.Start(b, jepsen.Config{DiskFaults: true})
	c.SetNetwork(jepsen.Network{Delay: 5 * time.Millisecond})
	for _, server := range c.Servers() {
		server.SetDisk(jepsen.Disk{SyncDelay: 5 * time.Millisecond})
	}
	term := func() float64 {
		leader, err := c.Leader(testcluster.Context(b))
		require.NoError(b, err)
		status, err := leader.Status(b.Context())
		require.NoError(b, err)
		return float64(status.GetTerm())
	}
	job, err := bench.OpenJob(b.Context(), client.Config{Servers: c.Addresses()}, 1, "bench/", testcluster.Patience)
	require.NoError(b, err)
	before := term()
	sample, err := bench.Measure(b.Context(), job, 1_000_000, 1024, time.Minute)
	require.NoError(b, err)
	b.ReportMetric(term()-before, "elections")
	b.ReportMetric(sample.Figures().DecisionsPerSecond, "decisions/s")
	b.ReportMetric(bench.Millis(sample.LongestGap()), "longest-gap-ms")
	require.NoError(b, job.Close(testcluster.Patience))
}

package cluster_test

import (
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/testcluster"
)

// BenchmarkAgents runs three servers, 200 agents and a driver in one process, on loopback and with default timings.
// It takes its own samples: run it with -benchtime 1x.
func BenchmarkAgents(b *testing.B) {
	configs := testcluster.Configs(b, 3)
	for i := range configs {
		configs[i].ElectionTimeout = 0
	}
	f := newFleet(b, configs)
	agents := f.agents(200)
	defer func() {
		var closing sync.WaitGroup
		for _, agent := range agents {
			closing.Go(agent.Crash)
		}
		closing.Wait()
	}()
	job, err := driver.Acquire(b.Context(), f.client, "watcher", driver.Options{})
	require.NoError(b, err)
	defer job.Release()

	untilDriverSees := func(b *testing.B, agent *cluster.Agent, state gavelv1.HostState, cause func()) time.Duration {
		patience, start := time.After(testcluster.Patience), time.Now()
		cause()
		for changed := job.Hosts().Changed(); job.Hosts().Get(agent.Host()).GetState() != state; changed = job.Hosts().Changed() {
			select {
			case <-changed:
			case <-patience:
				b.Fatalf("%s never became %s", agent.Host(), state)
			}
		}
		return time.Since(start)
	}
	report := func(b *testing.B, times []time.Duration) {
		slices.Sort(times)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
		b.ReportMetric(times[len(times)-1].Seconds()*1000, "worst-ms")
	}
	notices := func(b *testing.B, gossipOnly bool, agents []*cluster.Agent) {
		var times []time.Duration
		for _, agent := range agents {
			agent.GossipOnly(gossipOnly)
			times = append(times, untilDriverSees(b, agent, gavelv1.HostState_HOST_STATE_DECOMMISSIONING, func() { agent.Decommission(time.Hour, "") }))
			agent.GossipOnly(false)
			untilDriverSees(b, agent, gavelv1.HostState_HOST_STATE_ACTIVE, agent.Recommission)
		}
		report(b, times)
	}
	b.Run("notice", func(b *testing.B) { notices(b, false, agents[:100]) })
	b.Run("notice-by-gossip", func(b *testing.B) { notices(b, true, agents[100:150]) })
	b.Run("five-busy-minutes", func(b *testing.B) {
		keepBusy(b, 2*runtime.NumCPU())
		time.Sleep(5 * time.Minute)
		falseLosses := 0
		for _, agent := range agents {
			falseLosses += int(job.Hosts().Get(agent.Host()).GetGeneration()) - 1
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(falseLosses), "false-losses")
	})
	b.Run("killed", func(b *testing.B) {
		var times []time.Duration
		for _, agent := range agents[180:] {
			times = append(times, untilDriverSees(b, agent, gavelv1.HostState_HOST_STATE_LOST, agent.Crash))
		}
		report(b, times)
	})
}

// keepBusy starts processes that spin until the benchmark ends, or its process does.
func keepBusy(b *testing.B, count int) {
	for range count {
		spinner := exec.CommandContext(b.Context(), "sh", "-c", "while kill -0 $PPID; do :; done")
		require.NoError(b, spinner.Start())
		b.Cleanup(func() { _ = spinner.Wait() })
	}
}

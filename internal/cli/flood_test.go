package cli

import (
	"context"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/internal/testcluster"
	"github.com/gavel/gavel/internal/wire"
)

const (
	floodCallers  = 2000
	floodQuarter  = 20 * time.Second
	floodManifest = 256 << 10
)

// BenchmarkFlood offers the leader four times its limit of bytes, from callers that pause only when refused.
func BenchmarkFlood(b *testing.B) {
	addresses := testcluster.Addresses(b, 3)
	for _, address := range addresses {
		testcluster.Start(b, b.TempDir(), nil, "server", "--data-dir", "data", "--bind", address, "--join", addresses[0], "--join", addresses[1], "--expect", "3")
	}
	c, remote := testcluster.Client(b, addresses...), wire.NewRemote(nil)
	defer remote.Close()
	load := testcluster.StartLoad(b, c, "steady")
	before, err := remote.Status(b.Context(), addresses[0], nil)
	require.NoError(b, err)

	ctx, stop := context.WithTimeout(b.Context(), 4*floodQuarter)
	defer stop()
	var answered, refused atomic.Int64
	var callers sync.WaitGroup
	// This call goes through the Raft log, but leaves nothing in the state.
	calls := []*gavelv1.Call{protocol.NewCall(&gavelv1.CommitRequest{Job: "none", Stage: "s", Attempt: &gavelv1.Attempt{Epoch: 1}, Manifest: make([]byte, floodManifest)})}
	for range floodCallers {
		callers.Go(func() {
			for ctx.Err() == nil {
				if _, _, err := remote.Batch(ctx, wire.Target{Address: before.GetLeader()}, calls); err == nil {
					answered.Add(1)
				} else {
					if protocol.ReasonOf(err) == gavelv1.ErrorReason_ERROR_REASON_OVERLOADED {
						refused.Add(1)
					}
					time.Sleep(time.Second)
				}
			}
		})
	}
	for quarter := range 4 {
		time.Sleep(floodQuarter)
		b.ReportMetric(metric(b, before.GetLeader(), "process_resident_memory_bytes")/(1<<20), "MiB-at-"+strconv.Itoa(quarter+1))
	}
	callers.Wait()
	load.StopAndCheck()
	b.ReportMetric(metric(b, before.GetLeader(), "gavel_term")-float64(before.GetTerm()), "elections")
	b.ReportMetric(metric(b, before.GetLeader(), `gavel_calls_total{code="ok",method="Commit"}`), "small-commits")
	b.ReportMetric(float64(answered.Load()), "answered")
	b.ReportMetric(float64(refused.Load()), "refused")
}

func metric(b *testing.B, address, name string) float64 {
	response, err := http.Get("http://" + address + "/metrics")
	require.NoError(b, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(b, err)
	found := regexp.MustCompile(`(?m)^` + name + ` (.*)`).FindSubmatch(text)
	require.NotNil(b, found, "%.200s", text)
	value, err := strconv.ParseFloat(string(found[1]), 64)
	require.NoError(b, err)
	return value
}

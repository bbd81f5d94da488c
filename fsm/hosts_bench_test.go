package fsm_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

// BenchmarkLosingHosts times the one entry in which 100 hosts go, taking 10,000 outputs of a shuffle stage and leaving
// 10,000 on other hosts. It reports how many times longer that takes with more outputs elsewhere, which should stay
// near 1, and with 10 times more lost, which should be near 10. The ratios are of medians: run it with -benchtime 9x.
func BenchmarkLosingHosts(b *testing.B) {
	const base = 10_000
	cases := []struct {
		unit            string
		lost, elsewhere int32
		times           []time.Duration
	}{
		{lost: base, elsewhere: base},
		{unit: "ratio-10x-elsewhere", lost: base, elsewhere: 10 * base},
		{unit: "ratio-100x-elsewhere", lost: base, elsewhere: 100 * base},
		{unit: "ratio-10x-lost", lost: 10 * base, elsewhere: base},
	}
	for b.Loop() {
		for i, c := range cases {
			cases[i].times = append(c.times, timeLoss(b, c.lost, c.elsewhere))
		}
	}
	b.ReportMetric(0, "ns/op") // It would be mostly the set-up.
	b.ReportMetric(median(cases[0].times)/base, "ns/lost-output")
	for _, c := range cases[1:] {
		b.ReportMetric(median(c.times)/median(cases[0].times), c.unit)
	}
}

func timeLoss(b *testing.B, lost, elsewhere int32) time.Duration {
	const hosts = 100
	m, partitions := newMachine(b), lost+elsewhere
	epoch := m.must(&gavelv1.AcquireJobRequest{Job: "j", Driver: "d"}).GetAcquireJob().GetEpoch()
	m.must(&gavelv1.StartStageRequest{Job: "j", Epoch: epoch, Stage: "s", Partitions: partitions, Shuffle: true})
	var calls []*gavelv1.Call
	var leaving int32
	for partition := range partitions {
		// The outputs to be lost are spread evenly, so that they share their pages with the others.
		request := commitOf(partition, nil)
		if request.Host = fmt.Sprint("stays-", partition%hosts); int64(leaving)*int64(partitions) <= int64(partition)*int64(lost) {
			request.Host = fmt.Sprint("goes-", leaving%hosts)
			leaving++
		}
		if calls = append(calls, protocol.NewCall(request)); len(calls) == fsm.MaxBatchCalls || partition == partitions-1 {
			m.apply(&fsm.Entry{Calls: calls})
			calls = nil
		}
	}
	committed := func() int32 {
		return m.must(&gavelv1.GetStageRequest{Job: "j", Stage: "s"}).GetGetStage().GetCommitted()
	}
	require.Equal(b, partitions, committed())

	for host := range hosts {
		calls = append(calls, protocol.NewCall(&gavelv1.DecommissionHostRequest{Host: fmt.Sprint("goes-", host), Timeout: durationpb.New(0)}))
	}
	elapsed := m.timeEntries(&fsm.Entry{Calls: calls})
	require.Equal(b, elsewhere, committed())
	return elapsed
}

package fsm_test

import (
	"bytes"
	"testing"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

// BenchmarkDecisions fills a stage of a million partitions, 256 commits to an entry, each with a 100-byte manifest.
// A tenth of the partitions get a second, losing attempt. Run it with -cpu 1, so that collection shares the core.
func BenchmarkDecisions(b *testing.B) {
	const partitions, callsPerEntry = 1_000_000, 256
	var log [][]byte
	var calls []*gavelv1.Call
	decisions := 0
	for partition := range int32(partitions) {
		for number := int32(0); number == 0 || number == 1 && partition%10 == 0; number++ {
			decisions++
			calls = append(calls, protocol.NewCall(&gavelv1.CommitRequest{
				Job: "nightly/2026-12-25", Stage: "write", Partition: partition, Host: "worker-17",
				Attempt: &gavelv1.Attempt{Epoch: 1, Number: number}, Manifest: bytes.Repeat([]byte("m"), 100),
			}))
		}
		if len(calls) >= callsPerEntry || partition == partitions-1 {
			data, err := fsm.EncodeEntry(&fsm.Entry{QuotaBytes: 1 << 40, Calls: calls})
			if err != nil {
				b.Fatal(err)
			}
			log, calls = append(log, data), nil
		}
	}
	opening, err := fsm.EncodeEntry(&fsm.Entry{QuotaBytes: 1 << 40, Calls: []*gavelv1.Call{
		protocol.NewCall(&gavelv1.AcquireJobRequest{Job: "nightly/2026-12-25", Driver: "d"}),
		protocol.NewCall(&gavelv1.StartStageRequest{Job: "nightly/2026-12-25", Epoch: 1, Stage: "write", Partitions: partitions}),
	}})
	if err != nil {
		b.Fatal(err)
	}
	log = append([][]byte{opening}, log...)

	measure := func(b *testing.B, reply bool) {
		for b.Loop() {
			state := &fsm.State{}
			for _, data := range log {
				answers, err := state.Apply(data)
				if err != nil {
					b.Fatal(err)
				}
				for i := 0; reply && i < len(answers); i++ {
					if failure := answers[i].Result().GetError(); failure != nil {
						b.Fatal(failure)
					}
				}
			}
			job := state.Read(protocol.NewCall(&gavelv1.GetJobRequest{Job: "nightly/2026-12-25"}))
			if committed := job.Result().GetGetJob().GetCommitted(); committed != partitions {
				b.Fatalf("%d of %d partitions are committed", committed, partitions)
			}
		}
		b.ReportMetric(float64(b.N*decisions)/b.Elapsed().Seconds(), "decisions/s")
	}
	b.Run("apply", func(b *testing.B) { measure(b, false) })
	b.Run("apply+reply", func(b *testing.B) { measure(b, true) })
}

package fsm_test

import (
	"cmp"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

func TestStageMapAgreesWithAPlainCount(t *testing.T) {
	const partitions = 3000
	m, dice := newMachine(t), rand.New(rand.NewPCG(1, 1))
	epoch, attempt := m.open(partitions), &gavelv1.Attempt{Epoch: 1}
	var held, committed [partitions]int32
	for _, p := range dice.Perm(partitions)[:2000] {
		m.must(&gavelv1.CanCommitRequest{Job: "j", Stage: "s", Partition: int32(p), Attempt: attempt})
		switch dice.IntN(20) {
		case 0:
			m.Snapshot() // The next write copies its page.
			fallthrough
		case 1, 2:
			held[p] = 1
		case 3, 4:
			m.must(&gavelv1.TaskCompletedRequest{Job: "j", Epoch: epoch, Stage: "s", Partition: int32(p), Attempt: attempt, Reason: gavelv1.Reason_REASON_FAILED})
		default:
			m.must(commitOf(int32(p), []byte("m")))
			committed[p] = 1
		}
	}
	for range 500 {
		r := &gavelv1.GetStageMapRequest{Job: "j", Stage: "s", Start: dice.Int32N(partitions / 2), End: dice.Int32N(partitions + 100), MaxCells: 1 << dice.IntN(13)}
		got := m.must(r).GetGetStageMap()
		require.LessOrEqual(t, len(got.GetHeld()), int(r.GetMaxCells()))
		wantHeld, wantCommitted, slots := make([]int32, len(got.GetHeld())), make([]int32, len(got.GetHeld())), 0
		for p := r.GetStart(); p < min(cmp.Or(r.GetEnd(), partitions), partitions); p++ {
			wantHeld[(p-r.GetStart())/got.GetCellSize()] += held[p]
			wantCommitted[(p-r.GetStart())/got.GetCellSize()] += committed[p]
			if got.GetCellSize() == 1 {
				slots += int(held[p] + committed[p])
			}
		}
		require.Equal(t, wantHeld, got.GetHeld())
		require.Equal(t, wantCommitted, got.GetCommitted())
		require.Len(t, got.GetSlots(), slots)
	}
}

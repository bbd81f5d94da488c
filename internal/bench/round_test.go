package bench_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/internal/bench"
)

type memory struct {
	mu        sync.Mutex
	manifests map[int32][]byte
	// lie changes the answer to a request.
	lie func(bench.Request, bool) bool
}

func (m *memory) Commit(_ context.Context, _ int, request bench.Request) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, taken := m.manifests[request.Partition]
	if !taken {
		m.manifests[request.Partition] = request.Manifest()
	}
	return m.lie(request, !taken), nil
}

func (m *memory) Winners(_ context.Context, visit func(int32, []byte)) error {
	for partition, manifest := range m.manifests {
		visit(partition, manifest)
	}
	return nil
}

func (*memory) Drop(context.Context) error { return nil }

func TestRoundContestsATenthAndItsCheckCatchesEachKindOfWrongAnswer(t *testing.T) {
	honest := func(_ bench.Request, won bool) bool { return won }
	for want, c := range map[string]struct {
		lie    func(bench.Request, bool) bool
		tamper func(map[int32][]byte)
	}{
		"":                           {lie: honest},
		"partition 9 has no winner":  {lie: func(c bench.Request, won bool) bool { return won || c.Partition == 9 }},
		"partition 3 has no winner":  {lie: func(c bench.Request, won bool) bool { return won && c.Partition != 3 }},
		"partition 19 does not hold": {lie: func(c bench.Request, won bool) bool { return won != (c.Partition == 19) }},
		"partition 99 was decided":   {lie: honest, tamper: func(m map[int32][]byte) { delete(m, 99) }},
		"nobody asked to commit it":  {lie: honest, tamper: func(m map[int32][]byte) { m[100] = nil }},
	} {
		ledger := &memory{manifests: map[int32][]byte{}, lie: c.lie}
		round := bench.NewRound(ledger, 100)
		sample, err := round.Run(t.Context(), t.Context(), 8)
		require.NoError(t, err)
		require.Len(t, sample.Calls, 110)
		require.Len(t, ledger.manifests[0], 100)
		if c.tamper != nil {
			c.tamper(ledger.manifests)
		}
		if err := round.Check(t.Context()); want == "" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, want)
		}
	}
}

func TestFiguresLeaveOutTheTimeBetweenSamples(t *testing.T) {
	var total bench.Sample
	for half := range time.Duration(2) {
		sample := bench.Sample{Started: time.Unix(int64(half), 0), Elapsed: 250 * time.Millisecond}
		for i := range time.Duration(50) {
			sample.Calls = append(sample.Calls, bench.Call{Ended: (4*i + 10) * time.Millisecond, Took: (50*half + i + 1) * time.Millisecond})
		}
		total.Add(sample)
	}
	require.Equal(t, bench.Figures{Decisions: 100, DecisionsPerSecond: 200, P50Millis: 50, P99Millis: 99}, total.Figures())
	require.Equal(t, 54*time.Millisecond, total.LongestGap())
}

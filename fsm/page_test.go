package fsm

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func contents(table *slotTable) map[int32]slot {
	all := map[int32]slot{}
	for sl := range table.all() {
		all[sl.partition] = *sl
	}
	return all
}

func TestPackedSlotsMatchAPlainMapAndFrozenCopiesNeverChange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var table slotTable
	plain := map[int32]slot{}
	var checks []func()
	for step := range 20_000 {
		sl := slot{partition: random.Int32N(pagePartitions + 20), revision: uint64(step + 1)}
		if step/2500%2 == 0 || random.IntN(3) == 0 { // Pages fill up, and thin out again.
			sl.state, sl.fencingToken, sl.attempt = committed, random.Uint64(), attempt{random.Uint64(), random.Int32(), random.Int32()}
			sl.host = []string{"", "a", fmt.Sprint(step)}[random.IntN(3)]
			if size := []int{0, 1, 100, shortManifestBytes, shortManifestBytes + 1}[random.IntN(5)]; size > 0 {
				sl.manifest = bytes.Repeat([]byte{byte(step)}, size)
			}
		}
		plain[sl.partition] = sl
		sl.manifest = bytes.Clone(sl.manifest)
		stored, wanted := table.put(sl), plain[sl.partition]
		clear(sl.manifest) // It lies in a log entry, which the table must not keep.
		require.Equal(t, wanted, table.get(sl.partition))
		if step%200 == 0 {
			frozen, then := table.freeze(), maps.Clone(plain)
			checks = append(checks, func() {
				require.Equal(t, then, contents(&frozen))
				require.Equal(t, wanted, stored)
			})
		}
	}
	for _, check := range checks {
		check()
	}
	for _, p := range table.pages.Scan {
		require.LessOrEqual(t, len(p.short), 2*pagePartitions*shortManifestBytes)
	}
}

func TestCommittedPartitionTakesAtMost64BytesBeyondItsManifest(t *testing.T) {
	const partitions, manifestBytes = 200_000, 100
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	for name, order := range map[string]func(int) int{"in order": func(i int) int { return i }, "scattered": func(i int) int { return i * 7919 % partitions }} {
		before, table := heap(), &slotTable{}
		for i := range partitions {
			table.put(slot{partition: int32(order(i)), state: committed, revision: 1, host: fmt.Sprint("worker-", i%500), manifest: make([]byte, manifestBytes)})
		}
		each := (heap()-before)/partitions - manifestBytes
		require.EqualValues(t, partitions, table.count[committed])
		require.LessOrEqual(t, each, int64(64), name)
		t.Log(name, each)
	}
}

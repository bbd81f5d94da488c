package cli

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	garbageBytes  = 48 << 20
	maxGCPercent  = 400
	gcTuningPause = 100 * time.Millisecond
)

// tuneCollector lets garbage grow in proportion to the memory that a collection has to scan, not to the whole heap. Most of
// a server's heap is slots, which need no scanning, and by default Go would let the heap grow to twice their size.
func tuneCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"}}
	for inForce := 100; ctx.Err() == nil; time.Sleep(gcTuningPause) {
		metrics.Read(heap)
		live, scanned := max(heap[0].Value.Uint64(), 1), heap[1].Value.Uint64()
		percent := int(min(1+100*max(garbageBytes, scanned)/live, maxGCPercent))
		if 4*percent < 3*inForce || 3*percent > 4*inForce { // Skip small changes, since each one stops the world.
			debug.SetGCPercent(percent)
			inForce = percent
		}
	}
}

package cluster

import (
	"context"
	"io"
	"time"
)

const (
	paceBytes = 256 << 10
	// restRatio leaves most of the time to the calls. maxRest keeps a starved server's snapshot ahead of its log.
	restRatio = 4
	maxRest   = 5 * time.Millisecond
)

// pacedWriter spreads out a snapshot, which would otherwise take a core and the disk from the calls. It hurries once
// the node is stopping.
type pacedWriter struct {
	to      io.Writer
	life    context.Context
	since   time.Time
	written int
}

func (w *pacedWriter) Write(data []byte) (int, error) {
	n, err := w.to.Write(data)
	if w.written += n; w.written >= paceBytes && w.life.Err() == nil {
		time.Sleep(min(restRatio*time.Since(w.since), maxRest))
		w.written, w.since = 0, time.Now()
	}
	return n, err
}

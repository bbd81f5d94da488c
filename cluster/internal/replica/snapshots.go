package replica

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/gavel/gavel/cluster/internal/consensus"
	"github.com/gavel/gavel/cluster/internal/poll"
	"github.com/gavel/gavel/fsm"
)

const (
	snapshotBufferBytes = 64 << 10
	compactionInterval  = 250 * time.Millisecond

	paceBytes = 256 << 10
	// restRatio leaves most of the time to the calls. maxRest keeps the snapshot of a server that is short of CPU from falling
	// behind the growth of its log.
	restRatio = 4
	maxRest   = 5 * time.Millisecond
)

// CompactLog takes a snapshot whenever the log has outgrown both minBytes and the state. That bounds the disk that the
// log takes, and the share of time spent on snapshots.
func (s *State) CompactLog(ctx context.Context, raft *consensus.Server, minBytes int64, logger hclog.Logger) {
	poll.Every(ctx, compactionInterval, func() {
		s.mu.RLock()
		log := s.unsnapshotted
		s.mu.RUnlock()
		if log.bytes < max(minBytes, s.Bytes()) {
			return
		}
		// Keep the last quarter, so that a follower that is a little behind needs no snapshot.
		if err := raft.Snapshot(uint64(log.entries / 4)); err != nil && ctx.Err() == nil {
			logger.Warn("a snapshot was not taken, so the log stays until the next", "error", err)
		}
	})
}

// Snapshot implements [consensus.StateMachine].
func (s *State) Snapshot() (save func(io.Writer) error, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	frozen := s.state.Snapshot()
	s.unsnapshotted = logSize{}
	return func(to io.Writer) error {
		buffered := bufio.NewWriterSize(&pacedWriter{to: to, life: s.life, since: time.Now()}, snapshotBufferBytes)
		return cmp.Or(frozen.Save(buffered), buffered.Flush())
	}, s.broken
}

// Restore implements [consensus.StateMachine].
func (s *State) Restore(from io.Reader) error {
	state, err := fsm.Restore(bufio.NewReaderSize(from, snapshotBufferBytes))
	if err != nil {
		return err
	} else if err := s.features.Check(state); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state, s.index, s.unsnapshotted = state, 0, logSize{}
	s.announce()
	return nil
}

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

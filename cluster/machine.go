package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
)

// entryOverheadBytes is roughly what the log store adds to each entry.
const entryOverheadBytes = 128

// machine is the state as Raft drives it, with the lock that lets others read it.
type machine struct {
	halt func(error)

	mu    sync.RWMutex
	state *fsm.State
	// index is that of the last entry applied. It is 0 after a restore, which is not told its own.
	index uint64
	// broken is why an entry could not be applied. No later one is.
	broken error
	// changed is closed, and replaced, whenever the state moves.
	changed chan struct{}
	// unsnapshotted is the log since the last snapshot.
	unsnapshotted logSize
}

type logSize struct {
	entries, bytes int64
}

func newMachine(halt func(error)) *machine {
	return &machine{halt: halt, state: &fsm.State{}, changed: make(chan struct{})}
}

// Apply returns []fsm.Answer, or an error.
func (m *machine) Apply(log *raft.Log) any {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.broken != nil {
		return m.broken
	}
	answers, err := m.state.Apply(log.Data)
	if err != nil {
		m.broken = fmt.Errorf("%s, index %d: %w", databaseFile, log.Index, err)
		m.halt(m.broken)
		return m.broken
	}
	m.index = log.Index
	m.unsnapshotted.entries++
	m.unsnapshotted.bytes += int64(len(log.Data)) + entryOverheadBytes
	m.announce()
	return answers
}

func (m *machine) announce() {
	close(m.changed)
	m.changed = make(chan struct{})
}

func (m *machine) Snapshot() (raft.FSMSnapshot, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.broken != nil {
		return nil, m.broken
	}
	m.unsnapshotted = logSize{}
	return snapshot{m.state.Snapshot()}, nil
}

func (m *machine) Restore(from io.ReadCloser) error {
	state, err := fsm.Restore(from)
	if err != nil {
		err = fmt.Errorf("%s: %w", snapshotsDir, err)
		m.halt(err)
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state, m.index, m.unsnapshotted = state, 0, logSize{}
	m.announce()
	return nil
}

type snapshot struct{ *fsm.Snapshot }

func (s snapshot) Persist(sink raft.SnapshotSink) error { return s.Save(sink) }
func (snapshot) Release()                               {}

func (m *machine) hash() (index uint64, hash string, err error) {
	m.mu.Lock()
	index, frozen := m.index, m.state.Snapshot()
	m.mu.Unlock()
	if index == 0 {
		return 0, "", nil
	}
	digest := sha256.New()
	err = frozen.Save(digest)
	return index, hex.EncodeToString(digest.Sum(nil)), err
}

// read answers a read, once what it watches has changed or its patience has ended.
func (m *machine) read(ctx, patience context.Context, call *gavelv1.Call) (fsm.Answer, error) {
	for {
		m.mu.RLock()
		if err := errors.Join(m.broken, ctx.Err()); err != nil {
			m.mu.RUnlock()
			return fsm.Answer{}, err
		}
		if patience.Err() != nil || !m.state.Unchanged(call) {
			defer m.mu.RUnlock()
			return m.state.Read(call), nil
		}
		changed := m.changed
		m.mu.RUnlock()
		select {
		case <-changed:
		case <-patience.Done():
		}
	}
}

func (m *machine) leases() []*fsm.Lease {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.state.Leases()
}

func (m *machine) due(now time.Time) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.state.Due(now.UnixNano())
}

// agents is by host.
func (m *machine) agents() map[string]fsm.RecordedAgent {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return maps.Collect(m.state.Agents())
}

func (m *machine) sizes() (stateBytes int64, unsnapshotted logSize) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.state.Bytes(), m.unsnapshotted
}

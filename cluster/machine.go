package cluster

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
)

const (
	// entryOverheadBytes is roughly what the log store adds to each entry.
	entryOverheadBytes  = 128
	lookInterval        = 25 * time.Microsecond
	snapshotBufferBytes = 64 << 10
)

// machine is the state as Raft drives it, with the lock that lets others read it.
type machine struct {
	features fsm.Features
	life     context.Context
	halt     func(error)
	// level is the state's, for those who cannot wait for the lock.
	level    atomic.Uint32
	watchers atomic.Int64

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

func newMachine(life context.Context, features fsm.Features, halt func(error)) *machine {
	m := &machine{features: features, life: life, halt: halt, state: &fsm.State{}, changed: make(chan struct{})}
	m.level.Store(m.state.Level())
	return m
}

// Apply returns []fsm.Answer, or an error.
func (m *machine) Apply(log *raft.Log) any {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.broken != nil {
		return m.broken
	}
	answers, err := m.state.Apply(log.Data)
	if err = cmp.Or(err, m.features.Check(m.state)); err != nil {
		m.broken = unusable(databaseFile, fmt.Errorf("index %d: %w", log.Index, err))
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
	m.level.Store(m.state.Level())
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
	return snapshot{m.state.Snapshot(), m.life}, nil
}

func (m *machine) Restore(from io.ReadCloser) error {
	state, err := fsm.Restore(bufio.NewReaderSize(from, snapshotBufferBytes))
	if err == nil {
		err = m.features.Check(state)
	}
	if err != nil {
		err = unusable(snapshotFile(from), err)
		m.halt(err)
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state, m.index, m.unsnapshotted = state, 0, logSize{}
	m.announce()
	return nil
}

type snapshot struct {
	*fsm.Snapshot
	life context.Context
}

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	buffered := bufio.NewWriterSize(&pacedWriter{to: sink, life: s.life, since: time.Now()}, snapshotBufferBytes)
	return cmp.Or(s.Save(buffered), buffered.Flush())
}
func (snapshot) Release() {}

func (m *machine) freeze() (_ *fsm.Snapshot, index uint64, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state.Snapshot(), m.index, m.broken
}

func (m *machine) hash() (index uint64, hash string, err error) {
	frozen, index, err := m.freeze()
	if index == 0 || err != nil {
		return 0, "", err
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
		m.await(patience, changed)
	}
}

// await slows each watcher as they grow many, so that all together look at the state at a bounded rate.
func (m *machine) await(patience context.Context, changed <-chan struct{}) {
	soonest := time.Now().Add(time.Duration(m.watchers.Add(1)) * lookInterval)
	defer m.watchers.Add(-1)
	select {
	case <-changed:
		time.Sleep(time.Until(soonest))
	case <-patience.Done():
	}
}

func (m *machine) wasRemoved(id string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.state.WasRemoved(id)
}

func (m *machine) census() fsm.Census {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.state.Census()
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

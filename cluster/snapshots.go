package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/gavel/gavel/internal/durable"
)

const (
	writeSnapshot = "write a snapshot"
	// The log's syncs would wait behind one large sync at the end.
	syncEveryBytes = 4 << 20
)

// haltingSnapshots treats a snapshot that cannot be written like an entry that cannot. Otherwise the log would grow
// until the disk is full, or the leader would send its snapshot for ever.
type haltingSnapshots struct {
	raft.SnapshotStore
	store *store
	dir   string
}

func (s haltingSnapshots) Create(_ raft.SnapshotVersion, index, term uint64, servers raft.Configuration, serversIndex uint64, _ raft.Transport) (raft.SnapshotSink, error) {
	sink := &haltingSink{haltingSnapshots: s, index: index}
	err := s.store.write(writeSnapshot, func() (err error) {
		sink.SnapshotSink, err = createSnapshot(s.SnapshotStore, &raft.SnapshotMeta{Index: index, Term: term, Configuration: servers, ConfigurationIndex: serversIndex})
		return err
	})
	return sink, err
}

// openSnapshot tells Restore which snapshot it is reading.
type openSnapshot struct {
	io.ReadCloser
	meta *raft.SnapshotMeta
}

func (s haltingSnapshots) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta, content, err := s.SnapshotStore.Open(id)
	if err == nil && !intact(meta) {
		err = errors.Join(errWrongMeta, content.Close())
	}
	if err != nil {
		if stored, _ := s.List(); len(stored) == 0 || stored[0].ID == id { // Else a newer one has just replaced it.
			s.store.fail(unusable(filepath.Join(snapshotsDir, id), fmt.Errorf("it is damaged: %w", err)))
		}
		return nil, nil, err
	}
	return meta, openSnapshot{ReadCloser: content, meta: meta}, nil
}

// metaOf takes what Raft gives to Restore.
func metaOf(from io.ReadCloser) *raft.SnapshotMeta {
	if wrapper, ok := from.(raft.ReadCloserWrapper); ok {
		from = wrapper.WrappedReadCloser()
	}
	open, _ := from.(openSnapshot)
	return cmp.Or(open.meta, &raft.SnapshotMeta{})
}

func snapshotFile(from io.ReadCloser) string {
	return filepath.Join(snapshotsDir, metaOf(from).ID)
}

type haltingSink struct {
	raft.SnapshotSink
	haltingSnapshots
	index    uint64
	unsynced int
}

func (s *haltingSink) Write(data []byte) (n int, err error) {
	err = s.store.write(writeSnapshot, func() (err error) {
		n, err = s.SnapshotSink.Write(data)
		if s.unsynced += n; err == nil && s.unsynced >= syncEveryBytes {
			s.unsynced, err = 0, durable.Sync(filepath.Join(s.dir, s.ID()+".tmp", "state.bin"))
		}
		return err
	})
	return n, err
}

func (s *haltingSink) Close() error {
	err := s.store.write(writeSnapshot, s.SnapshotSink.Close)
	if err != nil {
		_ = s.Cancel() // It closes the file, if Close was never tried.
		return err
	}
	// Raft would take this one for its newest, and could then never bring a follower up to date.
	if stored, _ := s.List(); len(stored) > 0 && stored[0].Index > s.index {
		return errors.New("the leader's snapshot has overtaken it")
	}
	return nil
}

// pruningMachine drops the entries that a snapshot has overruled. Raft keeps them, and would hand them out as
// committed if this server came to lead.
type pruningMachine struct {
	raft.FSM
	logs  raft.LogStore
	store *store
}

// Restore also runs at each start, which covers a crash between storing a snapshot and pruning.
func (m pruningMachine) Restore(from io.ReadCloser) error {
	if err := m.FSM.Restore(from); err != nil {
		return err
	}
	// Raft must learn that the state has moved. A failure halts the node, which can then never lead.
	_ = m.store.write("drop the log before a snapshot", func() error { return m.prune(metaOf(from)) })
	return nil
}

// prune never touches an entry after the snapshot, since the leader may have counted it.
func (m pruningMachine) prune(restored *raft.SnapshotMeta) error {
	var last raft.Log
	if err := m.logs.GetLog(restored.Index, &last); err != nil && !errors.Is(err, raft.ErrLogNotFound) {
		return err
	}
	if last.Term == restored.Term {
		return nil // Logs that agree on an entry agree on all before it.
	}
	return m.logs.DeleteRange(0, restored.Index)
}

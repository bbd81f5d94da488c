package cluster

import (
	"errors"
	"io"

	"github.com/hashicorp/raft"
)

const writeSnapshot = "write a snapshot"

// haltingSnapshots treats a snapshot that cannot be written like an entry that cannot. Otherwise the log would grow
// until the disk is full, or the leader would send its snapshot for ever.
type haltingSnapshots struct {
	raft.SnapshotStore
	store *store
}

func (s haltingSnapshots) Create(version raft.SnapshotVersion, index, term uint64, servers raft.Configuration, serversIndex uint64, via raft.Transport) (raft.SnapshotSink, error) {
	sink := haltingSink{store: s.store}
	err := s.store.write(writeSnapshot, func() (err error) {
		sink.SnapshotSink, err = s.SnapshotStore.Create(version, index, term, servers, serversIndex, via)
		return err
	})
	return sink, err
}

type haltingSink struct {
	raft.SnapshotSink
	store *store
}

func (s haltingSink) Write(data []byte) (n int, err error) {
	err = s.store.write(writeSnapshot, func() (err error) {
		n, err = s.SnapshotSink.Write(data)
		return err
	})
	return n, err
}

func (s haltingSink) Close() error {
	err := s.store.write(writeSnapshot, s.SnapshotSink.Close)
	if err != nil {
		_ = s.Cancel() // It closes the file, if Close was never tried.
	}
	return err
}

// pruningMachine drops the entries that a snapshot has overruled. Raft keeps them, and would hand them out as
// committed if this server came to lead.
type pruningMachine struct {
	raft.FSM
	logs      raft.LogStore
	snapshots haltingSnapshots
}

// Restore also runs at each start, which covers a crash between storing a snapshot and pruning.
func (m pruningMachine) Restore(from io.ReadCloser) error {
	if err := m.FSM.Restore(from); err != nil {
		return err
	}
	// Raft must learn that the state has moved. A failure halts the node, which can then never lead.
	_ = m.snapshots.store.write("drop the log before a snapshot", m.prune)
	return nil
}

// prune never touches an entry after the snapshot, since the leader may have counted it.
func (m pruningMachine) prune() error {
	snapshots, err := m.snapshots.List()
	if err != nil || len(snapshots) == 0 {
		return err
	}
	newest := snapshots[0]
	var last raft.Log
	if err := m.logs.GetLog(newest.Index, &last); err != nil && !errors.Is(err, raft.ErrLogNotFound) {
		return err
	}
	if last.Term == newest.Term {
		return nil // Logs that agree on an entry agree on all before it.
	}
	return m.logs.DeleteRange(0, newest.Index)
}

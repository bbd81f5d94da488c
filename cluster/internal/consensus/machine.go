package consensus

import (
	"fmt"
	"io"

	"github.com/hashicorp/raft"
)

// StateMachine is what the log drives, one call at a time. An error from Apply or Restore halts the server.
type StateMachine interface {
	Apply(index uint64, entry []byte) (result any, _ error)
	// Snapshot freezes the state. It is saved while later entries are applied.
	Snapshot() (save func(io.Writer) error, _ error)
	Restore(io.Reader) error
}

// machine is a StateMachine as the library drives it.
type machine struct {
	state StateMachine
	log   raft.LogStore
	disk  *haltingDisk
}

func (m machine) Apply(entry *raft.Log) any {
	result, err := m.state.Apply(entry.Index, entry.Data)
	if err != nil {
		m.disk.fail(&DamageError{Cause: fmt.Errorf("index %d: %w", entry.Index, err)})
		return err
	}
	return result
}

func (m machine) Snapshot() (raft.FSMSnapshot, error) {
	save, err := m.state.Snapshot()
	return frozenState(save), err
}

// Restore runs once the snapshot is on the disk, and while the library's main loop waits.
func (m machine) Restore(from io.ReadCloser) error {
	meta := from.(raft.ReadCloserWrapper).WrappedReadCloser().(openSnapshot).meta
	if err := m.state.Restore(from); err != nil {
		m.disk.fail(&DamageError{Snapshot: meta.ID, Cause: err})
		return err
	}
	// The library must learn that the state was restored, so a failure here is not returned. It halts the server, which can then
	// never lead.
	_ = m.disk.write("drop the log before a snapshot", func() error { return dropOverruled(m.log, meta) })
	return nil
}

type frozenState func(io.Writer) error

func (save frozenState) Persist(sink raft.SnapshotSink) error { return save(sink) }
func (frozenState) Release()                                  {}

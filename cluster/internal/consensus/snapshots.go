package consensus

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/hashicorp/raft"
)

const writeSnapshot = "write a snapshot"

// haltingSnapshots treats a snapshot that cannot be written like an entry that cannot. Otherwise the log would grow
// until the disk is full, or the leader would send its snapshot for ever.
type haltingSnapshots struct{ *haltingDisk }

func (s haltingSnapshots) Create(version raft.SnapshotVersion, index, term uint64, servers raft.Configuration, serversIndex uint64, via raft.Transport) (raft.SnapshotSink, error) {
	sink := &haltingSink{disk: s.haltingDisk, index: index}
	return sink, s.write(writeSnapshot, func() (err error) {
		sink.SnapshotSink, err = s.Disk.Create(version, index, term, servers, serversIndex, via)
		return err
	})
}

// openSnapshot tells [machine.Restore] which snapshot it is reading.
type openSnapshot struct {
	io.ReadCloser
	meta *raft.SnapshotMeta
}

func (s haltingSnapshots) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta, content, err := s.Disk.Open(id)
	if err != nil {
		if stored, _ := s.List(); len(stored) == 0 || stored[0].ID == id { // Else a newer one has just replaced it.
			s.fail(&DamageError{Snapshot: id, Cause: fmt.Errorf("it is damaged: %w", err)})
		}
		return nil, nil, err
	}
	return meta, openSnapshot{ReadCloser: content, meta: meta}, nil
}

type haltingSink struct {
	raft.SnapshotSink
	disk  *haltingDisk
	index uint64
}

func (s *haltingSink) Write(data []byte) (n int, err error) {
	err = s.disk.write(writeSnapshot, func() (err error) {
		n, err = s.SnapshotSink.Write(data)
		return err
	})
	return n, err
}

func (s *haltingSink) Close() error {
	if err := s.disk.write(writeSnapshot, s.SnapshotSink.Close); err != nil {
		_ = s.Cancel() // It closes the file, if Close was never tried.
		return err
	}
	// The library would treat this older snapshot as its newest, and could then never bring a follower up to date.
	if stored, _ := s.disk.List(); len(stored) > 0 && stored[0].Index > s.index {
		return errors.New("this snapshot was overtaken by a newer one from the leader")
	}
	return nil
}

// Overruled tells whether the entries after a snapshot belong to a history that conflicts with the snapshot. Logs that agree on an
// entry agree on all before it, and terms never fall along a log.
func Overruled(log raft.LogStore, snapshot *raft.SnapshotMeta) (bool, error) {
	last, lastErr := termAt(log, snapshot.Index)
	next, nextErr := termAt(log, snapshot.Index+1)
	return last != 0 && last != snapshot.Term || next != 0 && next < snapshot.Term, cmp.Or(lastErr, nextErr)
}

// termAt is zero if the log has no such entry.
func termAt(log raft.LogStore, index uint64) (uint64, error) {
	var entry raft.Log
	if err := log.GetLog(index, &entry); !errors.Is(err, raft.ErrLogNotFound) {
		return entry.Term, err
	}
	return 0, nil
}

// dropOverruled keeps only the entries that are known to be of the snapshot's history. The library would keep the others too, take
// its members from them, and send them out as committed if this server came to lead.
func dropOverruled(log raft.LogStore, snapshot *raft.SnapshotMeta) error {
	overruled, err := Overruled(log, snapshot)
	term, termErr := termAt(log, snapshot.Index)
	last, lastErr := log.LastIndex()
	switch err := cmp.Or(err, termErr, lastErr); {
	case err != nil:
		return err
	case overruled:
		return log.DeleteRange(0, last)
	case term != snapshot.Term: // Nothing ties the entries before the snapshot to it.
		return log.DeleteRange(0, snapshot.Index)
	}
	return nil
}

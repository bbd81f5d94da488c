package consensus

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"github.com/prometheus/client_golang/prometheus"
)

// The keys under which the library stores its term and its vote.
const (
	termKey      = "CurrentTerm"
	voteTermKey  = "LastVoteTerm"
	candidateKey = "LastVoteCand"
)

const deletedAtOnce = 1000

// Disk holds a server's log, term, vote and newest snapshot. Each write happens whole or not at all, and is synced when it
// returns. A snapshot is one such write, which happens when its sink is closed.
type Disk interface {
	raft.LogStore
	raft.StableStore
	raft.SnapshotStore
}

// IsMissingKey recognizes a [Disk]'s error for a key that was never set. Like the library, it goes by the error's text.
func IsMissingKey(err error) bool {
	return err != nil && err.Error() == "not found"
}

// DamageError is stored data that the server cannot use.
type DamageError struct {
	// Snapshot is the id of the damaged snapshot. It is empty if the damage is in the log.
	Snapshot string
	Cause    error
}

func (e *DamageError) Error() string { return e.Cause.Error() }
func (e *DamageError) Unwrap() error { return e.Cause }

// haltingDisk halts the server at the first write that fails, and tries no further write, since what the disk holds after a failed
// sync is unknown.
type haltingDisk struct {
	Disk
	halt func(error)
	// seconds may be nil.
	seconds prometheus.Observer
	failure atomic.Pointer[error]
	// appendingSince is nil unless entries are being written.
	appendingSince atomic.Pointer[time.Time]
	// voteTerm holds a vote's term until Set has stored the vote's candidate. Only the library's main loop uses it.
	voteTerm uint64
}

func (d *haltingDisk) write(what string, do func() error) error {
	if failure := d.failure.Load(); failure != nil {
		return *failure
	}
	err := do()
	if err != nil {
		err = fmt.Errorf("cannot %s: %w", what, err)
		d.fail(err)
	}
	return err
}

func (d *haltingDisk) fail(err error) {
	d.failure.Store(&err)
	d.halt(err)
}

func (d *haltingDisk) failed() bool {
	return d.failure.Load() != nil
}

// GetLog halts the server at an entry that it cannot trust. The library would panic at an error, so it gets a placeholder that
// matches no real entry and cannot be applied. The transport sends nothing once the disk has failed.
func (d *haltingDisk) GetLog(index uint64, log *raft.Log) error {
	err := d.Disk.GetLog(index, log)
	if err == nil || errors.Is(err, raft.ErrLogNotFound) {
		return err
	}
	d.fail(&DamageError{Cause: err})
	*log = untrustedEntry(index)
	return nil
}

func untrustedEntry(index uint64) raft.Log {
	return raft.Log{Index: index, Type: raft.LogCommand}
}

func (d *haltingDisk) StoreLog(log *raft.Log) error {
	return d.StoreLogs([]*raft.Log{log})
}

func (d *haltingDisk) StoreLogs(logs []*raft.Log) error {
	if d.seconds != nil {
		defer prometheus.NewTimer(d.seconds).ObserveDuration()
	}
	d.appendingSince.Store(new(time.Now()))
	defer d.appendingSince.Store(nil)
	return d.write("write the log", func() error { return d.Disk.StoreLogs(logs) })
}

// appendingFor is how long the log has been waiting for the disk.
func (d *haltingDisk) appendingFor() time.Duration {
	if since := d.appendingSince.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// DeleteRange deletes from the start of the log in small steps, since new entries and heartbeats wait for each write. A range that
// reaches the end of the log is deleted in one step, or a crash would leave a gap.
func (d *haltingDisk) DeleteRange(first, last uint64) error {
	return d.write("shorten the log", func() error {
		for {
			oldest, oldestErr := d.FirstIndex()
			newest, newestErr := d.LastIndex()
			if err := errors.Join(oldestErr, newestErr); err != nil {
				return err
			} else if first > oldest || last >= newest || oldest+deletedAtOnce > last {
				return d.Disk.DeleteRange(first, last)
			} else if err := d.Disk.DeleteRange(oldest, oldest+deletedAtOnce-1); err != nil {
				return err
			}
			first = 0
		}
	})
}

func (d *haltingDisk) SetUint64(key []byte, value uint64) error {
	if string(key) == voteTermKey {
		d.voteTerm = value
		return nil
	}
	err := d.write("store the term", func() error { return d.Disk.SetUint64(key, value) })
	if string(key) == termKey {
		// The error is hidden because the library would panic, and kill a driver that embeds the server. That is safe, since the
		// server can do nothing in a term that it failed to store: to vote, to lead or to accept an entry takes another write, which
		// fails.
		return nil
	}
	return err
}

// Set stores a vote's candidate before its term. In the library's order, a crash between the two writes would give the previous
// term's candidate a vote in the new term, however short its log. In this order, a crash only changes the vote of a term that is
// over.
func (d *haltingDisk) Set(key, value []byte) error {
	return d.write("store a vote", func() error {
		if err := d.Disk.Set(key, value); err != nil || string(key) != candidateKey {
			return err
		}
		return d.Disk.SetUint64([]byte(voteTermKey), d.voteTerm)
	})
}

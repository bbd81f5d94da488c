package cluster

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"github.com/prometheus/client_golang/prometheus"
)

// The keys under which Raft stores its term and its vote.
const (
	termKey      = "CurrentTerm"
	voteTermKey  = "LastVoteTerm"
	candidateKey = "LastVoteCand"
)

const deletedAtOnce = 1000

type database interface {
	raft.LogStore
	raft.StableStore
}

// store is the log and the votes as Raft writes them. The first write that fails halts the node, and no other is
// tried: after a failed sync, nothing says what the disk holds.
type store struct {
	database
	halt func(error)
	// seconds may be nil.
	seconds prometheus.Observer
	failure atomic.Pointer[error]
	// appendingSince is nil unless entries are being written.
	appendingSince atomic.Pointer[time.Time]
	// voteTerm waits here for its candidate. Only Raft's main loop uses it.
	voteTerm uint64
}

func (s *store) write(what string, do func() error) error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	err := do()
	if err != nil {
		err = fmt.Errorf("cannot %s: %w", what, err)
		s.fail(err)
	}
	return err
}

func (s *store) fail(err error) {
	s.failure.Store(&err)
	s.halt(err)
}

func (s *store) failed() bool {
	return s.failure.Load() != nil
}

// GetLog halts the node at an entry that it cannot trust. Raft would panic at an error, so it gets an entry that matches
// none and cannot be applied. The transport sends nothing once the store has failed.
func (s *store) GetLog(index uint64, log *raft.Log) error {
	err := s.database.GetLog(index, log)
	if err == nil || errors.Is(err, raft.ErrLogNotFound) {
		return err
	}
	s.fail(unusable(databaseFile, err))
	*log = untrustedEntry(index)
	return nil
}

func untrustedEntry(index uint64) raft.Log {
	return raft.Log{Index: index, Type: raft.LogCommand}
}

func (s *store) StoreLog(log *raft.Log) error {
	return s.StoreLogs([]*raft.Log{log})
}

func (s *store) StoreLogs(logs []*raft.Log) error {
	if s.seconds != nil {
		defer prometheus.NewTimer(s.seconds).ObserveDuration()
	}
	s.appendingSince.Store(new(time.Now()))
	defer s.appendingSince.Store(nil)
	return s.write("write the log", func() error { return s.database.StoreLogs(logs) })
}

// appendingFor is how long the log has been waiting for the disk.
func (s *store) appendingFor() time.Duration {
	if since := s.appendingSince.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// DeleteRange takes the start off the log a little at a time, since new entries and heartbeats wait for each write.
// The end must go in one step, or a crash would leave a gap.
func (s *store) DeleteRange(first, last uint64) error {
	return s.write("shorten the log", func() error {
		for {
			oldest, oldestErr := s.FirstIndex()
			newest, newestErr := s.LastIndex()
			if err := errors.Join(oldestErr, newestErr); err != nil {
				return err
			} else if first > oldest || last >= newest || oldest+deletedAtOnce > last {
				return s.database.DeleteRange(first, last)
			} else if err := s.database.DeleteRange(oldest, oldest+deletedAtOnce-1); err != nil {
				return err
			}
			first = 0
		}
	})
}

func (s *store) SetUint64(key []byte, value uint64) error {
	if string(key) == voteTermKey {
		s.voteTerm = value
		return nil
	}
	err := s.write("store the term", func() error { return s.database.SetUint64(key, value) })
	if string(key) == termKey {
		// Raft would panic, and kill a driver that embeds the node. It can do nothing in a term that it failed to
		// store: to vote, to lead or to accept an entry takes another write.
		return nil
	}
	return err
}

// Set stores a vote's candidate before its term. Raft asks for the opposite, where a crash between the two gives the
// last term's candidate a vote in this one, however short its log. This way it leaves a vote in a term that is over.
func (s *store) Set(key, value []byte) error {
	return s.write("store a vote", func() error {
		if err := s.database.Set(key, value); err != nil || string(key) != candidateKey {
			return err
		}
		return s.database.SetUint64([]byte(voteTermKey), s.voteTerm)
	})
}

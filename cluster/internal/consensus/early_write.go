package consensus

import (
	"math"
	"slices"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// neverStored is an index that marks a request from [inbox.resetLogEnd], whose entries must not be written.
const neverStored = math.MaxUint64

// earlyLog lets a leader write its own entry while the followers write theirs, which halves the syncs that a call waits for. The
// library treats the entry as stored as soon as StoreLogs returns. That alone commits nothing, because:
//
//   - a write is early only while a majority needs a follower, and the library hears of no follower's copy before [earlyLog.await];
//   - every other write waits for the early one, and a server writes a new term before it accepts another leader's entries, or votes.
type earlyLog struct {
	raft.LogStore
	raft.StableStore
	// leadsOthers tells whether this server leads, and is not the only voter.
	leadsOthers func() bool
	// last is the last write that was begun this way, or nil.
	last atomic.Pointer[earlyWrite]
}

type earlyWrite struct {
	logs []*raft.Log
	done chan struct{}
	err  error
}

func (w *earlyWrite) has(index uint64) bool {
	return w != nil && index >= w.logs[0].Index && index-w.logs[0].Index < uint64(len(w.logs))
}

// await returns once the log up to an index is on this server's disk.
func (l *earlyLog) await(index uint64) error {
	w := l.last.Load()
	if w == nil || index < w.logs[0].Index {
		return nil
	}
	<-w.done
	return w.err
}

// settle waits for the early write. It keeps a failed one, so that await and GetLog see the failure. The disk beneath has then
// halted, and refuses all other writes.
func (l *earlyLog) settle() error {
	w := l.last.Load()
	if w == nil {
		return nil
	}
	if <-w.done; w.err == nil {
		l.last.CompareAndSwap(w, nil)
	}
	return w.err
}

func (l *earlyLog) StoreLog(log *raft.Log) error {
	return l.StoreLogs([]*raft.Log{log})
}

func (l *earlyLog) StoreLogs(logs []*raft.Log) error {
	if logs[0].Index == neverStored {
		return nil
	} else if err := l.settle(); err != nil {
		return err
	}
	// A change of members can leave this server as the only voter.
	if !l.leadsOthers() || slices.ContainsFunc(logs, func(log *raft.Log) bool { return log.Type != raft.LogCommand }) {
		return l.LogStore.StoreLogs(logs)
	}
	w := &earlyWrite{logs: logs, done: make(chan struct{})}
	l.last.Store(w)
	go func() {
		defer close(w.done)
		w.err = l.LogStore.StoreLogs(logs)
	}()
	return nil
}

// GetLog gives a placeholder for an entry whose early write failed, like [haltingDisk.GetLog]. The library would otherwise tell the
// next leader that this server has the entry.
func (l *earlyLog) GetLog(index uint64, log *raft.Log) error {
	w := l.last.Load()
	if !w.has(index) {
		return l.LogStore.GetLog(index, log)
	}
	*log = *w.logs[index-w.logs[0].Index]
	select {
	case <-w.done:
		if w.err != nil {
			*log = untrustedEntry(index)
		}
	default:
	}
	return nil
}

func (l *earlyLog) LastIndex() (uint64, error) {
	_ = l.settle()
	return l.LogStore.LastIndex()
}

func (l *earlyLog) DeleteRange(first, last uint64) error {
	_ = l.settle()
	return l.LogStore.DeleteRange(first, last)
}

func (l *earlyLog) Set(key, value []byte) error {
	_ = l.settle()
	return l.StableStore.Set(key, value)
}

func (l *earlyLog) SetUint64(key []byte, value uint64) error {
	_ = l.settle()
	return l.StableStore.SetUint64(key, value)
}

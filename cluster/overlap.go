package cluster

import (
	"slices"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// overlapped lets a leader write its own entry while the followers write theirs, which halves the syncs that a call
// waits for. Raft takes the entry for stored as soon as StoreLogs returns. That decides nothing by itself, because:
//
//   - it is done only while a majority needs a follower, and Raft hears of no follower's copy before [overlapped.await];
//   - every other write waits for it, and a server writes a new term before it answers any other leader or candidate.
type overlapped struct {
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
func (o *overlapped) await(index uint64) error {
	w := o.last.Load()
	if w == nil || index < w.logs[0].Index {
		return nil
	}
	<-w.done
	return w.err
}

// settle leaves a write that failed in place, for await and GetLog. The store beneath has halted, and refuses all others.
func (o *overlapped) settle() error {
	w := o.last.Load()
	if w == nil {
		return nil
	}
	if <-w.done; w.err == nil {
		o.last.CompareAndSwap(w, nil)
	}
	return w.err
}

func (o *overlapped) StoreLog(log *raft.Log) error {
	return o.StoreLogs([]*raft.Log{log})
}

func (o *overlapped) StoreLogs(logs []*raft.Log) error {
	if err := o.settle(); err != nil {
		return err
	}
	// A change of members can leave this server as the only voter.
	if !o.leadsOthers() || slices.ContainsFunc(logs, func(log *raft.Log) bool { return log.Type != raft.LogCommand }) {
		return o.LogStore.StoreLogs(logs)
	}
	w := &earlyWrite{logs: logs, done: make(chan struct{})}
	o.last.Store(w)
	go func() {
		defer close(w.done)
		w.err = o.LogStore.StoreLogs(logs)
	}()
	return nil
}

// GetLog gives an entry that was lost as one that matches none, like [store.GetLog]. Raft would otherwise tell the next
// leader that it has it.
func (o *overlapped) GetLog(index uint64, log *raft.Log) error {
	w := o.last.Load()
	if !w.has(index) {
		return o.LogStore.GetLog(index, log)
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

func (o *overlapped) LastIndex() (uint64, error) {
	_ = o.settle()
	return o.LogStore.LastIndex()
}

func (o *overlapped) DeleteRange(first, last uint64) error {
	_ = o.settle()
	return o.LogStore.DeleteRange(first, last)
}

func (o *overlapped) Set(key, value []byte) error {
	_ = o.settle()
	return o.StableStore.Set(key, value)
}

func (o *overlapped) SetUint64(key []byte, value uint64) error {
	_ = o.settle()
	return o.StableStore.SetUint64(key, value)
}

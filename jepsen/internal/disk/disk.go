// Package disk slows and fails another process's writes and syncs, and can undo those writes that it never synced.
// It needs no root: the process hands its own system calls over, by seccomp.
package disk

import (
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// Condition is how a disk behaves. The zero value is healthy.
type Condition struct {
	// SyncDelay is added to each sync. A change of condition ends the wait.
	SyncDelay time.Duration
	// Failing makes each sync fail with an I/O error.
	Failing bool
	// Full refuses each sync, and each write to the log, for want of space.
	Full bool
}

// Disk outlives the processes that use it, one at a time.
type Disk struct {
	mu        sync.Mutex
	condition Condition
	changed   chan struct{}
	refusals  int
	// unsynced has, by path, what each write since the last sync replaced. Only pwrite counts, which is how Bolt writes.
	unsynced map[string][]replaced
}

type replaced struct {
	offset, fileSize int64
	data             []byte
}

// New returns a healthy disk.
func New() *Disk {
	return &Disk{changed: make(chan struct{}), unsynced: map[string][]replaced{}}
}

// Set lasts until the next call.
func (d *Disk) Set(condition Condition) {
	d.mu.Lock()
	defer d.mu.Unlock()
	close(d.changed)
	d.condition, d.changed = condition, make(chan struct{})
}

// Refusals counts the calls that were made to fail.
func (d *Disk) Refusals() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.refusals
}

// LoseUnsynced does to the files what a loss of power may. Their process must be dead.
func (d *Disk) LoseUnsynced() (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for path, writes := range d.unsynced {
		err = errors.Join(err, undo(path, writes))
	}
	clear(d.unsynced)
	return err
}

func undo(path string, writes []replaced) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	for _, old := range slices.Backward(writes) {
		_, failed := file.WriteAt(old.data, old.offset)
		err = errors.Join(err, failed)
	}
	return errors.Join(err, file.Truncate(writes[0].fileSize), file.Close())
}

// Flush forgets the unsynced writes, as if the system had written them to the disk.
func (d *Disk) Flush() {
	d.mu.Lock()
	defer d.mu.Unlock()
	clear(d.unsynced)
}

// beforeWrite and beforeSync return the error that the call is to get, or 0 to let it run.
func (d *Disk) beforeWrite(path string, offset, length int64) syscall.Errno {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.condition.Full {
		d.refusals++
		return syscall.ENOSPC
	}
	file, err := os.Open(path)
	if err != nil {
		return 0 // It was unlinked, so nothing of it would survive a power cut anyway.
	}
	defer file.Close()
	old := replaced{offset: offset, data: make([]byte, length)}
	n, _ := file.ReadAt(old.data, offset)
	old.data = old.data[:n]
	old.fileSize, _ = file.Seek(0, io.SeekEnd)
	d.unsynced[path] = append(d.unsynced[path], old)
	return 0
}

func (d *Disk) beforeSync(path string, exited <-chan struct{}, stillWaiting func() bool) syscall.Errno {
	d.mu.Lock()
	defer d.mu.Unlock()
	if delay, changed := d.condition.SyncDelay, d.changed; delay > 0 {
		d.mu.Unlock()
		select {
		case <-time.After(delay):
		case <-changed:
		case <-exited:
		}
		d.mu.Lock()
	}
	switch {
	case !stillWaiting():
		return syscall.EINTR
	case d.condition.Full:
		d.refusals++
		return syscall.ENOSPC
	case d.condition.Failing:
		d.refusals++
		return syscall.EIO
	}
	delete(d.unsynced, path)
	return 0
}

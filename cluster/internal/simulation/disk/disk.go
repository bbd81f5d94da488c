// Package disk is a model of a server's data directory, for testing/synctest. Each write takes time, can be read before
// it is synced, and is lost if the power is cut before then.
package disk

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/raft"
	"github.com/tidwall/btree"
)

const minSync = 200 * time.Microsecond

var errUnmounted = errors.New("the process has died")

// Kind is a kind of access.
type Kind string

// The kinds of access. All but Read are writes.
const (
	// Append is one entry. AppendMany is more, as when a follower catches up.
	Append     Kind = "append"
	AppendMany Kind = "append-many"
	Delete     Kind = "delete"
	// Value is a term, a part of a vote, or the identity.
	Value    Kind = "value"
	Snapshot Kind = "snapshot"
	Read     Kind = "read"
)

// Contents is what a disk holds at one moment.
type Contents struct {
	Log    *btree.Map[uint64, *raft.Log]
	Values map[string][]byte
	// Snapshots are in order of index.
	Snapshots []*Stored
}

// Stored is a whole snapshot.
type Stored struct {
	raft.SnapshotMeta
	data []byte
}

// Newest has only zeros if there is no snapshot.
func (c Contents) Newest() *Stored {
	if len(c.Snapshots) == 0 {
		return &Stored{}
	}
	return c.Snapshots[len(c.Snapshots)-1]
}

// Disk outlives the processes that use it. Its lock is never held while time passes.
type Disk struct {
	// OnWrite, unless nil, is given the contents whenever entries or a snapshot first appear in them. It must not use the disk.
	OnWrite func(visible Contents, entries []*raft.Log)

	mu              sync.Mutex
	visible, synced Contents
	delays          map[Kind]time.Duration
	full            int
	trap            *Trap
}

// New gives a blank disk.
func New() *Disk {
	blank := Contents{Log: &btree.Map[uint64, *raft.Log]{}, Values: map[string][]byte{}}
	return &Disk{visible: blank, synced: blank, delays: map[Kind]time.Duration{}}
}

// Contents gives what a process would read, and what would survive a loss of power. Neither changes afterwards.
func (d *Disk) Contents() (visible, synced Contents) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.visible, d.synced
}

func (d *Disk) change(do func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	do()
}

// Slow adds up to a delay to each access of some kinds, until undo is called.
func (d *Disk) Slow(delay time.Duration, of ...Kind) (undo func()) {
	add := func(delay time.Duration) {
		for _, kind := range of {
			d.change(func() { d.delays[kind] += delay })
		}
	}
	add(delay)
	return func() { add(-delay) }
}

// Fill makes each write fail, until undo is called.
func (d *Disk) Fill() (undo func()) {
	d.change(func() { d.full++ })
	return func() { d.change(func() { d.full-- }) }
}

// Trap runs a function at one step of a write. Each write has three: before it, before its sync, and after its sync.
type Trap struct {
	Kind Kind
	// Skip is how many steps of that kind pass first.
	Skip int
	Run  func()
}

// SetTrap replaces any other. A trap runs once, and nil is none.
func (d *Disk) SetTrap(trap *Trap) {
	d.change(func() { d.trap = trap })
}

// Mount is one process's use of a disk.
type Mount struct {
	disk *Disk
	// Bolt makes one write at a time, and so does each snapshot's last step.
	database, snapshots chan struct{}
	// The disk's lock guards these. left is what the disk held when the process died.
	left     *Contents
	failed   bool
	accesses int
}

// Mount must be called inside the synctest bubble, once the previous Mount has crashed or is no longer used.
func (d *Disk) Mount() *Mount {
	return &Mount{disk: d, database: make(chan struct{}, 1), snapshots: make(chan struct{}, 1)}
}

// Crash fails every later write, and shows later reads nothing new. If the power stays on, what was not synced is kept,
// since a server syncs at its start.
func (m *Mount) Crash(powerCut bool) {
	d := m.disk
	d.change(func() {
		if m.left != nil {
			return
		} else if powerCut {
			d.visible = d.synced
		}
		d.synced, m.left = d.visible, new(d.visible)
	})
}

// Close is for a process that has ended.
func (m *Mount) Close() error {
	m.Crash(false)
	return nil
}

// Settled tells whether no write has failed, and no access is under way but the writing of a snapshot.
func (m *Mount) Settled() (settled bool) {
	m.disk.change(func() { settled = m.accesses == 0 && !m.failed })
	return settled
}

// read takes no time unless reads were made slow. The contents are those at its end.
func (m *Mount) read() Contents {
	d := m.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	if delay := d.delays[Read]; delay > 0 {
		m.accesses++
		d.mu.Unlock()
		time.Sleep(rand.N(delay))
		d.mu.Lock()
		m.accesses--
	}
	return *cmp.Or(m.left, &d.visible)
}

func (m *Mount) write(kind Kind, apply func(*Contents)) error {
	d, turn := m.disk, m.database
	if kind == Snapshot {
		turn = m.snapshots
	} else {
		d.change(func() { m.accesses++ })
		defer d.change(func() { m.accesses-- })
	}
	turn <- struct{}{}
	defer func() { <-turn }()
	for _, step := range []func(){
		func() {},
		func() { apply(&d.visible) },
		func() {
			if kind == Snapshot {
				d.synced.Snapshots = d.visible.Snapshots
			} else {
				d.synced.Log, d.synced.Values = d.visible.Log, d.visible.Values
			}
		},
	} {
		if err := m.step(kind, step); err != nil {
			return err
		}
	}
	return nil
}

func (m *Mount) step(kind Kind, do func()) (err error) {
	d := m.disk
	var delay time.Duration
	d.change(func() { delay = minSync + rand.N(minSync+d.delays[kind]) })
	time.Sleep(delay / 3)
	var sprung *Trap
	d.change(func() {
		if m.left != nil {
			err = errUnmounted
			return
		} else if d.full > 0 {
			m.failed, err = true, syscall.ENOSPC
			return
		}
		if do(); d.trap != nil && d.trap.Kind == kind {
			if d.trap.Skip--; d.trap.Skip < 0 {
				sprung, d.trap = d.trap, nil
			}
		}
	})
	if sprung != nil {
		sprung.Run()
	}
	return err
}

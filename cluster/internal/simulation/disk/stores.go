package disk

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"syscall"

	"github.com/hashicorp/raft"
)

// A Mount is hashicorp/raft's three stores. Each write copies what it changes, so Contents that were given out stay as they are.

// FirstIndex is zero for an empty log.
func (m *Mount) FirstIndex() (uint64, error) {
	index, _, _ := m.read().Log.Min()
	return index, nil
}

// LastIndex is zero for an empty log.
func (m *Mount) LastIndex() (uint64, error) {
	index, _, _ := m.read().Log.Max()
	return index, nil
}

// GetLog reads one entry.
func (m *Mount) GetLog(index uint64, into *raft.Log) error {
	entry, found := m.read().Log.Get(index)
	if !found {
		return raft.ErrLogNotFound
	}
	*into = *entry
	return nil
}

// StoreLog is one write.
func (m *Mount) StoreLog(entry *raft.Log) error {
	return m.StoreLogs([]*raft.Log{entry})
}

// StoreLogs is one write.
func (m *Mount) StoreLogs(entries []*raft.Log) error {
	kind := Append
	if len(entries) > 1 {
		kind = AppendMany
	}
	return m.write(kind, func(c *Contents) {
		c.Log = c.Log.Copy()
		for _, entry := range entries {
			c.Log.Set(entry.Index, new(*entry))
		}
		if m.disk.OnWrite != nil {
			m.disk.OnWrite(*c, entries)
		}
	})
}

// DeleteRange is one write.
func (m *Mount) DeleteRange(first, last uint64) error {
	return m.write(Delete, func(c *Contents) {
		c.Log = c.Log.Copy()
		for _, index := range c.Log.Keys() {
			if first <= index && index <= last {
				c.Log.Delete(index)
			}
		}
	})
}

// Set is one write.
func (m *Mount) Set(key, value []byte) error {
	return m.write(Value, func(c *Contents) {
		c.Values = maps.Clone(c.Values)
		c.Values[string(key)] = bytes.Clone(value)
	})
}

// Get fails with the text by which Raft knows a missing key.
func (m *Mount) Get(key []byte) ([]byte, error) {
	if value, found := m.read().Values[string(key)]; found {
		return value, nil
	}
	return nil, errors.New("not found")
}

// SetUint64 is one write.
func (m *Mount) SetUint64(key []byte, value uint64) error {
	return m.Set(key, binary.BigEndian.AppendUint64(nil, value))
}

// GetUint64 reads what SetUint64 wrote.
func (m *Mount) GetUint64(key []byte) (uint64, error) {
	value, err := m.Get(key)
	if err != nil {
		return 0, err
	}
	return binary.BigEndian.Uint64(value), nil
}

// List gives only the newest snapshot.
func (m *Mount) List() ([]*raft.SnapshotMeta, error) {
	if newest := m.read().Newest(); newest.Index > 0 {
		return []*raft.SnapshotMeta{&newest.SnapshotMeta}, nil
	}
	return nil, nil
}

// Open finds a snapshot until a newer one is synced.
func (m *Mount) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	for _, stored := range m.read().Snapshots {
		if stored.ID == id {
			return &stored.SnapshotMeta, io.NopCloser(bytes.NewReader(stored.data)), nil
		}
	}
	return nil, nil, os.ErrNotExist
}

// Create gives a sink, of which the disk holds nothing until it is closed.
func (m *Mount) Create(version raft.SnapshotVersion, index, term uint64, servers raft.Configuration, serversIndex uint64, _ raft.Transport) (raft.SnapshotSink, error) {
	return &sink{mount: m, meta: raft.SnapshotMeta{Version: version, ID: rand.Text(), Index: index, Term: term, Configuration: servers, ConfigurationIndex: serversIndex}}, nil
}

type sink struct {
	data  bytes.Buffer
	mount *Mount
	meta  raft.SnapshotMeta
}

func (s *sink) ID() string  { return s.meta.ID }
func (*sink) Cancel() error { return nil }

func (s *sink) Write(data []byte) (n int, err error) {
	d := s.mount.disk
	d.change(func() {
		if d.full > 0 {
			s.mount.failed, err = true, syscall.ENOSPC
		} else {
			n, err = s.data.Write(data)
		}
	})
	return n, err
}

func (s *sink) Close() error {
	d := s.mount.disk
	s.meta.Size = int64(s.data.Len())
	err := s.mount.write(Snapshot, func(c *Contents) {
		c.Snapshots = append(slices.Clone(c.Snapshots), &Stored{s.meta, s.data.Bytes()})
		slices.SortStableFunc(c.Snapshots, func(a, b *Stored) int { return cmp.Compare(a.Index, b.Index) })
		if d.OnWrite != nil {
			d.OnWrite(*c, nil)
		}
	})
	d.change(func() {
		if err == nil && s.mount.left == nil { // Raft's store then removes the older ones.
			d.visible.Snapshots = slices.DeleteFunc(slices.Clone(d.visible.Snapshots), func(old *Stored) bool { return old.Index < d.synced.Newest().Index })
		}
	})
	return err
}

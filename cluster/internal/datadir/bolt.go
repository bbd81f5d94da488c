package datadir

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"runtime/debug"
	"slices"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// checkedBolt is raft-boltdb with a checksum on each entry and value. Bolt has no such checksums, and a leader would replicate a
// damaged entry.
type checkedBolt struct{ *raftboltdb.BoltStore }

func openDatabase(path string) (checkedBolt, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > 0 {
		if err := checkPages(path); err != nil {
			return checkedBolt{}, err
		}
	}
	bolt, err := raftboltdb.New(raftboltdb.Options{
		Path: path,
		// The free list is rebuilt at start, so that compacting the log does not slow every later write.
		BoltOptions:             &bbolt.Options{Timeout: lockTimeout, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
		MsgpackUseNewTimeFormat: true,
	})
	return checkedBolt{bolt}, err
}

// catchDamage turns the fault or panic that a wrong offset in the mapped file causes into an error. Defer its result.
func catchDamage(err *error) func() {
	before := debug.SetPanicOnFault(true)
	return func() {
		debug.SetPanicOnFault(before)
		if cause := recover(); cause != nil {
			*err = fmt.Errorf("it is damaged: %.200v", cause)
		}
	}
}

// writeCarefully turns a panic in a write into an error. The file may have been damaged since it was checked at the start.
func writeCarefully(write func() error) (err error) {
	var damage error
	defer func() {
		if damage != nil {
			err = unusable(databaseFile, damage)
		}
	}()
	defer catchDamage(&damage)()
	return write()
}

// withChecksum is a value, and then the CRC-32 of its key and itself.
func withChecksum(key, value []byte) []byte {
	return binary.BigEndian.AppendUint32(slices.Clip(value), crc32.ChecksumIEEE(slices.Concat(key, value)))
}

func withoutChecksum(stored []byte) []byte {
	return stored[:max(0, len(stored)-crc32.Size)]
}

func (b checkedBolt) Set(key, value []byte) error {
	return writeCarefully(func() error { return b.BoltStore.Set(key, withChecksum(key, value)) })
}

func (b checkedBolt) Get(key []byte) ([]byte, error) {
	stored, err := b.BoltStore.Get(key)
	return withoutChecksum(stored), err
}

// SetUint64 needs no GetUint64 to match, since Bolt's reads the first eight bytes.
func (b checkedBolt) SetUint64(key []byte, value uint64) error {
	return b.Set(key, binary.BigEndian.AppendUint64(nil, value))
}

func checksumOf(log *raft.Log) []byte {
	head := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{byte(log.Type)}, log.Index), log.Term)
	return binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.ChecksumIEEE(head), crc32.IEEETable, log.Data))
}

func (b checkedBolt) StoreLog(log *raft.Log) error {
	return b.StoreLogs([]*raft.Log{log})
}

func (b checkedBolt) StoreLogs(logs []*raft.Log) error {
	checked := make([]*raft.Log, len(logs))
	for i, log := range logs {
		checked[i] = new(*log)
		checked[i].Extensions = checksumOf(log)
	}
	return writeCarefully(func() error { return b.BoltStore.StoreLogs(checked) })
}

func (b checkedBolt) DeleteRange(first, last uint64) error {
	return writeCarefully(func() error { return b.BoltStore.DeleteRange(first, last) })
}

func (b checkedBolt) GetLog(index uint64, log *raft.Log) (err error) {
	defer catchDamage(&err)()
	*log = raft.Log{}
	err = b.BoltStore.GetLog(index, log)
	if errors.Is(err, raft.ErrLogNotFound) || errors.Is(err, bolterrors.ErrDatabaseNotOpen) {
		return err
	} else if err != nil || log.Index != index || !bytes.Equal(log.Extensions, checksumOf(log)) {
		return fmt.Errorf("it is damaged: entry %d has a wrong checksum", index)
	}
	log.Extensions = nil
	return nil
}

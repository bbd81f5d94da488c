package cluster

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/gavel/gavel/fsm"
)

// lockPatience lets a process that was just killed finish dying.
const lockPatience = time.Second

// unusable names a file that cannot be trusted, and the way out.
func unusable(file string, cause error) error {
	if errors.Is(cause, fsm.ErrNewer) {
		return fmt.Errorf("%s: %w", file, cause)
	}
	return fmt.Errorf(`%s: %w. Remove this server with "gavel member remove", and start it on an empty directory. `+
		`If no other server has the data, use "gavel snapshot restore"`, file, cause)
}

// checkedBolt is raft-boltdb with a checksum on each entry and value. Bolt has none, and a leader would spread what it misread.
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
		BoltOptions:             &bbolt.Options{Timeout: lockPatience, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
		MsgpackUseNewTimeFormat: true,
	})
	return checkedBolt{bolt}, err
}

// catchDamage turns into an error what a wrong offset in the mapped file does. Defer its result.
func catchDamage(err *error) func() {
	before := debug.SetPanicOnFault(true)
	return func() {
		debug.SetPanicOnFault(before)
		if cause := recover(); cause != nil {
			*err = fmt.Errorf("it is damaged: %.200v", cause)
		}
	}
}

// writeCarefully is for damage that has come since the start.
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

// sealed is a value, and then the CRC-32 of its key and itself.
func sealed(key, value []byte) []byte {
	return binary.BigEndian.AppendUint32(slices.Clip(value), crc32.ChecksumIEEE(slices.Concat(key, value)))
}

func unsealed(stored []byte) []byte {
	return stored[:max(0, len(stored)-crc32.Size)]
}

func (b checkedBolt) Set(key, value []byte) error {
	return writeCarefully(func() error { return b.BoltStore.Set(key, sealed(key, value)) })
}

func (b checkedBolt) Get(key []byte) ([]byte, error) {
	stored, err := b.BoltStore.Get(key)
	return unsealed(stored), err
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

// eachEntry reads the log after a snapshot's index, and fails unless all of that is there.
func (b checkedBolt) eachEntry(after uint64, use func(*raft.Log) error) error {
	last, err := b.LastIndex()
	for index := after + 1; index <= last && err == nil; index++ {
		var log raft.Log
		if err = b.GetLog(index, &log); errors.Is(err, raft.ErrLogNotFound) {
			return fmt.Errorf("it is damaged or incomplete: entry %d is neither in the log nor in a snapshot", index)
		} else if err == nil {
			err = use(&log)
		}
	}
	return err
}

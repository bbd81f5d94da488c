package datadir

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"go.etcd.io/bbolt"
)

// checkPages checks the whole file before Bolt opens it for writing. Bolt would then meet damage with a panic that nothing can
// catch.
func checkPages(path string) (err error) {
	db, err := bbolt.Open(path, 0, &bbolt.Options{Timeout: lockTimeout, ReadOnly: true})
	if err != nil {
		return err
	}
	defer db.Close()
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	defer catchDamage(&err)()
	return db.View(func(tx *bbolt.Tx) error {
		if info, err := file.Stat(); err != nil {
			return err
		} else if info.Size() < tx.Size() {
			return fmt.Errorf("it is cut short: it has %d of its %d bytes", info.Size(), tx.Size())
		}
		pageBytes := int64(db.Info().PageSize)
		tree := pageTree{file: file, pageBytes: pageBytes, seen: make([]bool, tx.Size()/pageBytes)}
		if err := tree.check(uint64(tx.Cursor().Bucket().Root()), nil); err != nil {
			return err
		}
		return tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
			if string(name) != "logs" && string(name) != "conf" || bucket == nil {
				return errors.New("it is damaged: it has a bucket that is not Raft's")
			} else if bucket.Root() != 0 { // A small bucket lies within its parent's page.
				if err := tree.check(uint64(bucket.Root()), nil); err != nil {
					return err
				}
			}
			return checkBucket(bucket, string(name) == "conf")
		})
	})
}

// Bolt's layout. A page has a header, and then a header of the same size for each item.
const (
	headerBytes = 16
	branchPage  = 1
	leafPage    = 2
)

// pageTree checks the ids, counts and offsets that Bolt follows blindly.
type pageTree struct {
	file      *os.File
	pageBytes int64
	seen      []bool
}

func errBadPage(id uint64) error {
	return fmt.Errorf("it is damaged: page %d is wrong", id)
}

// read gives a page with those that it overflows into.
func (t pageTree) read(id uint64) ([]byte, error) {
	header := make([]byte, headerBytes)
	if id >= uint64(len(t.seen)) {
		return nil, errBadPage(id)
	} else if _, err := t.file.ReadAt(header, int64(id)*t.pageBytes); err != nil {
		return nil, err
	}
	end := id + 1 + uint64(binary.NativeEndian.Uint32(header[12:]))
	for i := id; i < end; i++ {
		if binary.NativeEndian.Uint64(header) != id || i >= uint64(len(t.seen)) || t.seen[i] {
			return nil, errBadPage(id)
		}
		t.seen[i] = true
	}
	page := make([]byte, int64(end-id)*t.pageBytes)
	_, err := t.file.ReadAt(page, int64(id)*t.pageBytes)
	return page, err
}

func (t pageTree) check(id uint64, lowestKey []byte) error {
	page, err := t.read(id)
	if err != nil {
		return err
	}
	kind, count := binary.NativeEndian.Uint16(page[8:]), int(binary.NativeEndian.Uint16(page[10:]))
	if kind != leafPage && (kind != branchPage || count == 0) || (count+1)*headerBytes > len(page) {
		return errBadPage(id)
	}
	for i := range count {
		item := page[(i+1)*headerBytes:]
		field := func(n int) int64 { return int64(binary.NativeEndian.Uint32(item[4*n:])) }
		start, keyBytes, valueBytes := field(0), field(1), int64(0)
		if kind == leafPage {
			start, keyBytes, valueBytes = field(1), field(2), field(3)
		}
		if keyBytes == 0 || start+keyBytes+valueBytes > int64(len(item)) || bytes.Compare(item[start:start+keyBytes], lowestKey) < 0 {
			return errBadPage(id)
		}
		if lowestKey = item[start : start+keyBytes]; kind == branchPage {
			if err := t.check(binary.NativeEndian.Uint64(item[8:]), lowestKey); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkBucket(bucket *bbolt.Bucket, ofValues bool) error {
	var previous []byte
	return bucket.ForEach(func(key, value []byte) error {
		if value == nil || bytes.Compare(previous, key) >= 0 || bucket.Get(key) == nil {
			return errors.New("it is damaged: its keys are out of order")
		} else if ofValues && !bytes.Equal(value, withChecksum(key, withoutChecksum(value))) {
			return fmt.Errorf("it is damaged: the value %.32q has a wrong checksum", key)
		}
		previous = key
		return nil
	})
}

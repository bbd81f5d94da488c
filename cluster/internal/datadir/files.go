package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/gavel/gavel/cluster/internal/consensus"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/datacopy"
	"github.com/gavel/gavel/internal/durable"
)

const (
	databaseFile = datacopy.DatabaseFile
	snapshotsDir = datacopy.SnapshotsDir
	lockTimeout  = datacopy.LockTimeout
)

// Explain names the directory in an error. For damage, it names the file and the way out too.
func Explain(path string, err error) error {
	if damage, ok := errors.AsType[*consensus.DamageError](err); ok && damage.Snapshot != "" {
		err = unusable(filepath.Join(snapshotsDir, damage.Snapshot), damage.Cause)
	} else if ok {
		err = unusable(databaseFile, damage.Cause)
	}
	return fmt.Errorf("data directory %q: %w", path, err)
}

func unusable(file string, cause error) error {
	if errors.Is(cause, fsm.ErrNewer) {
		return fmt.Errorf("%s: %w", file, cause)
	}
	return &DamageError{File: file, Cause: cause}
}

// DamageError is a file of a data directory that cannot be used.
type DamageError struct {
	File  string
	Cause error
}

func (e *DamageError) Error() string {
	return fmt.Sprintf(`%s: %v. Remove this server with "gavel member remove", and start it on an empty directory. `+
		`If no other server has the data, use "gavel snapshot restore"`, e.File, e.Cause)
}

func (e *DamageError) Unwrap() error { return e.Cause }

// files is the real [Disk].
type files struct {
	checkedBolt
	*checkedSnapshots
}

// Open checks all that a directory holds, or makes a new one.
func Open(path string, logger hclog.Logger) (*Dir, error) {
	entries, err := entriesOf(path)
	if err != nil {
		return nil, err
	} else if len(entries) > 0 && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == databaseFile }) {
		return nil, fmt.Errorf("it is not Gavel's: it holds %q and no %s; give a new or empty directory", entries[0].Name(), databaseFile)
	} else if err := durable.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	bolt, err := openDatabase(filepath.Join(path, databaseFile))
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, datacopy.ErrLocked
	} else if _, ofSystem := errors.AsType[syscall.Errno](err); ofSystem {
		return nil, fmt.Errorf("opening %s: %w", databaseFile, err)
	} else if err != nil {
		return nil, unusable(databaseFile, err)
	}
	d, err := files{bolt, &checkedSnapshots{dir: filepath.Join(path, snapshotsDir), logger: logger}}.load()
	if err != nil {
		return nil, errors.Join(err, bolt.Close())
	}
	return d, nil
}

// entriesOf is empty for a directory that does not exist, or is a new file system's root.
func entriesOf(path string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "lost+found" }), nil
}

// IsEmpty tells whether a server would start in a directory with a new identity.
func IsEmpty(path string) bool {
	entries, err := entriesOf(path)
	return path != "" && err == nil && len(entries) == 0
}

// CheckExists fails unless a server has run in a directory.
func CheckExists(path string) error {
	if _, err := os.Stat(filepath.Join(path, databaseFile)); err != nil {
		return fmt.Errorf("%q is not a server's data directory: %w", path, err)
	}
	return nil
}

func (f files) load() (*Dir, error) {
	if err := f.check(); err != nil {
		return nil, err
	}
	d, err := Load(f)
	if err != nil {
		return nil, err
	} else if err := f.openStore(); err != nil {
		return nil, err
	}
	// A crash may have left the newest snapshot's name unsynced, and the log before it is about to be deleted.
	return d, errors.Join(durable.Sync(f.dir), durable.Sync(filepath.Dir(f.dir)))
}

// check reads all that Raft will start from, so that damage is found before this server votes or leads.
func (f files) check() error {
	identity, err := readIdentity(f)
	if err != nil {
		return err
	} else if _, err := os.Stat(f.dir); err == nil && identity.GetBoot() == 0 { // The snapshots' directory is made after the identity.
		return unusable(databaseFile, errNoIdentity)
	}
	// Unfinished snapshots are removed before any write, since they may be what filled the disk.
	if err := f.removeUnfinished(); err != nil || identity.GetClusterId() == "" && !identity.GetRebuilding() {
		return err
	}
	newest, err := f.checkNewest()
	if err != nil {
		return err
	} else if err := eachEntry(f, newest.Index, func(*raft.Log) error { return nil }); err != nil {
		return unusable(databaseFile, err)
	}
	return nil
}

// eachEntry reads the log after a snapshot's index, and fails unless all of that is there.
func eachEntry(log raft.LogStore, after uint64, use func(*raft.Log) error) error {
	last, err := log.LastIndex()
	for index := after + 1; index <= last && err == nil; index++ {
		var entry raft.Log
		if err = log.GetLog(index, &entry); errors.Is(err, raft.ErrLogNotFound) {
			return fmt.Errorf("it is damaged or incomplete: entry %d is neither in the log nor in a snapshot", index)
		} else if err == nil {
			err = use(&entry)
		}
	}
	return err
}

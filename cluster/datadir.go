package cluster

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"google.golang.org/protobuf/proto"

	"github.com/gavel/gavel/internal/durable"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// ErrLocked means that another node has the data directory open.
var ErrLocked = errors.New("another process is using it")

const (
	databaseFile = "gavel.db"
	snapshotsDir = "snapshots"

	// The value of identityKey is dataDirFormat in one byte, then an Identity.
	identityKey   = "GavelIdentity"
	dataDirFormat = 1

	// lockPatience lets a process that was just killed finish dying.
	lockPatience = time.Second
)

// dataDir is what a node keeps on disk.
type dataDir struct {
	path      string
	store     *raftboltdb.BoltStore
	snapshots *raft.FileSnapshotStore
	identity  *storedv1.Identity
}

func openDataDir(path string, logger hclog.Logger) (*dataDir, error) {
	if err := checkNotForeign(path); err != nil {
		return nil, err
	}
	if err := durable.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	store, err := openDatabase(filepath.Join(path, databaseFile))
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, ErrLocked
	} else if err != nil {
		return nil, fmt.Errorf("opening %s: %w", databaseFile, err)
	}
	d := &dataDir{path: path, store: store}
	if err := d.load(logger); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return d, nil
}

func openDatabase(path string) (*raftboltdb.BoltStore, error) {
	// Bolt maps the file, so one that was cut short would kill the process with SIGBUS.
	if info, err := os.Stat(path); err == nil && info.Size() > 0 {
		db, err := bbolt.Open(path, 0, &bbolt.Options{Timeout: lockPatience, ReadOnly: true})
		if err != nil {
			return nil, err
		}
		err = db.View(func(tx *bbolt.Tx) error {
			if info, err = os.Stat(path); err == nil && info.Size() < tx.Size() {
				return fmt.Errorf("it is cut short: it has %d of its %d bytes", info.Size(), tx.Size())
			}
			return err
		})
		if err := errors.Join(err, db.Close()); err != nil {
			return nil, err
		}
	}
	return raftboltdb.New(raftboltdb.Options{
		Path: path,
		// The free list is rebuilt at start, so that compacting the log does not slow every later write.
		BoltOptions:             &bbolt.Options{Timeout: lockPatience, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
		MsgpackUseNewTimeFormat: true,
	})
}

func checkNotForeign(path string) error {
	entries, err := os.ReadDir(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "lost+found" })
	if len(entries) > 0 && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == databaseFile }) {
		return fmt.Errorf("it is not Gavel's: it holds %q and no %s; give a new or empty directory", entries[0].Name(), databaseFile)
	}
	return nil
}

func (d *dataDir) load(logger hclog.Logger) (err error) {
	if d.identity, err = d.readIdentity(); err != nil {
		return err
	}
	// Before any write, since they may be what filled the disk.
	if err := d.removeUnfinishedSnapshots(); err != nil {
		return err
	}
	d.identity.Boot++
	if err := d.saveIdentity(); err != nil {
		return err
	}
	if d.identity.GetClusterId() == "" {
		// Raft has never run here, so a first entry is from a founding that was cut short.
		if err := d.store.DeleteRange(1, 1); err != nil {
			return err
		}
	}
	if d.snapshots, err = raft.NewFileSnapshotStoreWithLogger(d.path, 1, logger); err != nil {
		return err
	}
	// A crash may have left the newest snapshot's name unsynced, and the log before it is about to go.
	return errors.Join(durable.Sync(filepath.Join(d.path, snapshotsDir)), durable.Sync(d.path))
}

func (d *dataDir) readIdentity() (*storedv1.Identity, error) {
	data, err := d.store.Get([]byte(identityKey))
	switch {
	case errors.Is(err, raftboltdb.ErrKeyNotFound):
		lastIndex, err := d.store.LastIndex()
		if _, noSnapshots := os.Stat(filepath.Join(d.path, snapshotsDir)); err != nil || lastIndex > 0 || noSnapshots == nil {
			return nil, errors.Join(fmt.Errorf("%s has no identity, so it is damaged or is not Gavel's", databaseFile), err)
		}
		return &storedv1.Identity{Id: newID()}, nil
	case err != nil:
		return nil, err
	case len(data) == 0 || data[0] != dataDirFormat:
		return nil, fmt.Errorf("it has format %d, and this version of Gavel reads format %d: upgrade it", append(data, 0)[0], dataDirFormat)
	}
	identity := &storedv1.Identity{}
	if err := proto.Unmarshal(data[1:], identity); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", databaseFile, err)
	}
	return identity, nil
}

func (d *dataDir) saveIdentity() error {
	data, err := proto.MarshalOptions{}.MarshalAppend([]byte{dataDirFormat}, d.identity)
	if err != nil {
		return err
	}
	return d.store.Set([]byte(identityKey), data)
}

// join makes the node a member of a cluster, for good.
func (d *dataDir) join(clusterID string) error {
	d.identity.ClusterId = clusterID
	return d.saveIdentity()
}

// found makes a new cluster of these voters. Unlike raft.BootstrapCluster, it can be cut short at any point: nothing
// counts until the cluster's id is saved.
func (d *dataDir) found(voters []string) error {
	var configuration raft.Configuration
	for _, id := range voters {
		configuration.Servers = append(configuration.Servers, raft.Server{ID: raft.ServerID(id), Address: raft.ServerAddress(id)})
	}
	first := &raft.Log{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(configuration)}
	if err := d.store.StoreLog(first); err != nil {
		return err
	}
	return d.join(newID())
}

func (d *dataDir) removeUnfinishedSnapshots() error {
	dir := filepath.Join(d.path, snapshotsDir)
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".tmp") {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

// newID gives 80 random bits, as 16 characters.
func newID() string {
	return strings.ToLower(rand.Text()[:16])
}

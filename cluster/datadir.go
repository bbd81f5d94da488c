package cluster

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	bolterrors "go.etcd.io/bbolt/errors"
	"google.golang.org/protobuf/proto"

	"github.com/gavel/gavel/fsm"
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
)

// dataDir is what a node keeps on disk.
type dataDir struct {
	path      string
	store     checkedBolt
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
	} else if _, ofSystem := errors.AsType[syscall.Errno](err); ofSystem {
		return nil, fmt.Errorf("opening %s: %w", databaseFile, err)
	} else if err != nil {
		return nil, unusable(databaseFile, err)
	}
	d := &dataDir{path: path, store: store}
	if err := d.load(logger); err != nil {
		return nil, errors.Join(err, store.Close())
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

func inDataDir(path string, err error) error {
	return fmt.Errorf("data directory %q: %w", path, err)
}

func checkNotForeign(path string) error {
	entries, err := entriesOf(path)
	if err != nil {
		return err
	}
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
	if d.identity.GetClusterId() != "" || d.identity.GetRebuilding() {
		if err := d.check(logger); err != nil {
			return err
		}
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
	if err := d.openSnapshots(logger); err != nil {
		return err
	}
	// A crash may have left the newest snapshot's name unsynced, and the log before it is about to go.
	return errors.Join(durable.Sync(filepath.Join(d.path, snapshotsDir)), durable.Sync(d.path))
}

// openSnapshots makes their directory, which must not come before a new server's identity.
func (d *dataDir) openSnapshots(logger hclog.Logger) (err error) {
	if d.snapshots == nil {
		d.snapshots, err = raft.NewFileSnapshotStoreWithLogger(d.path, 1, logger)
	}
	return err
}

// check reads all that Raft will start from, so that damage is found before this server votes or leads.
func (d *dataDir) check(logger hclog.Logger) error {
	if err := d.openSnapshots(logger); err != nil {
		return err
	}
	newest, err := d.newestSnapshot()
	if err != nil {
		return err
	} else if err := d.store.eachEntry(newest.Index, func(*raft.Log) error { return nil }); err != nil {
		return unusable(databaseFile, err)
	}
	return nil
}

// newestSnapshot is zero if there is none. Raft passes over one whose description it cannot read, and checks no other.
func (d *dataDir) newestSnapshot() (*raft.SnapshotMeta, error) {
	listed, err := d.snapshots.List()
	entries, listErr := os.ReadDir(filepath.Join(d.path, snapshotsDir))
	if err := errors.Join(err, listErr); err != nil {
		return nil, err
	}
	newest := append(listed, &raft.SnapshotMeta{})[0]
	for _, entry := range entries {
		var index uint64
		if _, err := fmt.Sscanf(entry.Name(), "%d-%d-", new(uint64), &index); err != nil {
			continue
		}
		if named := entry.Name() == newest.ID; index > newest.Index || named && !intact(newest) {
			return nil, unusable(filepath.Join(snapshotsDir, entry.Name()), fmt.Errorf("it is damaged: %w", errWrongMeta))
		}
	}
	return newest, nil
}

func (d *dataDir) readIdentity() (*storedv1.Identity, error) {
	data, err := d.store.Get([]byte(identityKey))
	switch {
	case errors.Is(err, raftboltdb.ErrKeyNotFound):
		lastIndex, err := d.store.LastIndex()
		if _, noSnapshots := os.Stat(filepath.Join(d.path, snapshotsDir)); err != nil || lastIndex > 0 || noSnapshots == nil {
			return nil, unusable(databaseFile, errors.Join(errors.New("it has no identity, so it is damaged or is not Gavel's"), err))
		}
		return &storedv1.Identity{Id: newID()}, nil
	case err != nil:
		return nil, err
	}
	identity := &storedv1.Identity{}
	if body, known := bytes.CutPrefix(data, []byte{dataDirFormat}); known {
		err = proto.Unmarshal(body, identity)
	} else {
		err = fmt.Errorf("it has format %d, and this version of Gavel reads format %d: %w", append(data, 0)[0], dataDirFormat, fsm.ErrNewer)
	}
	if err != nil {
		return nil, unusable(databaseFile, err)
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
	first := &raft.Log{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(configurationOf(voters...))}
	if err := d.store.StoreLog(first); err != nil {
		return err
	}
	d.identity.Solitary = len(voters) == 1
	return d.join(newID())
}

func configurationOf(voters ...string) (configuration raft.Configuration) {
	for _, id := range voters {
		configuration.Servers = append(configuration.Servers, raft.Server{ID: raft.ServerID(id), Address: raft.ServerAddress(id)})
	}
	return configuration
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

package cluster

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/fsm"
)

func acquire(t *testing.T, n *Node, job string) error {
	_, err := n.Client().AcquireJob(t.Context(), &gavelv1.AcquireJobRequest{Job: job, Driver: "d"})
	return err
}

// usedDataDir has a snapshot, and a log entry after it.
func usedDataDir(t *testing.T) Config {
	config := Config{DataDir: t.TempDir()}
	n, err := Open(config)
	require.NoError(t, err)
	require.NoError(t, acquire(t, n, "in the snapshot"))
	require.NoError(t, n.raft.Load().Snapshot().Error())
	require.NoError(t, acquire(t, n, "in the log"))
	require.NoError(t, n.Close())
	return config
}

func alter(t *testing.T, config Config, change func(*dataDir) error) {
	d, err := openDataDir(config.DataDir, hclog.NewNullLogger())
	require.NoError(t, err)
	require.NoError(t, change(d))
	require.NoError(t, d.store.Close())
}

func TestEntryOfANewerFormatStopsTheNode(t *testing.T) {
	config := usedDataDir(t)
	alter(t, config, func(d *dataDir) error {
		var entry raft.Log
		last, _ := d.store.LastIndex()
		require.NoError(t, d.store.GetLog(last, &entry))
		entry.Data[0] = fsm.Format + 1
		return d.store.StoreLog(&entry)
	})
	n, err := Open(config)
	if err == nil { // The log is replayed in the background.
		require.ErrorIs(t, acquire(t, n, "in the log"), client.ErrClosed)
		err = n.Close()
	}
	require.ErrorContains(t, err, "log entry has format 2")
	require.ErrorContains(t, err, config.DataDir)
}

func TestDataDirectoryOfANewerFormatIsRefused(t *testing.T) {
	config := usedDataDir(t)
	alter(t, config, func(d *dataDir) error {
		return d.store.Set([]byte(identityKey), []byte{dataDirFormat + 1})
	})
	_, err := Open(config)
	require.ErrorContains(t, err, "it has format 2")
}

func TestDamagedTermOrVoterIsNamed(t *testing.T) {
	config := usedDataDir(t)
	overwriteAll(t, filepath.Join(config.DataDir, databaseFile), termKey, "CurrentTern")
	_, err := Open(config)
	require.ErrorContains(t, err, `"CurrentTern" has a wrong checksum`)

	config = usedDataDir(t)
	paths, _ := filepath.Glob(filepath.Join(config.DataDir, snapshotsDir, "*", "meta.json"))
	overwriteAll(t, paths[0], `"Suffrage":0`, `"Suffrage":1`)
	_, err = Open(config)
	require.ErrorIs(t, err, errWrongMeta)
}

func TestDamagedSnapshotIsNotServed(t *testing.T) {
	config := usedDataDir(t)
	paths, _ := filepath.Glob(filepath.Join(config.DataDir, snapshotsDir, "*", "state.bin"))
	require.Len(t, paths, 1)
	require.NoError(t, os.Truncate(paths[0], 30))
	_, err := Open(config)
	require.ErrorContains(t, err, "snapshot")
}

func TestMissingSnapshotOrCutDatabaseIsAnErrorAndNoPanic(t *testing.T) {
	config := usedDataDir(t)
	alter(t, config, func(d *dataDir) error { return d.store.DeleteRange(1, 2) })
	require.NoError(t, os.RemoveAll(filepath.Join(config.DataDir, snapshotsDir)))
	_, err := Open(config)
	require.ErrorContains(t, err, "damaged or incomplete")

	require.NoError(t, os.Truncate(filepath.Join(config.DataDir, databaseFile), int64(4*os.Getpagesize())))
	_, err = Open(config)
	require.ErrorContains(t, err, "cut short")
}

func TestEmptiedDatabaseIsNotTakenForANewServer(t *testing.T) {
	config := usedDataDir(t)
	require.NoError(t, os.Truncate(filepath.Join(config.DataDir, databaseFile), 0))
	_, err := Open(config)
	require.ErrorContains(t, err, "has no identity")
}

func TestFoundingThatWasCutShortDoesNotCount(t *testing.T) {
	config := Config{DataDir: t.TempDir()}
	alter(t, config, func(d *dataDir) error {
		require.NoError(t, d.found([]string{d.identity.GetId(), "b", "c"}))
		return d.join("")
	})
	alter(t, config, func(d *dataDir) error {
		last, err := d.store.LastIndex()
		require.Zero(t, last)
		return err
	})
}

func TestFailedWriteStopsTheNodeAndAcknowledgesNothing(t *testing.T) {
	n, err := Open(Config{DataDir: t.TempDir(), ElectionTimeout: time.Minute})
	require.NoError(t, err)
	require.NoError(t, acquire(t, n, "before"))
	require.NoError(t, n.dir.store.Close())
	require.ErrorIs(t, acquire(t, n, "after"), client.ErrUnknown)
	<-n.Done()
	require.ErrorContains(t, n.Close(), "cannot write the log")
}

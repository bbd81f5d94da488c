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
	"github.com/gavel/gavel/cluster/internal/datadir"
	"github.com/gavel/gavel/fsm"
)

const databaseFile, snapshotsDir = "gavel.db", "snapshots"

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
	require.NoError(t, n.Compact(100))
	require.NoError(t, acquire(t, n, "in the log"))
	require.NoError(t, n.Close())
	return config
}

func alter(t *testing.T, config Config, change func(*datadir.Dir) error) {
	d, err := datadir.Open(config.DataDir, hclog.NewNullLogger())
	require.NoError(t, err)
	require.NoError(t, change(d))
	require.NoError(t, d.Close())
}

func TestEntryOfANewerFormatStopsTheNode(t *testing.T) {
	config := usedDataDir(t)
	alter(t, config, func(d *datadir.Dir) error {
		var entry raft.Log
		last, _ := d.LastIndex()
		require.NoError(t, d.GetLog(last, &entry))
		entry.Data[0] = fsm.Format + 1
		return d.StoreLog(&entry)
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
	alter(t, config, func(d *datadir.Dir) error {
		return d.Set([]byte("GavelIdentity"), []byte{2})
	})
	_, err := Open(config)
	require.ErrorContains(t, err, "it has format 2")
}

func TestDamagedTermOrVoterIsNamed(t *testing.T) {
	config := usedDataDir(t)
	overwriteAll(t, filepath.Join(config.DataDir, databaseFile), "CurrentTerm", "CurrentTern")
	_, err := Open(config)
	require.ErrorContains(t, err, `"CurrentTern" has a wrong checksum`)

	config = usedDataDir(t)
	paths, _ := filepath.Glob(filepath.Join(config.DataDir, snapshotsDir, "*", "meta.json"))
	overwriteAll(t, paths[0], `"Suffrage":0`, `"Suffrage":1`)
	_, err = Open(config)
	require.ErrorContains(t, err, "its meta.json is wrong")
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
	alter(t, config, func(d *datadir.Dir) error { return d.DeleteRange(1, 2) })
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
	alter(t, config, func(d *datadir.Dir) error {
		require.NoError(t, d.Found([]string{d.Identity.GetId(), "b", "c"}))
		return d.Join("")
	})
	alter(t, config, func(d *datadir.Dir) error {
		last, err := d.LastIndex()
		require.Zero(t, last)
		return err
	})
}

func TestFailedWriteStopsTheNodeAndAcknowledgesNothing(t *testing.T) {
	n, err := Open(Config{DataDir: t.TempDir(), ElectionTimeout: time.Minute})
	require.NoError(t, err)
	require.NoError(t, acquire(t, n, "before"))
	require.NoError(t, n.dir.Close())
	require.ErrorIs(t, acquire(t, n, "after"), client.ErrUnknown)
	<-n.Done()
	require.ErrorContains(t, n.Close(), "cannot write the log")
}

func TestDatabaseLevelsOffUnderBursts(t *testing.T) {
	t.Parallel()
	const bursts, entriesPerBurst, size = 24, 8, 128 << 10
	n, err := Open(Config{DataDir: t.TempDir(), SnapshotBytes: size * entriesPerBurst})
	require.NoError(t, err)
	defer n.Close()
	require.NoError(t, acquire(t, n, "j"))
	_, err = n.Client().StartStage(t.Context(), &gavelv1.StartStageRequest{Job: "j", Epoch: 1, Stage: "s", Partitions: 1})
	require.NoError(t, err)
	for burst := range bursts {
		for range entriesPerBurst { // Repeats fill the log, and not the state.
			_, err := n.Client().Commit(t.Context(), &gavelv1.CommitRequest{Job: "j", Stage: "s", Attempt: &gavelv1.Attempt{Epoch: 1}, Manifest: make([]byte, size)})
			require.NoError(t, err)
		}
		require.Eventually(t, func() bool {
			first, _ := n.dir.FirstIndex()
			return int(first) > (burst-1)*entriesPerBurst*5 // Each entry has four more as padding. A part of the burst before may trail.
		}, time.Minute, 5*time.Millisecond, "the log was not compacted after burst %d", burst)
	}
	info, err := os.Stat(filepath.Join(n.config.DataDir, databaseFile))
	require.NoError(t, err)
	require.Less(t, info.Size(), int64(bursts*entriesPerBurst*size))
}

package cluster

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster/internal/datadir"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

var damageTries = flag.Int("damage", 150, "how many damaged copies of a data directory to open")

// TestDamageAnywhereIsNamedOrHarmless spares Bolt's first two pages. Bolt treats damage to the newer of those as a write that a
// crash cut short, and goes back one transaction.
func TestDamageAnywhereIsNamedOrHarmless(t *testing.T) {
	t.Parallel()
	good := usedDataDir(t)
	n, err := Open(good)
	require.NoError(t, err)
	for i := range 60 {
		require.NoError(t, acquire(t, n, fmt.Sprint("job", i)))
	}
	require.NoError(t, n.Close())
	files, _ := filepath.Glob(filepath.Join(good.DataDir, snapshotsDir, "*", "*"))
	dice, named := rand.New(rand.NewPCG(1, 1)), 0
	for try := range *damageTries {
		name, from := databaseFile, 2*os.Getpagesize()
		if try%5 == 0 {
			name, _ = filepath.Rel(good.DataDir, files[dice.IntN(len(files))])
			from = 0
		}
		dir := filepath.Join(t.TempDir(), "data")
		require.NoError(t, os.CopyFS(dir, os.DirFS(good.DataDir)))
		what := damage(t, dice, filepath.Join(dir, name), from)
		if jobs, err := countJobs(dir); err != nil {
			require.Regexp(t, `(gavel\.db|snapshots).*gavel member remove`, err.Error(), what)
			named++
		} else {
			require.Equal(t, 62, jobs, what)
		}
	}
	require.Greater(t, named, *damageTries/5)
}

func damage(t *testing.T, dice *rand.Rand, path string, from int) (what string) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	at := from + dice.IntN(len(bytes.TrimRight(data, "\x00"))-from)
	switch kind := dice.IntN(4); {
	case kind == 0:
		clear(data[at:min(len(data), at+512)])
	case kind == 1 && from > 0:
		at = at - at%os.Getpagesize() + dice.IntN(64) // Among a page's offsets.
		fallthrough
	default:
		data[at] ^= 1 << dice.IntN(8)
	}
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return fmt.Sprint(path, " at ", at)
}

func countJobs(dir string) (int, error) {
	n, err := Open(Config{DataDir: dir})
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	jobs, _ := n.Client().ListAllJobs(ctx, "")
	return len(jobs), n.Close()
}

// The damage comes while the leader runs, so no check at its start can find it.
func TestLeaderDoesNotSpreadWhatItMisreads(t *testing.T) {
	for _, in := range []string{databaseFile, snapshotsDir} {
		t.Run(in, func(t *testing.T) {
			t.Parallel()
			leader, err := Open(Config{DataDir: t.TempDir(), Bind: "127.0.0.1:0"})
			require.NoError(t, err)
			defer leader.Close()
			for i := range 250 { // More than Raft caches.
				require.NoError(t, acquire(t, leader, fmt.Sprint("marked", i, ".")))
			}
			path := filepath.Join(leader.config.DataDir, databaseFile)
			if in == snapshotsDir {
				require.NoError(t, leader.Compact(1))
				paths, _ := filepath.Glob(filepath.Join(leader.config.DataDir, snapshotsDir, "*", "state.bin"))
				path = paths[0]
			}
			overwriteAll(t, path, "marked3.", "damaged.")

			newcomer, err := Open(Config{DataDir: t.TempDir(), Bind: "127.0.0.1:0", Join: []string{leader.Address()}})
			require.NoError(t, err)
			select {
			case <-leader.Done():
			case <-time.After(time.Minute):
			}
			require.Regexp(t, in+`.*is damaged.*gavel member remove`, leader.Close())
			require.NoError(t, newcomer.Close())
			stored, err := os.ReadFile(filepath.Join(newcomer.config.DataDir, databaseFile))
			require.NoError(t, err)
			require.NotContains(t, string(stored), "damaged.")
			require.Zero(t, newcomer.state.Census().Waiting+max(0, newcomer.state.Census().Running-3))
		})
	}
}

// overwriteAll changes a file in place, since it is mapped.
func overwriteAll(t *testing.T, path, old, with string) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Contains(t, string(data), old)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer file.Close()
	for at := range data {
		if bytes.HasPrefix(data[at:], []byte(old)) {
			_, err := file.WriteAt([]byte(with), int64(at))
			require.NoError(t, err)
		}
	}
}

func TestRecoveryThatWasCutShortServesNothingUntilItIsRunAgain(t *testing.T) {
	t.Parallel()
	config := usedDataDir(t)
	alter(t, config, func(d *datadir.Dir) error {
		d.Identity.Rebuilding = true
		return d.SaveIdentity()
	})
	_, err := Open(config)
	require.ErrorContains(t, err, "was cut short")
	_, err = Recover(RebuildConfig{DataDir: config.DataDir})
	require.NoError(t, err)
	jobs, err := countJobs(config.DataDir)
	require.NoError(t, err)
	require.Equal(t, 2, jobs)
}

// A crash has come between storing the leader's snapshot and dropping the log that it overruled.
func TestRecoveryDropsATailThatASnapshotOverruled(t *testing.T) {
	t.Parallel()
	config := Config{DataDir: t.TempDir()}
	data, err := fsm.EncodeEntry(&fsm.Entry{QuotaBytes: 1 << 20, Calls: []*gavelv1.Call{protocol.NewCall(&gavelv1.AcquireJobRequest{Job: "overruled", Driver: "d"})}})
	require.NoError(t, err)
	alter(t, config, func(d *datadir.Dir) error {
		require.NoError(t, d.Found([]string{d.Identity.GetId()}))
		require.NoError(t, d.StoreLogs([]*raft.Log{{Index: 2, Term: 4, Type: raft.LogNoop}, {Index: 3, Term: 4, Type: raft.LogCommand, Data: data}}))
		sink, err := d.Create(1, 2, 3, raft.Configuration{Servers: []raft.Server{{ID: "a"}}}, 1, nil)
		require.NoError(t, err)
		return errors.Join(new(fsm.State).Snapshot().Save(sink), sink.Close())
	})
	done, err := Recover(RebuildConfig{DataDir: config.DataDir})
	require.NoError(t, err)
	require.Empty(t, done.Unfinished)
}

package cluster_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/testcluster"
)

// survivorDir gives the data directory, "data", of a stopped server with one job, and a backup of it, "backup".
func survivorDir(t *testing.T, snapshot bool) (parent string) {
	parent = t.TempDir()
	node := testcluster.Open(t, cluster.Config{DataDir: filepath.Join(parent, "data")})
	openStage(t, node.Client(), 1)
	require.NoError(t, node.Client().SaveSnapshot(testcluster.Context(t), filepath.Join(parent, "backup")))
	if snapshot {
		require.NoError(t, node.Compact(1))
	}
	require.NoError(t, node.Close())
	return parent
}

func TestDryRunForetellsARecoveryAndChangesNothing(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(t *testing.T) (parent string){
		"with an unfinished snapshot": func(t *testing.T) string {
			parent := survivorDir(t, true)
			testcluster.WriteFiles(t, parent, map[string]string{"data/snapshots/9-999-1.tmp/state.bin": "cut short"})
			return parent
		},
		"copied without its empty directory": func(t *testing.T) string {
			parent := survivorDir(t, false)
			require.NoError(t, os.Remove(filepath.Join(parent, "data/snapshots")))
			return parent
		},
		"with links to another disk": func(t *testing.T) string {
			parent := survivorDir(t, true)
			for _, name := range []string{"gavel.db", "snapshots"} {
				require.NoError(t, os.Rename(filepath.Join(parent, "data", name), filepath.Join(parent, name)))
				require.NoError(t, os.Symlink(filepath.Join(parent, name), filepath.Join(parent, "data", name)))
			}
			return parent
		},
	} {
		t.Run(name, func(t *testing.T) {
			parent := prepare(t)
			dir, before := filepath.Join(parent, "data"), testcluster.Inventory(t, parent)
			foretold, err := cluster.Recover(cluster.RebuildConfig{DataDir: dir, DryRun: true})
			require.NoError(t, err)
			require.Len(t, foretold.Unfinished, 1)
			require.Equal(t, before, testcluster.Inventory(t, parent))

			kept, err := cluster.Recover(cluster.RebuildConfig{DataDir: dir})
			require.NoError(t, err)
			require.Equal(t, []any{kept.Term, kept.Index, kept.AsOf}, []any{foretold.Term, foretold.Index, foretold.AsOf})
		})
	}
}

func TestDryRunNamesDamageInTheOriginal(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"meta.json", "state.bin"} {
		dir := filepath.Join(survivorDir(t, true), "data")
		lost, _ := filepath.Glob(filepath.Join(dir, "snapshots", "*", name))
		require.NoError(t, os.Remove(lost[0]))
		_, err := cluster.Recover(cluster.RebuildConfig{DataDir: dir, DryRun: true})
		require.ErrorContains(t, err, fmt.Sprintf("%q: snapshots/%s: it is damaged", dir, filepath.Base(filepath.Dir(lost[0]))))
	}
}

func TestDryRunRefusesARunningServerAndLeavesNoCopy(t *testing.T) {
	dir, temporary := t.TempDir(), t.TempDir()
	t.Setenv("TMPDIR", temporary)
	node := testcluster.Open(t, cluster.Config{DataDir: dir})
	openStage(t, node.Client(), 1)
	_, err := cluster.Recover(cluster.RebuildConfig{DataDir: dir, DryRun: true})
	require.ErrorIs(t, err, cluster.ErrLocked)
	require.ErrorContains(t, err, dir)

	require.NoError(t, node.Close())
	_, err = cluster.Recover(cluster.RebuildConfig{DataDir: dir, DryRun: true})
	require.NoError(t, err)
	left, err := os.ReadDir(temporary)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestRootLeavesARebuiltDirectoryToItsServersUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away")
	}
	t.Parallel()
	const user, group = 4321, 8765
	parent := survivorDir(t, true)
	recovered, restored := filepath.Join(parent, "data"), filepath.Join(parent, "restored")
	require.NoError(t, os.Mkdir(restored, 0o700))
	require.NoError(t, filepath.Walk(parent, func(path string, _ fs.FileInfo, _ error) error { return os.Chown(path, user, group) }))
	notOurs := filepath.Join(recovered, "lost+found")
	require.NoError(t, os.Mkdir(notOurs, 0o700))

	_, err := cluster.Recover(cluster.RebuildConfig{DataDir: recovered})
	require.NoError(t, err)
	_, err = cluster.Restore(filepath.Join(parent, "backup"), cluster.RebuildConfig{DataDir: restored})
	require.NoError(t, err)

	var ofOthers []string
	require.NoError(t, filepath.Walk(parent, func(path string, info fs.FileInfo, err error) error {
		require.NoError(t, err)
		if ids := info.Sys().(*syscall.Stat_t); ids.Uid != user || ids.Gid != group {
			ofOthers = append(ofOthers, path)
		}
		return nil
	}))
	require.Equal(t, []string{notOurs}, ofOthers)
}

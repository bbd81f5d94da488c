package driver_test

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/testcluster"
)

// These tests have the conflicts between rival jobs that the scripts cannot express.

func TestSealedJobDoesNotResumeInADirectoryThatItLost(t *testing.T) {
	t.Parallel()
	c, out := newMemoryCluster(t), driver.Output{Dir: testcluster.MemoryDir(t), Overwrite: true}
	stage, task := writing(t, "j", "a")
	_, err := stopAt(t, c, "moved all").Write(stage, out, task)
	require.ErrorIs(t, err, context.Canceled)

	// The later job's "a" has the same content, so the sealed job finds its own file in place.
	later, laterTask := writing(t, "j", "a", "b")
	_, err = takeOver(t, c, "after").Write(later, out, laterTask)
	require.NoError(t, err)
	want := testcluster.ReadFiles(t, out.Dir)
	_, err = takeOver(t, c, "j").Write(stage, out, task)
	require.ErrorIs(t, err, driver.ErrOccupied)
	require.Equal(t, want, testcluster.ReadFiles(t, out.Dir))
}

// The rival is paused before it sweeps the staging of the job that it evicted. When it wakes, that job has the output back
// and is in the middle of a publish. The rival is from another cluster, since within one cluster a job never takes an
// output from a later run.
func TestRivalWakesAfterTheFirstJobTookTheDirectoryBack(t *testing.T) {
	t.Parallel()
	c, out := newMemoryCluster(t), driver.Output{Dir: testcluster.MemoryDir(t), Overwrite: true}
	stage, task := writing(t, "j", "a", "b")
	write := func(job *driver.Job) error {
		_, err := job.Write(stage, out, task)
		return err
	}
	require.ErrorIs(t, write(stopAt(t, c, "planned")), context.Canceled)
	rival := acquire(t, newMemoryCluster(t), "rival", driver.Options{Logger: onStep{hclog.NewNullLogger(), func(step string) {
		if step == "claimed" {
			require.ErrorIs(t, write(stopAt(t, c, "cleared")), context.Canceled)
		}
	}}})
	require.ErrorIs(t, write(rival), driver.ErrOccupied)
	require.NoError(t, write(takeOver(t, c, "j")))
	require.Equal(t, map[string]string{"a": "j", "b": "j"}, published(t, out.Dir))
}

// The restored job has the same run id, so to the log it is the writer that has already published.
func TestJobThatWasRestoredFromBeforeItsPublishPublishesAgain(t *testing.T) {
	t.Parallel()
	c, out := newMemoryCluster(t), driver.Output{Dir: testcluster.MemoryDir(t), Overwrite: true}
	job, backup, restored := takeOver(t, c, "j"), filepath.Join(t.TempDir(), "backup"), testcluster.MemoryDir(t)
	require.NoError(t, c.SaveSnapshot(t.Context(), backup))
	stage, task := writing(t, "old", "a", "b")
	_, err := job.Write(stage, out, task)
	require.NoError(t, err)

	_, err = cluster.Restore(backup, cluster.RebuildConfig{DataDir: restored})
	require.NoError(t, err)
	stage, task = writing(t, "new", "a", "c")
	_, err = takeOver(t, testcluster.Open(t, cluster.Config{DataDir: restored}).Client(), "j").Write(stage, out, task)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"a": "new", "c": "new"}, published(t, out.Dir))
}

package driver_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/testcluster"
)

// rivals is a directory with an old output, in which job "j" is to publish a and b.
type rivals struct {
	t      *testing.T
	client *client.Client
	out    driver.Output
}

func (r rivals) write(job *driver.Job, names ...string) error {
	stage, task := writing(r.t, job.Name(), names...)
	_, err := job.Write(stage, r.out, task)
	return err
}

func (r rivals) complete(name string, names ...string) {
	job := takeOver(r.t, r.client, name)
	require.NoError(r.t, r.write(job, names...))
	require.NoError(r.t, job.Finish())
}

// atEveryPoint puts the driver of "j" to sleep before each of its calls and after each step of publishing, in turn.
// It wakes knowing nothing of what happened meanwhile, and must change nothing that is published.
func atEveryPoint(t *testing.T, meanwhile func(r rivals, point string), wantErr error) {
	for sleepAt := 0; ; sleepAt++ {
		r := rivals{t, newCluster(t), driver.Output{Dir: t.TempDir(), Overwrite: true}}
		r.complete("before", "a", "stale")

		var points []string
		var want map[string]string
		var armed atomic.Bool
		reach := func(point string) {
			if !armed.Load() {
				return
			}
			if points = append(points, point); len(points)-1 == sleepAt {
				meanwhile(r, point)
				want = testcluster.ReadFiles(t, r.out.Dir)
			}
		}
		sleeper := intercept(t, r.client, func(call *gavelv1.Call) { reach(fmt.Sprintf("%T", call.GetRequest())) })
		job := acquire(t, sleeper, "j", driver.Options{TTL: 1 << 50, Logger: onStep{hclog.NewNullLogger(), reach}})
		job.Hosts() // Its first list is a call too, on another goroutine.
		armed.Store(true)
		err := r.write(job, "a", "b")
		armed.Store(false)
		require.NoError(t, sleeper.Close()) // A commit that the driver gave up on may still be in reach.

		require.Equal(t, want, testcluster.ReadFiles(t, r.out.Dir), "after waking at %s", points[sleepAt])
		if points[sleepAt] == "marked" {
			return
		}
		require.ErrorIs(t, err, wantErr, points[sleepAt])
	}
}

func TestDeposedDriverWakesAfterItsJobFinishedAndWasReplaced(t *testing.T) {
	t.Parallel()
	atEveryPoint(t, func(r rivals, _ string) {
		r.complete("j", "a", "b")
		require.Equal(t, map[string]string{"a": "j", "b": "j"}, published(t, r.out.Dir))
		r.complete("after", "a", "stale")
	}, driver.ErrFenced)
}

func TestDeposedDriverWakesBeforeItsSuccessorHasSwept(t *testing.T) {
	t.Parallel()
	atEveryPoint(t, func(r rivals, _ string) {
		_ = r.write(stopAt(t, r.client, "marked"), "a", "b")
		require.Equal(t, map[string]string{"a": "j", "b": "j"}, published(t, r.out.Dir))
		// Stands for any file that the sleeper still means to remove or rewrite.
		testcluster.WriteFiles(t, r.out.Dir, map[string]string{"stale": "mine", "_SUCCESS": "mine"})
	}, driver.ErrFenced)
}

func TestDriverWakesAfterAnotherJobTookItsDirectory(t *testing.T) {
	t.Parallel()
	atEveryPoint(t, func(r rivals, _ string) {
		r.complete("after", "a", "stale")
		require.Equal(t, map[string]string{"a": "after", "stale": "after"}, published(t, r.out.Dir))
	}, driver.ErrOccupied)
}

func TestSealedJobDoesNotResumeInADirectoryThatItLost(t *testing.T) {
	t.Parallel()
	r := rivals{t, newCluster(t), driver.Output{Dir: t.TempDir(), Overwrite: true}}
	require.Error(t, r.write(stopAt(t, r.client, "moved all"), "a"))

	// The later job's "a" is the same, so that the sealed one finds its own file in place.
	stage, task := writing(t, "j", "a", "b")
	_, err := takeOver(t, r.client, "after").Write(stage, r.out, task)
	require.NoError(t, err)
	want := testcluster.ReadFiles(t, r.out.Dir)
	require.ErrorIs(t, r.write(takeOver(t, r.client, "j"), "a"), driver.ErrOccupied)
	require.Equal(t, want, testcluster.ReadFiles(t, r.out.Dir))
}

package driver_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/driver"
)

var errBroken = errors.New("broken")

func nameAsManifest(_ context.Context, attempt driver.Task) ([]byte, error) {
	return []byte(attempt.String()), nil
}

func manifests(slots []*gavelv1.Slot) (all []string) {
	for _, slot := range slots {
		all = append(all, string(slot.GetManifest()))
	}
	return all
}

func TestFailedTaskIsRetriedAndTheNextDriverRunsOnlyWhatIsMissing(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	stage := driver.Stage{Name: "s", Partitions: 3, Parallel: 3, MaxAttempts: 2}
	var failures []string
	retried, gaveUp := make(chan struct{}), make(chan struct{})
	stage.OnFailure = func(f *driver.TaskError) {
		if f.Attempt.Partition == 1 {
			if failures = append(failures, fmt.Sprint(f.Failures, f.Final)); f.Final {
				close(gaveUp)
			}
		}
	}
	_, err := takeOver(t, c, "j").Run(stage, func(ctx context.Context, a driver.Task) ([]byte, error) {
		switch {
		case a.Partition == 1 && a.Number == 1:
			<-retried
			return nil, errBroken
		case a.Partition == 0 && a.Number == 1:
			close(retried)
		case a.Partition < 2:
			return nil, errBroken
		}
		<-gaveUp // A task that is running when another gives up still commits.
		return nameAsManifest(ctx, a)
	})
	var failure *driver.TaskError
	require.ErrorAs(t, err, &failure)
	require.ErrorIs(t, err, errBroken)
	require.Equal(t, []string{"1 false", "2 true"}, failures)

	var progress []int
	stage.OnProgress = func(committed int) { progress = append(progress, committed) }
	winners, err := takeOver(t, c, "j").Run(stage, nameAsManifest)
	require.NoError(t, err)
	require.Equal(t, []string{"p0-e1-s0-n1", "p1-e2-s0-n0", "p2-e1-s0-n0"}, manifests(winners))
	require.Equal(t, []int{2, 3}, progress)
}

func TestPermanentFailureStartsNothingMoreAndARerunGetsNewAttempts(t *testing.T) {
	t.Parallel()
	job, stage := takeOver(t, newCluster(t), "j"), driver.Stage{Name: "s", Partitions: 2, Parallel: 1}
	runs := 0
	_, err := job.Run(stage, func(context.Context, driver.Task) ([]byte, error) {
		runs++
		return nil, driver.Permanent(errBroken)
	})
	require.ErrorIs(t, err, errBroken)
	require.Equal(t, 1, runs)
	winners, err := job.Run(stage, nameAsManifest)
	require.NoError(t, err)
	require.Equal(t, []string{"p0-e1-s1-n0", "p1-e1-s1-n0"}, manifests(winners))
}

func TestExactlyParallelTasksRunAtOnce(t *testing.T) {
	t.Parallel()
	var running atomic.Int32
	var firstWave sync.WaitGroup
	firstWave.Add(4)
	_, err := takeOver(t, newCluster(t), "j").Run(driver.Stage{Name: "s", Partitions: 200, Parallel: 4}, func(ctx context.Context, a driver.Task) ([]byte, error) {
		defer running.Add(-1)
		assert.LessOrEqual(t, running.Add(1), int32(4))
		if a.Partition < 4 {
			firstWave.Done()
			firstWave.Wait()
		}
		return nameAsManifest(ctx, a)
	})
	require.NoError(t, err)
}

func TestSpeculationOvertakesAStuckAttemptWhoseLateCommitLoses(t *testing.T) {
	t.Parallel()
	stage := driver.Stage{Name: "s", Partitions: 4, Parallel: 2, Speculate: true}
	winners, err := takeOver(t, newCluster(t), "j").Run(stage, func(ctx context.Context, a driver.Task) ([]byte, error) {
		if a.Partition == 0 && a.Number == 0 {
			<-ctx.Done()
		}
		return nameAsManifest(ctx, a)
	})
	require.NoError(t, err)
	require.Equal(t, "p0-e1-s0-n1", manifests(winners)[0])
}

func TestFencedDriverCommitsNothing(t *testing.T) {
	t.Parallel()
	c, stage := newCluster(t), driver.Stage{Name: "s", Partitions: 1}
	var successor *driver.Job
	_, err := takeOver(t, intercept(t, c, func(*gavelv1.Call) {}), "j").Run(stage, func(ctx context.Context, a driver.Task) ([]byte, error) {
		successor = takeOver(t, c, "j")
		return nameAsManifest(ctx, a)
	})
	require.ErrorIs(t, err, driver.ErrFenced)
	winners, err := successor.Run(stage, nameAsManifest)
	require.NoError(t, err)
	require.Equal(t, []string{"p0-e2-s0-n0"}, manifests(winners))
}

func TestStageThatChangedOrIsHeldOrHasStoppedIsNotRun(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	job, stage := takeOver(t, c, "j"), driver.Stage{Name: "s", Partitions: 1, Fingerprint: "v1"}
	_, err := c.StartStage(t.Context(), &gavelv1.StartStageRequest{Job: "j", Epoch: 1, Stage: "s", Partitions: 1, Fingerprint: "v1"})
	require.NoError(t, err)
	_, err = c.CanCommit(t.Context(), &gavelv1.CanCommitRequest{Job: "j", Stage: "s", Attempt: &gavelv1.Attempt{Epoch: 1, Number: 9}})
	require.NoError(t, err)

	_, err = job.Run(stage, nil)
	require.ErrorContains(t, err, "held by attempt p0-e1-s0-n9")
	_, err = job.Run(driver.Stage{Name: "s", Partitions: 1, Fingerprint: "v2"}, nil)
	require.ErrorIs(t, err, driver.ErrChanged)
	_, err = c.AbortStage(t.Context(), &gavelv1.AbortStageRequest{Job: "j", Epoch: 1, Stage: "s"})
	require.NoError(t, err)
	_, err = job.Run(stage, nil)
	require.ErrorIs(t, err, driver.ErrStageStopped)
}

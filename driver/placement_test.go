package driver_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/testcluster"
)

// onWaiting is a logger that signals when a stage has nowhere to run.
type onWaiting struct {
	hclog.Logger
	waiting chan struct{}
}

func newOnWaiting() onWaiting {
	return onWaiting{hclog.NewNullLogger(), make(chan struct{}, 100)}
}

func (l onWaiting) Warn(message string, _ ...any) {
	if strings.Contains(message, "waiting") {
		l.waiting <- struct{}{}
	}
}

func TestNoTaskStartsOnAHostThatIsDrainingGoneOrExcluded(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{}, "Draining./1", "gone/1", "excluded/1", "half/1", "half/2")
	defer f.Hosts().Place(t.Context(), executor("draining")).Done()
	f.drain("draining")
	f.notify("gone", 0)
	for _, bar := range []*gavelv1.ExcludeHostRequest{{Host: "excluded"}, {Host: "half", Executor: "1"}} {
		_, err := f.client.ExcludeHost(t.Context(), bar)
		require.NoError(t, err)
	}
	f.run(remote("s", 4), nil)
	require.Equal(t, []string{"half/2", "half/2", "half/2", "half/2"}, f.ran("s"))

	f.recommission("draining")
	f.recommission("gone")
	_, err := f.client.IncludeHost(t.Context(), &gavelv1.IncludeHostRequest{Host: "excluded"})
	require.NoError(t, err)
	f.run(remote("after", 4), nil)
	require.ElementsMatch(t, []string{"Draining./1", "gone/1", "excluded/1", "half/2"}, f.ran("after"))
}

func TestExecutorsFillTheirSlotsAndNoMore(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{}, "a", "b", "removed")
	f.Hosts().AddExecutor(executor("B"), 3)
	f.Hosts().RemoveExecutor(executor("Removed"))
	var mu sync.Mutex
	running, most, full := map[string]int{}, map[string]int{}, make(chan struct{})
	count := func(e string, change int) {
		mu.Lock()
		defer mu.Unlock()
		if running[e] += change; running[e] > most[e] {
			if most[e]++; most["a"]+most["b"] == 4 {
				close(full)
			}
		}
	}
	f.run(remote("s", 40), func(_ context.Context, task driver.Task) error {
		count(where(task), 1)
		defer count(where(task), -1)
		arrive(t, full)
		return nil
	})
	require.Equal(t, map[string]int{"a": 1, "b": 3}, most)
}

// YARN-11421.
func TestDrainWaitsForARunningTaskWhichCommits(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{}, "a", "b")
	stage := remote("s", 3)
	stage.Parallel = 1
	winners := f.run(stage, func(_ context.Context, task driver.Task) error {
		if task.Partition == 0 {
			f.drain("a")
			assert.Equal(t, draining, f.settled("a"))
		}
		return nil
	})
	require.Equal(t, []string{"a", "b", "b"}, f.ran("s"))
	require.Equal(t, []string{"a", "b", "b"}, hostsOf(winners))
	require.Equal(t, gone, f.settled("a"))
}

func TestDrainWaitsForShuffleOutputsUntilTheirShuffleEnds(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{}, "a", "b")
	maps := f.shuffle(remote("map", 2), nil)
	f.run(remote("first", 1, maps), nil)
	f.drain("a")
	f.run(remote("second", 2, maps), nil)
	require.Equal(t, draining, f.settled("a"))
	require.Len(t, f.ran("map"), 2)
	require.Equal(t, []string{"b", "b"}, f.ran("second"))

	require.NoError(t, maps.End())
	require.Equal(t, gone, f.settled("a"))
}

func TestReleaseIsForOneDrainOnly(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{})
	for range 2 {
		placement := f.Hosts().Place(t.Context(), executor("a"))
		require.NotNil(t, placement)
		f.drain("a")
		require.Nil(t, f.Hosts().Place(t.Context(), executor("a")))
		require.Equal(t, draining, f.settled("a"))
		require.NoError(t, placement.Context().Err())
		placement.Done()
		require.Equal(t, gone, f.settled("a"))
		f.recommission("a")
	}
}

func TestJobWithNoExecutorsHoldsOnlyItsOwnHost(t *testing.T) {
	t.Parallel()
	own, err := os.Hostname()
	require.NoError(t, err)
	f := newFleet(t, driver.Options{Settings: &gavelv1.JobSettings{BlacklistDecommissioning: new(false)}})
	f.run(driver.Stage{Name: "s", Partitions: 1}, func(context.Context, driver.Task) error {
		f.drain(own)
		f.drain("other")
		assert.Equal(t, gone, f.settled("other"))
		return nil
	})
	require.Equal(t, draining, f.settled(own))

	f = f.successor()
	require.Equal(t, draining, f.settled(own))
	require.NoError(t, f.Finish())
	testcluster.AwaitHost(t, f.client, strings.ToLower(own), in(gone))
}

func TestWithNoBlacklistingADrainingHostTakesTasksWhileItHasExecutors(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{Settings: &gavelv1.JobSettings{BlacklistDecommissioning: new(false)}}, "a", "b")
	f.Hosts().Place(t.Context(), executor("placed")).Done()
	f.drain("placed")
	f.drain("a")
	require.Equal(t, draining, f.settled("a"))
	require.Equal(t, draining, f.settled("placed"))
	require.Equal(t, []string{"a", "b"}, hostsOf(f.run(remote("s", 2), nil)))
	f.Hosts().RemoveExecutor(executor("a"))
	require.Equal(t, gone, f.settled("a"))
}

func TestReleasedHostTakesNoTaskWhileItWaitsForAnotherJob(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{Settings: &gavelv1.JobSettings{BlacklistDecommissioning: new(false)}})
	defer acquire(t, f.client, "other", driver.Options{}).Hosts().Place(t.Context(), executor("a")).Done()
	f.drain("a")
	require.Equal(t, draining, f.settled("a"))
	require.Nil(t, f.Hosts().Place(t.Context(), executor("a")))
}

func TestHostThatStaysForItsOutputsTakesTasksOnceItsBlacklistingEnds(t *testing.T) {
	t.Parallel()
	const timeout = 300 * time.Millisecond
	f := newFleet(t, driver.Options{Settings: &gavelv1.JobSettings{BlacklistDecommissioningTimeout: durationpb.New(timeout)}}, "a")
	maps := f.shuffle(remote("map", 1), nil)
	f.run(remote("first", 1, maps), nil)
	before := time.Now()
	f.drain("a")
	f.run(remote("second", 1, maps), nil)
	require.GreaterOrEqual(t, time.Since(before), timeout)
	require.Len(t, f.ran("map"), 1)
}

func TestTaskIsStoppedAndMovedWhenItsHostGoes(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{}, "a", "b")
	stage := remote("s", 1)
	stage.MaxAttempts = 1
	winners := f.run(stage, func(ctx context.Context, task driver.Task) error {
		if where(task) == "a" {
			f.notify("a", 0)
			<-ctx.Done()
			assert.ErrorIs(t, context.Cause(ctx), driver.ErrHostGone)
		}
		return nil // The task may have stopped halfway, so this must not commit.
	})
	require.Equal(t, []string{"b"}, hostsOf(winners))
}

func TestPlacementEndsThoughItsHostIsBackBeforeTheDriverLooks(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{})
	placement := f.Hosts().Place(f.Context(), executor("A."))
	_, err := f.client.Batch(t.Context(), &gavelv1.BatchRequest{Calls: []*gavelv1.Call{
		{Request: &gavelv1.Call_DecommissionHost{DecommissionHost: &gavelv1.DecommissionHostRequest{Host: "a", Timeout: durationpb.New(0)}}},
		{Request: &gavelv1.Call_RecommissionHost{RecommissionHost: &gavelv1.RecommissionHostRequest{Host: "a"}}},
	}})
	require.NoError(t, err)
	<-placement.Context().Done()
	require.ErrorIs(t, context.Cause(placement.Context()), driver.ErrHostGone)
	require.Equal(t, placement.HostGeneration+1, f.Hosts().Place(t.Context(), executor("a")).HostGeneration)
}

func TestHostThatGoesJustBeforeACommitCostsOnlyAShuffleItsWork(t *testing.T) {
	t.Parallel()
	f := newDeafFleet(t, driver.Options{}, "a", "b", "c")
	goes := func(_ context.Context, task driver.Task) error {
		if task.Number == 0 {
			f.notify(where(task), 0)
		}
		return nil
	}
	require.Equal(t, []string{"a"}, hostsOf(f.run(remote("plain", 1), goes)))
	f.run(remote("reduce", 1, f.shuffle(remote("map", 1), goes)), nil)
	require.Equal(t, []string{"b", "c"}, f.ran("map"))
}

func TestStageWithNoExecutorWaitsForOneOrForItsContext(t *testing.T) {
	t.Parallel()
	logger := newOnWaiting()
	f := newFleet(t, driver.Options{Logger: logger})
	ended := f.background(remote("s", 1), nil)
	arrive(t, logger.waiting)
	f.add("a")
	require.NoError(t, ended())

	f.drain("a")
	ended = f.background(remote("stuck", 1), nil)
	arrive(t, logger.waiting)
	f.successor()
	require.ErrorIs(t, ended(), driver.ErrFenced)
	require.Empty(t, f.ran("stuck"))
}

func TestLostExecutorIsRemovedAndNoFailureCounted(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{}, "a/1", "a/2", "b/1")
	stage := remote("s", 1)
	stage.MaxAttempts = 1
	f.run(stage, func(_ context.Context, task driver.Task) error {
		if task.Executor.Host == "a" {
			return fmt.Errorf("connection refused: %w", driver.ErrExecutorLost)
		}
		return nil
	})
	require.Equal(t, []string{"a/1", "a/2", "b/1"}, f.ran("s"))
	require.Equal(t, []string{"b", "b"}, hostsOf(f.run(remote("after", 2), nil)))
}

func TestTaskThatKillsAnExecutorWhichRestartsIsGivenUp(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{}, "a")
	err := f.try(remote("s", 1), func(context.Context, driver.Task) error {
		f.add("a")
		return driver.ErrExecutorLost
	})
	require.ErrorIs(t, err, driver.ErrExhausted)
	require.Len(t, f.ran("s"), 100)
}

func TestSpeculationPrefersAnotherHost(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{}, "a/1", "a/2", "b/1")
	stage := remote("s", 2)
	stage.Speculate = true
	winners := f.run(stage, func(ctx context.Context, task driver.Task) error {
		if task.Partition == 0 && task.Number == 0 {
			<-ctx.Done()
		}
		return nil
	})
	require.Equal(t, "b", winners[0].GetHost())
}

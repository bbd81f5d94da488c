package driver_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/testcluster"
)

func numbered(count int) (hosts []string) {
	for i := range count {
		hosts = append(hosts, fmt.Sprint("h", i))
	}
	return hosts
}

// reader is a stage whose task runs in the driver, so only the loss of its inputs can stop it.
func reader(sources ...*driver.Shuffle) driver.Stage {
	return driver.Stage{Name: "reduce", Partitions: 1, MaxAttempts: 1, Sources: sources}
}

func stageAttemptOf(winners []*gavelv1.Slot) int {
	return driver.AttemptOf(winners[0]).StageAttempt
}

func TestReadersShareOneRunOfAShuffleAndGetAllItsWinners(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{}, "a", "b")
	maps := f.shuffle(remote("map", 3), nil)
	check := func(_ context.Context, task driver.Task) error {
		assert.Equal(t, []string{"p0-e1-s0-n0", "p1-e1-s0-n0", "p2-e1-s0-n0"}, manifests(task.Inputs[0]))
		return nil
	}
	ended := f.background(remote("one", 2, maps), check)
	f.run(remote("other", 2, maps), check)
	require.NoError(t, ended())
	require.Len(t, f.ran("map"), 3)
}

func TestOutputsLostDuringTheMapStageAreRebuiltElsewhereBeforeTheReaderStarts(t *testing.T) {
	t.Parallel()
	for name, notice := range map[string]time.Duration{"gone": 0, "short notice": 20 * time.Second} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newDeafFleet(t, driver.Options{}, "a", "b")
			stage, firstCommit := remote("map", 2), make(chan struct{})
			signal := sync.OnceFunc(func() { close(firstCommit) })
			stage.OnProgress = func(committed int) {
				if committed == 1 {
					signal()
				}
			}
			maps := f.shuffle(stage, func(_ context.Context, task driver.Task) error {
				if task.Partition == 1 {
					arrive(t, firstCommit)
					f.notify("a", notice)
				}
				return nil
			})
			f.run(reader(maps), func(_ context.Context, task driver.Task) error {
				assert.Equal(t, []string{"b", "b"}, hostsOf(task.Inputs[0]))
				return nil
			})
			require.ElementsMatch(t, []string{"a", "b", "b"}, f.ran("map"))
			require.Len(t, f.ran("reduce"), 1)
		})
	}
}

func TestLostInputStopsOnlyReadersThatHaveYetToFetch(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{}, "a", "b")
	stage := reader(f.shuffle(remote("map", 2), nil))
	stage.Partitions, stage.Parallel = 3, 2
	fetched, stopped := make(chan struct{}), make(chan struct{})
	winners := f.run(stage, func(ctx context.Context, task driver.Task) error {
		switch {
		case task.StageAttempt > 0:
			assert.Equal(t, []string{"b", "b"}, hostsOf(task.Inputs[0]))
		case task.Partition == 0:
			task.Fetched()
			close(fetched)
			arrive(t, stopped)
			f.settled("a") // This round trip gives a wrong cancellation time to arrive.
		default:
			arrive(t, fetched)
			f.notify("a", 0)
			<-ctx.Done()
			assert.ErrorIs(t, context.Cause(ctx), driver.ErrInputLost)
			close(stopped)
		}
		return ctx.Err()
	})
	require.Equal(t, []string{"p0-e1-s0-n0", "p1-e1-s1-n0", "p2-e1-s1-n0"}, manifests(winners))
	require.Len(t, f.ran("reduce"), 4)
}

// SPARK-19753.
func TestDeadHostWithSeveralExecutorsCostsOneRetry(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{}, "a/1", "a/2", "a/3", "b/1")
	maps := f.shuffle(remote("map", 4), func(_ context.Context, task driver.Task) error {
		if task.StageAttempt > 0 && task.Executor.Host == "a" {
			return driver.ErrExecutorLost
		}
		return nil
	})
	winners := f.run(reader(maps), func(_ context.Context, task driver.Task) error {
		for partition, output := range task.Inputs[0] {
			if output.GetHost() == "a" {
				return &driver.FetchError{Partition: partition, Err: errBroken}
			}
		}
		return nil
	})
	require.Equal(t, 1, stageAttemptOf(winners))
}

// SPARK-40481 and SPARK-42577.
func TestPlannedDeparturesCountOnlyTowardsTheHardCap(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		settings  *gavelv1.JobSettings
		attempts  int
		exhausted bool
	}{
		"noticed":            {nil, 11, false},
		"noticed, capped":    {&gavelv1.JobSettings{MaxStageAttempts: new(int32(6))}, 6, true},
		"found by fetching":  {&gavelv1.JobSettings{CleanupExpiredHost: new(false)}, 11, false},
		"found, capped":      {&gavelv1.JobSettings{CleanupExpiredHost: new(false), MaxStageAttempts: new(int32(6))}, 6, true},
		"found, not excused": {&gavelv1.JobSettings{CleanupExpiredHost: new(false), IgnoreDecommissionFetchFailure: new(false)}, 4, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, driver.Options{Settings: c.settings}, numbered(11)...)
			err := f.try(reader(f.shuffle(remote("map", 1), nil)), func(ctx context.Context, task driver.Task) error {
				if task.StageAttempt == 10 {
					return nil
				}
				if f.notify(task.Inputs[0][0].GetHost(), 0); strings.HasPrefix(name, "noticed") {
					<-ctx.Done()
				}
				return &driver.FetchError{Err: errBroken}
			})
			if c.exhausted {
				require.ErrorIs(t, err, driver.ErrExhausted)
			} else {
				require.NoError(t, err)
			}
			require.Len(t, f.ran("reduce"), c.attempts)
			require.Equal(t, numbered(c.attempts), f.ran("map"))
		})
	}
}

func TestFourCountedFailuresExhaustAStageAndTheNextDriverCountsAnew(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{}, "a")
	for range 2 {
		// The lost executor is the one that serves the output. Removing the reader's would leave the stage with none.
		err := f.try(remote("reduce", 1, f.shuffle(remote("map", 1), nil)), func(context.Context, driver.Task) error {
			return fmt.Errorf("reducing: %w", &driver.FetchError{Err: driver.ErrExecutorLost})
		})
		require.ErrorIs(t, err, driver.ErrExhausted)
		require.Len(t, f.ran("reduce"), 4)
		f = f.successor("a")
	}
}

func TestShuffleThatKeepsLosingOutputsBeforeItIsCompleteIsGivenUp(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	var f *fleet
	// The one output's host goes between each commit and the read that follows.
	var last string
	through := intercept(t, c, func(call *gavelv1.Call) {
		if commit := call.GetCommit(); commit != nil {
			last = commit.GetHost()
		} else if call.GetGetStage() != nil && last != "" {
			f.notify(last, 0)
		}
	})
	f = fleetOf(t, c, acquire(t, through, "j", driver.Options{Settings: &gavelv1.JobSettings{MaxStageAttempts: new(int32(3))}}), numbered(5)...)
	require.ErrorIs(t, f.try(reader(f.shuffle(remote("map", 1), nil)), nil), driver.ErrExhausted)
	require.Equal(t, numbered(3), f.ran("map"))
}

func TestLossRunsBackAlongAChainOnlyAsFarAsItMust(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{}, "a")
	first := f.shuffle(remote("first", 1), func(context.Context, driver.Task) error {
		f.Hosts().RemoveExecutor(executor("a"))
		f.add("b", "c")
		return nil
	})
	second := f.shuffle(remote("second", 1, first), nil)
	read := func(name string) {
		f.run(driver.Stage{Name: name, Partitions: 1, Sources: []*driver.Shuffle{second}}, nil)
	}
	read("one")
	f.notify("a", 0)
	read("two")
	require.Equal(t, []string{"a"}, f.ran("first"))

	f.notify("b", 0)
	read("three")
	require.Equal(t, []string{"a", "c"}, f.ran("first"))
	require.Equal(t, []string{"b", "c"}, f.ran("second"))
}

func TestReaderOfTwoSourcesStartsOnlyWhenBothAreWhole(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{}, "a")
	left := f.shuffle(remote("left", 1), func(context.Context, driver.Task) error {
		f.Hosts().RemoveExecutor(executor("a"))
		f.add("b")
		return nil
	})
	right := f.shuffle(driver.Stage{Name: "right", Partitions: 2}, func(context.Context, driver.Task) error {
		f.notify("a", 0)
		return nil
	})
	winners := f.run(reader(left, right), func(_ context.Context, task driver.Task) error {
		assert.Equal(t, []string{"b"}, hostsOf(task.Inputs[0]))
		if task.StageAttempt == 0 {
			return &driver.FetchError{Source: 1, Partition: 1, Err: errBroken}
		}
		assert.Equal(t, []string{"p0-e1-s0-n0", "p1-e1-s1-n0"}, manifests(task.Inputs[1]))
		return nil
	})
	require.Equal(t, 1, stageAttemptOf(winners))
	require.Equal(t, []string{"a", "b"}, f.ran("left"))
}

func TestWriteReadsAShuffleAndOncePublishedNeedsItNoMore(t *testing.T) {
	t.Parallel()
	f, out := newFleet(t, driver.Options{}, "a", "b"), driver.Output{Dir: t.TempDir()}
	maps := f.shuffle(remote("map", 1), nil)
	files, err := f.Write(remote("reduce", 1, maps), out, func(ctx context.Context, task driver.Task) error {
		input := task.Inputs[0][0].GetHost()
		testcluster.WriteFiles(t, task.Dir, map[string]string{"from-" + input: where(task)})
		if input == "a" {
			f.notify("a", 0)
			<-ctx.Done()
		}
		return nil
	})
	require.NoError(t, err)
	require.Equal(t, map[string]string{"from-b": "b"}, published(t, out.Dir))
	require.NoError(t, maps.End())

	f = f.successor()
	again, err := f.Write(remote("reduce", 1, f.shuffle(remote("map", 1), nil)), out, nil)
	require.NoError(t, err)
	require.Equal(t, files, again)
}

func TestNextDriverReusesTheMapOutputsThatAreLeft(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{}, "a", "b")
	require.ErrorIs(t, f.try(reader(f.shuffle(remote("map", 2), nil)), func(context.Context, driver.Task) error { return errBroken }), errBroken)
	f.drain("a")
	f.drain("b")
	require.NoError(t, f.Release()) // The hosts wait for the next driver.
	f.notify("a", 0)

	f = f.successor("c")
	f.run(reader(f.shuffle(remote("map", 2), nil)), func(_ context.Context, task driver.Task) error {
		assert.Equal(t, []string{"p0-e2-s0-n0", "p1-e1-s0-n0"}, manifests(task.Inputs[0]))
		return nil
	})

	f.notify("b", 0)
	f = f.successor("d")
	f.run(reader(f.shuffle(remote("map", 2), nil)), nil)
	require.Empty(t, f.started, "a complete reader needs no input")
}

func TestShuffleThatEndedChangedOrFailedStopsItsReader(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{}, "a")
	for partitions := range 2 {
		maps := f.shuffle(remote(fmt.Sprint("map", partitions), partitions), nil)
		err := f.try(reader(maps), func(ctx context.Context, _ driver.Task) error {
			assert.NoError(t, maps.End())
			<-ctx.Done()
			return ctx.Err()
		})
		require.ErrorIs(t, err, driver.ErrStageStopped)
	}
	require.Len(t, f.ran("reduce"), 2)

	err := f.try(reader(f.shuffle(remote("bad", 1), func(context.Context, driver.Task) error { return driver.Permanent(errBroken) })), nil)
	require.ErrorIs(t, err, errBroken)
	require.ErrorContains(t, err, `stage "bad"`)
	require.ErrorIs(t, f.try(reader(f.shuffle(remote("bad", 2), nil)), nil), driver.ErrChanged)
}

func TestInputThatIsNotTheStagesIsAnError(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{}, "a")
	maps := f.shuffle(remote("map", 1), nil)
	for _, wrong := range []*driver.FetchError{{Source: 1}, {Source: -1}, {Partition: 1}, {Partition: -1}} {
		require.ErrorContains(t, f.try(reader(maps), func(context.Context, driver.Task) error { return wrong }), "does not have")
	}
	require.ErrorContains(t, f.try(reader(nil), nil), "same Job")
	require.ErrorContains(t, f.successor().try(reader(maps), nil), "same Job")
}

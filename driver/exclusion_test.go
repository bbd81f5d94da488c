package driver_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/driver"
)

func excluding(limits driver.ExcludeOnFailure) driver.Options {
	return driver.Options{ExcludeOnFailure: &limits}
}

func failsOnA(_ context.Context, task driver.Task) error {
	if task.Executor.Host == "a" {
		return errBroken
	}
	return nil
}

// bars lists the job's stored bars, as the cluster has them.
func (f *fleet) bars() (all []string) {
	list, err := f.client.ListAllHosts(f.t.Context(), &gavelv1.ListHostsRequest{Job: "j"})
	require.NoError(f.t, err)
	for _, host := range list.GetHosts() {
		for _, bar := range host.GetExclusions() {
			if bar.GetJob() == "j" {
				all = append(all, strings.TrimSuffix(host.GetHost()+"/"+bar.GetExecutor(), "/"))
			}
		}
	}
	return all
}

func TestTaskKeepsAwayFromWhereItFailed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		options driver.Options
		want    []string
	}{
		"off":                    {driver.Options{}, []string{"a/1", "a/1", "a/1", "a/1"}},
		"defaults":               {excluding(driver.ExcludeOnFailure{}), []string{"a/1", "a/2", "b/1"}},
		"twice on an executor":   {excluding(driver.ExcludeOnFailure{TaskAttemptsPerExecutor: 2}), []string{"a/1", "a/1", "b/1"}},
		"once on a host":         {excluding(driver.ExcludeOnFailure{TaskAttemptsPerHost: 1}), []string{"a/1", "b/1"}},
		"one task, three places": {excluding(driver.ExcludeOnFailure{TaskAttemptsPerHost: 3}), []string{"a/1", "a/2", "a/3", "b/1"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, c.options, "a/1", "a/2", "a/3", "b/1")
			stage := remote("s", 1)
			stage.MaxAttempts = 4
			require.Equal(t, name == "off", f.try(stage, failsOnA) != nil)
			require.Equal(t, c.want, f.ran("s"))
			require.Empty(t, f.bars(), "one task's failures are not distinct")
		})
	}
}

func TestStageKeepsAwayFromWhereItsTasksFailed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		limits driver.ExcludeOnFailure
		want   string
	}{
		"defaults":        {driver.ExcludeOnFailure{}, "a/1 a/1 a/2 a/2"},
		"three tasks":     {driver.ExcludeOnFailure{StageTasksPerExecutor: 3}, "a/1 a/1 a/1 a/2 a/2 a/2"},
		"three executors": {driver.ExcludeOnFailure{StageExecutorsPerHost: 3}, "a/1 a/1 a/2 a/2 a/3 a/3"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// Each task tries host a once, in turn, and nothing is excluded for the whole job.
			c.limits.TaskAttemptsPerHost, c.limits.JobTasksPerExecutor = 1, 100
			f := newFleet(t, excluding(c.limits), "a/1", "a/2", "a/3", "b/1")
			stage := remote("s", 8)
			stage.Parallel = 1
			f.run(stage, func(ctx context.Context, task driver.Task) error {
				if where(task) == "a/2" {
					f.Hosts().RemoveExecutor(executor("a/1")) // A removed executor still counts against its host.
				}
				return failsOnA(ctx, task)
			})
			onA := slices.DeleteFunc(f.ran("s"), func(e string) bool { return e == "b/1" })
			require.Equal(t, c.want, strings.Join(onA, " "))
			require.Equal(t, []string{"a"}, hostsOf(f.run(remote("next", 1), nil)))
		})
	}
}

func TestJobExcludesExecutorsThenTheirHostAndTheNextDriverInheritsThem(t *testing.T) {
	t.Parallel()
	f := newFleet(t, excluding(driver.ExcludeOnFailure{TaskAttemptsPerHost: 1, Timeout: 5 * time.Hour}), "a/1", "a/2", "a/3", "b/1")
	for i, want := range [][]string{nil, {"a/1"}, {"a/1"}, {"a", "a/2", "a/1"}} {
		f.run(remote(fmt.Sprint("success", i), 1), nil) // A success lifts no bar, and clears no count.
		f.run(remote(fmt.Sprint("failure", i), 1), failsOnA)
		require.ElementsMatch(t, want, f.bars(), "after %d failures", i+1)
		if want != nil {
			f.Hosts().RemoveExecutor(executor("a/1")) // The executor's bar outlives it.
		}
	}
	for _, bar := range f.Hosts().Get("a").GetExclusions() {
		require.WithinDuration(t, time.Now().Add(5*time.Hour), bar.GetDeadline().AsTime(), 10*time.Minute)
	}

	f = f.successor("a/3", "b/1")
	require.Equal(t, []string{"b", "b"}, hostsOf(f.run(remote("inherited", 2), nil)))
	require.Nil(t, f.Hosts().Place(t.Context(), executor("a/3")))
	require.NotNil(t, acquire(t, f.client, "other", driver.Options{}).Hosts().Place(t.Context(), executor("a/1")))

	f.drain("b")
	require.Equal(t, []string{"a"}, hostsOf(f.run(remote("last resort", 1), nil)))
}

func TestOnlyATasksOwnFailureInAStageThatSucceededCounts(t *testing.T) {
	t.Parallel()
	f := newFleet(t, excluding(driver.ExcludeOnFailure{JobTasksPerExecutor: 1, JobExecutorsPerHost: 1}), "a/1", "b/1")
	maps := f.shuffle(remote("map", 1), nil)
	first := func(do task) task {
		return func(ctx context.Context, task driver.Task) error {
			if task.StageAttempt+task.Number > 0 {
				return nil
			}
			return do(ctx, task)
		}
	}
	require.Error(t, f.try(remote("failed stage", 1), func(context.Context, driver.Task) error { return driver.Permanent(errBroken) }))
	f.run(remote("lost executor", 1), first(func(context.Context, driver.Task) error {
		f.add("a/1")
		return driver.ErrExecutorLost
	}))
	f.run(remote("failed fetch", 1, maps), first(func(context.Context, driver.Task) error { return &driver.FetchError{Err: errBroken} }))
	killed := remote("killed", 2)
	killed.Speculate = true
	f.run(killed, first(func(ctx context.Context, task driver.Task) error {
		if task.Partition == 0 {
			<-ctx.Done()
		}
		return ctx.Err()
	}))
	f.run(remote("lost host", 1), first(func(ctx context.Context, _ driver.Task) error {
		f.notify("a", 0)
		<-ctx.Done()
		f.recommission("a")
		return errBroken
	}))
	require.Empty(t, f.bars())

	f.run(remote("own", 1), failsOnA)
	require.Equal(t, []string{"a", "a/1"}, f.bars())
}

func TestFailureExpires(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	watched := intercept(t, c, func(call *gavelv1.Call) {
		if call.GetExcludeHost() != nil {
			t.Errorf("an expired failure led to %v", call)
		}
	})
	// The pause before a retry is longer than this timeout.
	f := fleetOf(t, c, acquire(t, watched, "j", excluding(driver.ExcludeOnFailure{JobTasksPerExecutor: 1, Timeout: time.Millisecond})), "a", "b")
	f.run(remote("s", 1), failsOnA)
	require.Equal(t, []string{"a", "b"}, f.ran("s"))
}

func TestFailuresNeverTakeTheLastUsableHost(t *testing.T) {
	t.Parallel()
	f := newFleet(t, excluding(driver.ExcludeOnFailure{}), "a", "leaving")
	f.drain("leaving")
	f.run(remote("s", 3), func(_ context.Context, task driver.Task) error {
		if task.Number == 0 {
			return errBroken
		}
		return nil
	})
	require.Empty(t, f.bars())
}

func TestFailedFetchesExcludeTheServingHostsButNotTheLast(t *testing.T) {
	t.Parallel()
	f := newDeafFleet(t, excluding(driver.ExcludeOnFailure{FetchFailure: true}), "a/1", "b/1")
	fetching := []chan struct{}{make(chan struct{}), make(chan struct{})}
	f.run(remote("reduce", 2, f.shuffle(remote("map", 2), nil)), func(_ context.Context, task driver.Task) error {
		if task.StageAttempt > 0 {
			return nil
		}
		task.Fetched() // So neither failure cancels the other.
		close(fetching[task.Partition])
		arrive(t, fetching[1-task.Partition])
		return &driver.FetchError{Partition: task.Partition, Err: errBroken}
	})
	bars := f.bars()
	require.Len(t, bars, 1)
	require.Contains(t, []string{"a", "b"}, bars[0])
	require.NotContains(t, f.ran("map")[2:], bars[0]+"/1")
}

func TestBarThatIsRefusedDoesNotFailTheStage(t *testing.T) {
	t.Parallel()
	f := newFleet(t, excluding(driver.ExcludeOnFailure{JobTasksPerExecutor: 1}), "a/"+strings.Repeat("long", 200), "b")
	require.Equal(t, []string{"b"}, hostsOf(f.run(remote("s", 1), failsOnA)))
}

func TestNegativeLimitIsRefused(t *testing.T) {
	t.Parallel()
	for _, limits := range []driver.ExcludeOnFailure{{TaskAttemptsPerExecutor: -1}, {JobExecutorsPerHost: -1}, {Timeout: -1}} {
		_, err := driver.Acquire(t.Context(), nil, "j", excluding(limits))
		require.ErrorContains(t, err, "negative")
	}
}

package driver_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/testcluster"
)

func copyManifest(_ context.Context, c driver.Copy) ([]byte, error) {
	return append([]byte("copy of "), c.Original.GetManifest()...), nil
}

// mapOnOld leaves the outputs of a shuffle called "map" on the host "old".
func (f *fleet) mapOnOld(partitions int) *driver.Shuffle {
	f.add("old")
	maps := f.shuffle(remote("map", partitions), nil)
	f.run(driver.Stage{Name: "first reader", Partitions: 1, Sources: []*driver.Shuffle{maps}}, nil)
	return maps
}

func (f *fleet) outputs() []*gavelv1.Slot {
	stage, err := f.client.GetWholeStage(f.t.Context(), &gavelv1.GetStageRequest{Job: "j", Stage: "map"})
	assert.NoError(f.t, err)
	return stage.GetSlots()
}

func isKeptForOutputs(h *gavelv1.Host) bool {
	return slices.ContainsFunc(h.GetWaitingFor(), (*gavelv1.DrainWait).GetReleased)
}

func TestOutputsAreSpreadOverTheHostsThatStayAndNothingIsRecomputed(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{CopyOutput: copyManifest})
	maps := f.mapOnOld(50)
	f.add("a", "b")
	f.drain("old")
	f.await("old", in(gone))
	f.run(remote("reduce", 1, maps), func(_ context.Context, task driver.Task) error {
		assert.ElementsMatch(t, slices.Repeat([]string{"a", "b"}, 25), hostsOf(task.Inputs[0]))
		assert.Equal(t, "copy of p7-e1-s0-n0", string(task.Inputs[0][7].GetManifest()))
		return nil
	})
	require.Len(t, f.ran("map"), 50)
}

func TestHostStaysForAReaderThatWasSentThereWhileLaterOnesGetTheCopies(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{CopyOutput: copyManifest})
	maps := f.mapOnOld(2)
	f.add("new")
	started, fetch := make(chan struct{}), make(chan struct{})
	wait := f.background(driver.Stage{Name: "reduce", Partitions: 2, Parallel: 1, Sources: []*driver.Shuffle{maps}}, func(ctx context.Context, task driver.Task) error {
		if task.Partition == 0 {
			close(started)
			arrive(t, fetch)
			task.Fetched()
			f.await("old", in(gone))
		}
		assert.Equal(t, []string{"old", "new"}[task.Partition], task.Inputs[0][1].GetHost())
		return ctx.Err()
	})
	arrive(t, started)
	f.drain("old")
	testcluster.WaitFor(t, "the moves", func() bool { return slices.Equal(hostsOf(f.outputs()), []string{"new", "new"}) })
	require.Equal(t, draining, f.settled("old"))
	close(fetch)
	require.NoError(t, wait())
	require.Len(t, f.ran("reduce"), 2, "a move cancels no reader")
}

func TestOutputOfATaskThatFinishesDuringTheDrainIsMovedToo(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{CopyOutput: copyManifest}, "old")
	maps := f.shuffle(remote("map", 1), func(context.Context, driver.Task) error {
		f.add("new")
		f.drain("old")
		assert.Equal(t, draining, f.settled("old"))
		return nil
	})
	f.run(remote("reduce", 1, maps), nil)
	f.await("old", in(gone))
	require.Equal(t, []string{"new"}, hostsOf(f.outputs()))
}

func TestNextDriverMovesTheOutputsOnceItHasAnExecutor(t *testing.T) {
	t.Parallel()
	first := newFleet(t, driver.Options{})
	first.mapOnOld(50)
	first.drain("old")
	require.NoError(t, first.Release())

	f := fleetOf(t, first.client, acquire(t, first.client, "j", driver.Options{CopyOutput: copyManifest}))
	require.Equal(t, draining, f.settled("old"))
	f.add("new")
	f.await("old", in(gone))
	require.Equal(t, slices.Repeat([]string{"new"}, 50), hostsOf(f.outputs()))
}

func TestHostGoesWhenItsShuffleEndsThoughThereWasNowhereToCopyTo(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{CopyOutput: copyManifest})
	maps := f.mapOnOld(1)
	f.drain("old")
	require.Equal(t, draining, f.settled("old"))
	require.NoError(t, maps.End())
	f.await("old", in(gone))
}

func TestCopyIsTriedAgainAndAnOutputThatCannotBeCopiedHoldsTheDrain(t *testing.T) {
	t.Parallel()
	var tries [2]atomic.Int32
	f := newFleet(t, driver.Options{CopyOutput: func(ctx context.Context, c driver.Copy) ([]byte, error) {
		switch try := tries[c.Partition].Add(1); {
		case c.Partition == 0 && try == 1:
			return nil, driver.Permanent(errors.New("not this kind"))
		case c.Partition == 1 && try <= 3:
			return nil, errors.New("no space")
		}
		return copyManifest(ctx, c)
	}})
	f.mapOnOld(2)
	f.add("new")
	f.drain("old")
	f.await("old", isKeptForOutputs)
	require.Equal(t, []string{"old", "new"}, hostsOf(f.outputs()))
	require.Equal(t, []int32{1, 4}, []int32{tries[0].Load(), tries[1].Load()})

	f.recommission("old")
	f.drain("old")
	f.await("old", in(gone))
	require.Equal(t, []string{"new", "new"}, hostsOf(f.outputs()), "each drain tries anew")
}

func TestOutputsThatComeAfterTheBlacklistingAreMovedToo(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{CopyOutput: copyManifest, Settings: &gavelv1.JobSettings{BlacklistDecommissioning: new(false)}}, "old")
	f.drain("old")
	require.Equal(t, draining, f.settled("old"))
	f.mapOnOld(3)
	f.add("new")
	testcluster.WaitFor(t, "the moves", func() bool { return !slices.Contains(hostsOf(f.outputs()), "old") })
}

func TestCopyThatWasCutShortIsNeverRecorded(t *testing.T) {
	t.Parallel()
	for name, cut := range map[string]struct {
		host string
		want []string
	}{"its host goes": {"first", []string{"second"}}, "the original's host goes": {"old", nil}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			started, stopped := make(chan struct{}), make(chan struct{})
			f := newFleet(t, driver.Options{CopyOutput: func(ctx context.Context, c driver.Copy) ([]byte, error) {
				if c.Executor.Host == "first" {
					close(started)
					<-ctx.Done()
					close(stopped)
				}
				return []byte("perhaps half"), nil
			}})
			f.mapOnOld(1)
			f.add("first", "second")
			f.drain("old")
			arrive(t, started)
			f.notify(cut.host, 0)
			arrive(t, stopped)
			f.await("old", in(gone))
			require.Equal(t, cut.want, hostsOf(f.outputs()))
		})
	}
}

func TestFailedFetchOfACopyRebuildsIt(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{CopyOutput: copyManifest})
	maps := f.mapOnOld(1)
	f.add("new")
	f.run(driver.Stage{Name: "reduce", Partitions: 2, Parallel: 1, Sources: []*driver.Shuffle{maps}}, func(_ context.Context, task driver.Task) error {
		if task.Fetched(); task.Partition == 0 {
			f.notify("old", time.Hour)
			f.await("old", in(gone))
		} else if task.StageAttempt == 0 {
			return &driver.FetchError{Err: errors.New("no such file")}
		}
		return nil
	})
	require.Equal(t, []string{"old", "new"}, f.ran("map"))
}

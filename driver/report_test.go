package driver_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/testcluster"
)

func (f *fleet) status() *gavelv1.GetJobResponse {
	job, err := f.client.GetJob(f.t.Context(), &gavelv1.GetJobRequest{Job: "j"})
	require.NoError(f.t, err)
	return job
}

func (f *fleet) events(kind gavelv1.EventKind) (events []*gavelv1.Event) {
	history, err := f.client.GetHistory(f.t.Context(), &gavelv1.GetHistoryRequest{Job: "j"})
	require.NoError(f.t, err)
	for _, event := range history.GetEvents() {
		if event.GetKind() == kind {
			events = append(events, event)
		}
	}
	return events
}

func TestFailedRunLeavesItsInputAndTheEndOfItsError(t *testing.T) {
	t.Parallel()
	f, dir := newFleet(t, driver.Options{Host: "here"}), t.TempDir()
	output := driver.Output{Dir: dir, Input: func(partition int) string { return fmt.Sprintf("in-%d\xff", partition) }}
	_, err := f.Write(driver.Stage{Name: "s", Partitions: 2, Parallel: 1, MaxAttempts: 2}, output, func(_ context.Context, task driver.Task) error {
		if task.Partition == 1 {
			return errors.New("first " + strings.Repeat("é", 5000) + " last")
		}
		return nil
	})
	require.Error(t, err)
	f.Note("giving up")
	require.NoError(t, f.Release())

	failures := f.events(gavelv1.EventKind_EVENT_KIND_ATTEMPT_FAILED)
	require.Len(t, failures, 2)
	require.Equal(t, []string{"in-1\uFFFD", "here"}, []string{failures[1].GetInput(), failures[1].GetHost()})
	require.Regexp(t, "^first é+ … é+ last$", failures[1].GetText())
	require.True(t, utf8.ValidString(failures[1].GetText()))
	require.Len(t, f.events(gavelv1.EventKind_EVENT_KIND_NOTE), 1)
	require.Regexp(t, "^the task for in-1. failed: first .* last$", f.status().GetFailure())
	require.Equal(t, dir, f.status().GetOutput())
	stage, err := f.client.GetStage(t.Context(), &gavelv1.GetStageRequest{Job: "j", Stage: "s"})
	require.NoError(t, err)
	require.Equal(t, []string{"here"}, hostsOf(stage.GetSlots()))
}

func TestErrorThatTheDriverGotPastIsNotTheRuns(t *testing.T) {
	t.Parallel()
	f := newFleet(t, driver.Options{})
	stage := driver.Stage{Name: "s", Partitions: 1, MaxAttempts: 1}
	require.Error(t, f.try(stage, func(context.Context, driver.Task) error { return errors.New("once") }))
	f.run(stage, nil)
	require.NoError(t, f.Release())
	require.Empty(t, f.status().GetFailure())
	require.Len(t, f.events(gavelv1.EventKind_EVENT_KIND_ATTEMPT_FAILED), 1)
}

func TestStuckJobSaysWhatItWaitsFor(t *testing.T) {
	t.Parallel()
	f, unblock := newFleet(t, driver.Options{}), make(chan struct{})
	wait := f.background(remote("s", 1), func(context.Context, driver.Task) error {
		arrive(t, unblock)
		return nil
	})
	await := func(text string) {
		testcluster.WaitFor(t, "the job to wait for "+text, func() bool { return f.status().GetWaitingFor() == text })
	}
	await(`an executor that may run stage "s"`)
	f.add("w1")
	await(`partition 0 of stage "s", running on w1`)
	close(unblock)
	require.NoError(t, wait())
	await("")
}

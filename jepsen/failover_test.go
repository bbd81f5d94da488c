package jepsen_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/testcluster"
	"github.com/gavel/gavel/jepsen"
)

func TestFollowersReplaceALeaderAheadOfRaftsTimers(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		servers    int
		because    string
		fail, heal func(*jepsen.Server)
	}{
		{3, "it is silent", (*jepsen.Server).Pause, (*jepsen.Server).Resume},
		{5, "it is silent", (*jepsen.Server).Pause, (*jepsen.Server).Resume},
		{3, "its port is closed", (*jepsen.Server).Kill, (*jepsen.Server).Start},
		{5, "its port is closed", (*jepsen.Server).Kill, (*jepsen.Server).Start},
	} {
		t.Run(fmt.Sprint(c.servers, " servers, and ", c.because), func(t *testing.T) {
			b := newBed(t, jepsen.Config{Servers: c.servers})
			testcluster.WaitFor(t, "such an election", func() bool { // On a slow machine, the timers may win a round.
				leader, _ := b.leader()
				c.fail(leader)
				require.Equal(t, granted, b.commit(0, 0))
				successor, _ := b.leader()
				c.heal(leader)
				return strings.Contains(successor.Log(), fmt.Sprintf("because=%q", c.because))
			})
		})
	}
}

func TestLeaseOfADriverThatHangsUpLapsesAlsoThroughAFollower(t *testing.T) {
	b := newBed(t, jepsen.Config{})
	_, followers := b.leader()
	testcluster.WaitFor(t, "the lease to lapse", func() bool { // The call may be cut off before it arrives.
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		_, err := testcluster.Client(t, followers[0].Address()).AttendJob(ctx, &gavelv1.AttendJobRequest{Job: "j", Epoch: 1, Wait: durationpb.New(time.Hour)})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		job, err := b.client.GetJob(testcluster.Context(t), &gavelv1.GetJobRequest{Job: "j"})
		require.NoError(t, err)
		job, err = b.client.GetJob(testcluster.Context(t), &gavelv1.GetJobRequest{Job: "j", AfterRevision: job.GetRevision(), Wait: durationpb.New(2 * time.Second)})
		require.NoError(t, err)
		return job.GetLease() == gavelv1.LeaseState_LEASE_STATE_LAPSED
	})
	require.Equal(t, granted, b.commit(0, 0), "a lapse fences nobody")
	standby, err := driver.Acquire(testcluster.Context(t), b.client, "j", driver.Options{})
	require.NoError(t, err)
	defer standby.Release()
	require.Equal(t, gavelv1.Verdict_VERDICT_FENCED, b.commit(1, 0))
}

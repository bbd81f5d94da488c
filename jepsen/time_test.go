package jepsen_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/testcluster"
	"github.com/gavel/gavel/jepsen"
)

func (b *bed) acquire(job, driver string, ttl time.Duration) *gavelv1.AcquireJobResponse {
	b.t.Helper()
	reply, err := b.client.AcquireJob(testcluster.Context(b.t), &gavelv1.AcquireJobRequest{Job: job, Driver: driver, Ttl: durationpb.New(ttl)})
	require.NoError(b.t, err)
	return reply
}

// With one server, no election gives the lease a new start. Its driver could not have renewed it.
func TestLeaderThatWasFrozenExpiresNoLeaseForThat(t *testing.T) {
	const ttl = 4 * time.Second
	b := newBed(t, jepsen.Config{Servers: 1})
	server, began := b.Servers()[0], time.Now()
	b.acquire("held", "d", ttl)
	time.Sleep(100 * time.Millisecond) // The leader must see the lease first.
	server.Pause()
	paused := time.Now()
	time.Sleep(ttl)
	frozen := time.Since(paused)
	server.Resume()
	time.Sleep(100 * time.Millisecond)
	taken := b.acquire("held", "standby", ttl).GetAcquired()
	if time.Since(began)-frozen < ttl/2 { // On a slow machine, the lease may rightly lapse.
		require.False(t, taken)
	}
}

func TestClockThatIsWrongAndThenCorrectedMovesNoLeaseAndForgetsNoJob(t *testing.T) {
	b := newBed(t, jepsen.Config{Servers: 1, Flags: []string{"--keep-finished", "5s"}})
	server := b.Servers()[0]
	b.acquire("long", "d", 30*time.Minute)
	began := time.Now()
	_, err := b.client.FinishJob(testcluster.Context(t), &gavelv1.FinishJobRequest{Job: "j", Epoch: 1, Outcome: gavelv1.Outcome_OUTCOME_SUCCEEDED})
	require.NoError(t, err)

	// Each lease spans a step of the clock, and a report of elapsed time.
	for _, offset := range []time.Duration{0, time.Hour, 0, -time.Hour, 0} {
		job := time.Now().Format("short150405.000")
		b.acquire(job, "d", time.Second)
		time.Sleep(100 * time.Millisecond) // The leader must see the lease first.
		server.SetClockOffset(offset)
		testcluster.WaitFor(t, "the lease to lapse", func() bool { return b.acquire(job, "standby", time.Hour).GetAcquired() })
		require.False(t, b.acquire("long", "standby", time.Hour).GetAcquired())
		if _, err := b.client.GetJob(testcluster.Context(t), &gavelv1.GetJobRequest{Job: "j"}); time.Since(began) < 5*time.Second {
			require.NoError(t, err)
		}
	}
}

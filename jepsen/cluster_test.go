package jepsen_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/internal/testcluster"
	"github.com/gavel/gavel/jepsen"
)

// bed is a cluster with an open stage.
type bed struct {
	*jepsen.Cluster
	t      *testing.T
	client *client.Client
}

func newBed(t *testing.T, config jepsen.Config) *bed {
	t.Parallel()
	b := &bed{Cluster: jepsen.Start(t, config), t: t}
	b.client = testcluster.Client(t, b.Addresses()...)
	_, err := b.client.AcquireJob(testcluster.Context(t), &gavelv1.AcquireJobRequest{Job: "j", Driver: "d", Ttl: durationpb.New(time.Hour)})
	require.NoError(t, err)
	_, err = b.client.StartStage(testcluster.Context(t), &gavelv1.StartStageRequest{Job: "j", Epoch: 1, Stage: "s", Partitions: 1_000_000})
	require.NoError(t, err)
	return b
}

func (b *bed) leader() (leader *jepsen.Server, followers []*jepsen.Server) {
	b.t.Helper()
	leader, err := b.Leader(testcluster.Context(b.t))
	require.NoError(b.t, err)
	return leader, slices.DeleteFunc(b.Servers(), func(s *jepsen.Server) bool { return s == leader })
}

func commitOf(partition, number int32) *gavelv1.CommitRequest {
	return &gavelv1.CommitRequest{Job: "j", Stage: "s", Partition: partition, Attempt: &gavelv1.Attempt{Epoch: 1, Number: number}}
}

func (b *bed) commit(partition, number int32) gavelv1.Verdict {
	b.t.Helper()
	reply, err := b.client.Commit(testcluster.Context(b.t), commitOf(partition, number))
	require.NoError(b.t, err)
	return reply.GetVerdict()
}

// requireSilence can pass by mistake on a slow machine, and never fail by mistake.
func (b *bed) requireSilence(partition int32, servers ...string) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), 700*time.Millisecond)
	defer cancel()
	_, err := testcluster.Client(b.t, servers...).Commit(ctx, commitOf(partition, 0))
	require.ErrorIs(b.t, err, client.ErrUnknown)
}

const granted, otherWon = gavelv1.Verdict_VERDICT_GRANTED, gavelv1.Verdict_VERDICT_OTHER_WON

func TestIsolatedLeaderAnswersNothingWhileTheOthersGoOn(t *testing.T) {
	b := newBed(t, jepsen.Config{})
	old, _ := b.leader()
	old.Isolate()
	b.requireSilence(0, old.Address())
	require.Equal(t, granted, b.commit(0, 1))
	b.Heal()
	b.client = testcluster.Client(t, old.Address())
	require.Equal(t, otherWon, b.commit(0, 0))
}

func TestCutClientsAndLostReplies(t *testing.T) {
	b := newBed(t, jepsen.Config{Servers: 1})
	server := b.Servers()[0]
	before, err := server.Status(t.Context())
	require.NoError(t, err)
	server.HoldReplies()
	answered := make(chan gavelv1.Verdict)
	go func() {
		reply, _ := b.client.Commit(t.Context(), commitOf(0, 0))
		answered <- reply.GetVerdict()
	}()
	testcluster.WaitFor(t, "the commit", func() bool {
		status, _ := server.Status(t.Context())
		return status.GetStateBytes() > before.GetStateBytes()
	})
	require.Empty(t, answered)
	server.IsolateFromClients()
	b.requireSilence(1, server.Address())
	b.Heal()
	require.Equal(t, granted, <-answered)
}

func TestNoReplyPrecedesAMajoritysSync(t *testing.T) {
	b := newBed(t, jepsen.Config{DiskFaults: true, Flags: []string{"--election-timeout", "2s"}})
	stalled := jepsen.Disk{SyncDelay: time.Hour}
	leader, followers := b.leader()
	b.client = testcluster.Client(t, leader.Address())
	followers[0].SetDisk(stalled)
	require.Equal(t, granted, b.commit(0, 0))
	followers[1].SetDisk(stalled)
	b.requireSilence(1, leader.Address())
	b.Heal()
	require.Equal(t, granted, b.commit(1, 0))

	leader, followers = b.leader()
	leader.SetDisk(stalled)
	followers[0].SetDisk(stalled)
	b.requireSilence(2, b.Addresses()...)
}

func TestAnsweredDecisionsOutliveALossOfPowerThatTakesUnsyncedWrites(t *testing.T) {
	b := newBed(t, jepsen.Config{Servers: 1, DiskFaults: true})
	server := b.Servers()[0]
	require.Equal(t, granted, b.commit(0, 0))
	server.SetDisk(jepsen.Disk{SyncDelay: time.Hour})
	b.requireSilence(1, server.Address())
	server.CutPower()
	b.Heal()
	require.Equal(t, otherWon, b.commit(0, 1))
	require.Equal(t, granted, b.commit(1, 1))
}

func TestWrongClockReachesTheServer(t *testing.T) {
	b := newBed(t, jepsen.Config{Servers: 1})
	b.Servers()[0].SetClockOffset(24 * time.Hour)
	testcluster.WaitFor(t, "tomorrow", func() bool {
		reply, err := b.client.ExcludeHost(t.Context(), &gavelv1.ExcludeHostRequest{Host: time.Now().Format("h150405.000000"), Job: "j"})
		require.NoError(t, err)
		return time.Until(reply.GetHost().GetExclusions()[0].GetDeadline().AsTime()) > 24*time.Hour
	})
}

func TestBadConfigsAndUnaskedExitsAreReported(t *testing.T) {
	t.Parallel()
	occupied := t.TempDir()
	testcluster.WriteFiles(t, occupied, map[string]string{"mine": ""})
	for want, config := range map[string]jepsen.Config{
		"1 to 9 servers": {Servers: 10, Dir: t.TempDir()},
		"new or empty":   {Dir: occupied},
		"unknown flag":   {Dir: t.TempDir(), Flags: []string{"--no-such-flag"}},
	} {
		_, err := jepsen.Open(t.Context(), config)
		require.ErrorContains(t, err, want)
	}
}

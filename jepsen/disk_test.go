package jepsen_test

import (
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/testcluster"
	"github.com/gavel/gavel/jepsen"
)

func (b *bed) requireExit(server *jepsen.Server, cause string) {
	b.t.Helper()
	testcluster.WaitFor(b.t, server.String()+" to exit", func() bool { return !server.Running() })
	require.Regexp(b.t, regexp.QuoteMeta(server.DataDir())+`": `+cause, server.Log())
}

// awaitCatchUp waits until a server has applied all that the leader has now.
func (b *bed) awaitCatchUp(server *jepsen.Server) {
	b.t.Helper()
	var goal uint64
	testcluster.WaitFor(b.t, server.String()+" to catch up", func() bool {
		if goal == 0 {
			leader, _ := b.leader()
			status, _ := leader.Status(b.t.Context())
			goal = status.GetAppliedIndex()
		}
		status, _ := server.Status(b.t.Context())
		return goal > 0 && status.GetAppliedIndex() >= goal
	})
}

// Heartbeats wait behind a follower's writes, each of which is two syncs.
func TestSlowDisksStillDecideAndElect(t *testing.T) {
	b := newBed(t, jepsen.Config{DiskFaults: true})
	for _, server := range b.Servers() {
		server.SetDisk(jepsen.Disk{SyncDelay: 50 * time.Millisecond})
	}
	for partition := range int32(5) {
		require.Equal(t, granted, b.commit(partition, 0))
	}
	leader, _ := b.leader()
	leader.Kill()
	require.Equal(t, otherWon, b.commit(4, 1))
}

func TestLeaderWhoseDiskHangsIsReplaced(t *testing.T) {
	b := newBed(t, jepsen.Config{DiskFaults: true})
	old, _ := b.leader()
	old.SetDisk(jepsen.Disk{SyncDelay: time.Hour})
	require.Equal(t, granted, b.commit(0, 0))
	b.Heal()
	b.awaitCatchUp(old)
}

func TestLeaderWithAFullDiskExitsAndNamesIt(t *testing.T) {
	b := newBed(t, jepsen.Config{DiskFaults: true})
	old, _ := b.leader()
	old.SetDisk(jepsen.Disk{Full: true})
	require.Equal(t, granted, b.commit(0, 0))
	b.requireExit(old, ".*no space left on device")
	b.Heal()
	b.awaitCatchUp(old)
}

func TestServerThatCannotStoreATermExitsAndHelpsElectNobody(t *testing.T) {
	t.Parallel()
	for cause, disk := range map[string]jepsen.Disk{"no space": {Full: true}, "output error": {Failing: true}} {
		t.Run(cause, func(t *testing.T) {
			b := newBed(t, jepsen.Config{DiskFaults: true})
			require.Equal(t, granted, b.commit(0, 0))
			leader, followers := b.leader()
			b.awaitCatchUp(followers[0]) // So its next write is a term.
			followers[0].SetDisk(disk)
			leader.Kill()
			b.requireSilence(1, b.Addresses()...)
			b.requireExit(followers[0], ".*"+cause)
			b.Heal()
			require.Equal(t, otherWon, b.commit(0, 1))
		})
	}
}

func TestServerThatCannotStoreASnapshotExitsAndLaterCatchesUp(t *testing.T) {
	b := newBed(t, jepsen.Config{DiskFaults: true, Flags: []string{"--snapshot-after", "1"}})
	leader, followers := b.leader()
	behind := followers[0]
	b.awaitCatchUp(behind)
	behind.Isolate()
	var before *gavelv1.GetStatusResponse
	testcluster.WaitFor(t, "the log to be compacted", func() bool {
		require.Equal(t, granted, b.commit(0, 0))
		status, _ := leader.Status(t.Context())
		if before == nil {
			before = status
		}
		return status.GetSnapshotIndex() > 4*before.GetAppliedIndex()+20
	})
	// Requests that the cut held up would be written first.
	behind.Kill()
	behind.Start()
	b.awaitLiving(behind, 1)
	behind.SetDisk(jepsen.Disk{Full: true})
	b.HealNetwork()
	b.requireExit(behind, ".*no space left on device")
	b.Heal()
	b.awaitCatchUp(behind)
	followers[1].Kill()
	require.Equal(t, otherWon, b.commit(0, 1))
}

package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

var founding = at{1, 1}

// afterOverruling gives a follower a deposed leader's entries, in term 2, and then a snapshot at index 10 of term 3.
func afterOverruling(t *testing.T, tails []uint64, hasBug func(f *follower) bool) {
	t.Parallel()
	for _, tail := range tails {
		for _, crash := range []bool{false, true} {
			t.Run(fmt.Sprintf("tail=%d,crash=%v", tail, crash), func(t *testing.T) {
				bareAndGuarded(t, func(f *follower) bool {
					f.start()
					require.True(f.t, f.accepts(founding, at{tail, 2}, 1))
					if crash {
						f.diesInstalling(at{10, 3})
					} else {
						require.True(f.t, f.installs(at{10, 3}))
					}
					return hasBug(f)
				})
			})
		}
	}
}

// hashicorp/raft#697. A leader that is refused, and has no older entry, sends its snapshot again.
func TestFollowerWithAConflictingTailGoesOnFromASnapshot(t *testing.T) {
	afterOverruling(t, []uint64{10, 15}, func(f *follower) bool {
		for range 3 {
			if f.accepts(at{10, 3}, at{12, 3}, 12) {
				f.restart()
				require.True(f.t, f.holds(at{11, 3}) && f.holds(at{12, 3}) && !f.holds(at{13, 2}))
				return false
			}
			require.True(f.t, f.installs(at{10, 3}))
		}
		return true
	})
}

// A leader sends whatever its log holds to a server that is far behind, as committed.
func TestEntriesThatASnapshotOverruledAreDropped(t *testing.T) {
	afterOverruling(t, []uint64{5, 15}, func(f *follower) bool { return f.holds(at{5, 2}) })
}

func TestConflictRightAfterASnapshotIsResolved(t *testing.T) {
	bareAndGuarded(t, func(f *follower) bool {
		f.start()
		require.True(f.t, f.installs(at{10, 2}))
		require.True(f.t, f.accepts(at{10, 2}, at{11, 2}, 10))
		return !f.accepts(at{10, 2}, at{11, 3}, 11) || !f.holds(at{11, 3})
	})
}

func TestEntriesThatAreSentAgainAfterASnapshotAreAccepted(t *testing.T) {
	bareAndGuarded(t, func(f *follower) bool {
		f.start()
		require.True(f.t, f.installs(at{10, 2}))
		return !f.accepts(at{5, 2}, at{7, 2}, 12) || !f.accepts(at{7, 2}, at{12, 2}, 12) || !f.holds(at{12, 2}) || f.holds(at{10, 2})
	})
}

func TestOlderSnapshotIsNeitherRefusedNorInstalled(t *testing.T) {
	bareAndGuarded(t, func(f *follower) bool {
		f.start()
		require.True(f.t, f.installs(at{10, 2}))
		return !f.installs(at{5, 2}) || f.raft.AppliedIndex() != 10
	})
}

// This is what raft.MonotonicLogStore would break: it drops the whole log with each snapshot.
func TestLateSnapshotKeepsAcknowledgedEntries(t *testing.T) {
	t.Parallel()
	f := newFollower(t, false)
	f.start()
	require.True(t, f.accepts(founding, at{15, 2}, 1))
	require.True(t, f.installs(at{10, 2}))
	f.restart()
	for index := uint64(2); index <= 15; index++ {
		require.True(t, f.holds(at{index, 2}), index)
	}
	require.False(t, f.votesFor("b", 3, at{14, 2}))
}

func TestSkippingAppliedEntriesLetsNoGapOrDeposedLeaderIn(t *testing.T) {
	t.Parallel()
	f := newFollower(t, false)
	f.start()
	require.True(t, f.installs(at{10, 3}))
	require.False(t, f.accepts(at{11, 3}, at{12, 3}, 12))
	require.False(t, f.accepts(at{9, 2}, at{12, 2}, 12))
	require.EqualValues(t, 10, f.raft.LastIndex())
}

// A new leader reads its last index before its commit index, so it can send a commit index that is past its entries.
func TestFollowerCommitsOnlyWhatMatchesTheLeader(t *testing.T) {
	bareAndGuarded(t, func(f *follower) bool {
		f.start()
		require.True(f.t, f.accepts(founding, at{3, 2}, 1))
		require.True(f.t, f.accepts(at{2, 2}, at{2, 3}, 3))
		return f.raft.AppliedIndex() == 3
	})
}

func TestSnapshotThatCannotBeStoredStopsTheNode(t *testing.T) {
	t.Parallel()
	f := newFollower(t, false)
	f.start()
	dir := filepath.Join(f.config.DataDir, snapshotsDir)
	require.NoError(t, os.Remove(dir))
	require.NoError(t, os.WriteFile(dir, nil, 0o600))
	require.False(t, f.installs(at{10, 2}))
	require.ErrorContains(t, f.stop(), "cannot write a snapshot")
}

// Raft notes a snapshot as its newest once the sink has closed without an error.
func TestOwnSnapshotThatTheLeadersOvertookDoesNotCount(t *testing.T) {
	f := newFollower(t, false)
	f.start()
	snapshots := haltingSnapshots{SnapshotStore: f.dir.snapshots, store: &store{halt: func(err error) { t.Error("halted:", err) }}}
	own, err := snapshots.Create(1, 8, 2, f.servers(), 1, f.peer)
	require.NoError(t, err)
	require.True(t, f.installs(at{100, 2}))
	require.ErrorContains(t, own.Close(), "overtaken")
	f.restart()
	require.EqualValues(t, 100, f.raft.LastIndex())
}

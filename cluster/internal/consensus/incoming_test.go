package consensus

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/cluster/internal/simulation/disk"
)

// growing takes the cluster from three voters to five, after entry 10.
func growing() []*raft.Log {
	return naming(naming(entries(1, at{16, 2}), 12, "sabc"), 14, "sabcd")
}

// The answer to the entries is lost in a crash. The leader has meanwhile compacted its log to a slow snapshot.
func TestServerNeverLeadsWithTwoVotesOfFive(t *testing.T) {
	bareAndGuarded(t, func(r *rig) bool {
		require.True(r, r.acceptsEntries(2, founding, growing(), 16))
		r.restart()
		require.True(r, r.installs(at{10, 2}))
		require.True(r, r.acceptsEntries(2, at{10, 2}, growing()[9:], 16))
		require.EqualValues(r, 16, r.raft.AppliedIndex())
		r.obey("b", nil)
		return r.wins()
	})
}

// The leader has given up on the entries, which are still being written.
func TestSnapshotIsExaminedAfterTheEntriesBeforeIt(t *testing.T) {
	bareAndGuarded(t, func(r *rig) bool {
		held, release := r.holdAt(disk.AppendMany)
		go r.acceptsEntries(2, founding, growing(), 1)
		<-held
		time.AfterFunc(time.Second, release)
		require.True(r, r.installs(at{10, 2}))
		return r.voterCount() != 5
	})
}

func TestLateEntriesDoNotBringBackTheMembersFromBeforeASnapshot(t *testing.T) {
	bareAndGuarded(t, func(r *rig) bool {
		held, release := r.holdAt(disk.Snapshot)
		go r.installsFrom(2, at{20, 2}, "sabcd", strings.NewReader("state"))
		<-held
		time.AfterFunc(time.Second, release)
		require.True(r, r.acceptsEntries(2, founding, growing()[:11], 1))
		return r.voterCount() != 5
	})
}

// afterOverruling gives s a deposed leader's entries, in term 2, and then a snapshot at index 10 of term 3.
func afterOverruling(t *testing.T, tails []uint64, hasBug func(r *rig) bool) {
	for _, tail := range tails {
		for _, crash := range []bool{false, true} {
			t.Run(fmt.Sprintf("tail=%d,crash=%v", tail, crash), func(t *testing.T) {
				bareAndGuarded(t, func(r *rig) bool {
					require.True(r, r.accepts(founding, at{tail, 2}, 1))
					if crash {
						r.diesInstalling(at{10, 3})
					} else {
						require.True(r, r.installs(at{10, 3}))
					}
					return hasBug(r)
				})
			})
		}
	}
}

// hashicorp/raft#697. A leader that is refused, and has no older entry, sends its snapshot again.
func TestFollowerWithAConflictingTailGoesOnFromASnapshot(t *testing.T) {
	afterOverruling(t, []uint64{10, 15}, func(r *rig) bool {
		for range 3 {
			if r.accepts(at{10, 3}, at{12, 3}, 12) {
				r.restart()
				require.True(r, r.holds(at{11, 3}) && r.holds(at{12, 3}) && !r.holds(at{13, 2}))
				return false
			}
			require.True(r, r.installs(at{10, 3}))
		}
		return true
	})
}

// A leader sends whatever its log holds to a server that is far behind, as committed.
func TestEntriesThatASnapshotOverruledAreDropped(t *testing.T) {
	afterOverruling(t, []uint64{5, 15}, func(r *rig) bool { return r.holds(at{5, 2}) || r.holds(at{15, 2}) })
}

func TestOverruledEntriesEarnNoCandidateAVote(t *testing.T) {
	afterOverruling(t, []uint64{10, 15}, func(r *rig) bool { return r.votesFor("b", 4, at{16, 2}) })
}

// The inbox finds no entry 4, which the deposed leader then writes before it installs the snapshot.
func TestDeposedLeaderGoesOnFromASnapshotThatOverrulesItsWaitingEntries(t *testing.T) {
	withRig(t, false, func(r *rig) {
		r.obey("b", nil)
		require.True(r, r.wins())
		held, release := r.holdAt(disk.Append)
		r.raft.Apply(nil, 0)
		<-held
		for range 4 {
			r.raft.Apply(nil, 0)
		}
		time.AfterFunc(time.Second, release)
		synctest.Wait()
		require.True(r, r.installs(at{4, 3}))
		require.True(r, r.accepts(at{4, 3}, at{9, 3}, 9))
	})
}

// These entries are of a later term than the snapshot, so only the entry at the snapshot's index shows that they are overruled.
func TestOverruledEntriesNameNoMembersAfterARestart(t *testing.T) {
	bareAndGuarded(t, func(r *rig) bool {
		require.True(r, r.acceptsEntries(4, founding, naming(entries(1, at{15, 4}), 12, "sa"), 1))
		require.True(r, r.installsFrom(5, at{10, 3}, "sab", strings.NewReader("state")))
		r.restart()
		return r.voterCount() != 3
	})
}

// The first release dropped such a log only up to the snapshot.
func TestOverruledTailOnItsOwnIsDroppedAtTheStart(t *testing.T) {
	withRig(t, false, func(r *rig) {
		require.True(r, r.installs(at{10, 3}))
		require.NoError(r, r.mount.StoreLogs(entries(10, at{15, 2})))
		r.restart()
		require.EqualValues(r, 10, r.raft.LastIndex())
		require.True(r, r.accepts(at{10, 3}, at{12, 3}, 12))
	})
}

func TestConflictRightAfterASnapshotIsResolved(t *testing.T) {
	bareAndGuarded(t, func(r *rig) bool {
		require.True(r, r.installs(at{10, 2}))
		require.True(r, r.accepts(at{10, 2}, at{11, 2}, 10))
		return !r.accepts(at{10, 2}, at{11, 3}, 11) || !r.holds(at{11, 3})
	})
}

func TestEntriesThatAreSentAgainAfterASnapshotAreAccepted(t *testing.T) {
	bareAndGuarded(t, func(r *rig) bool {
		require.True(r, r.installs(at{10, 2}))
		return !r.accepts(at{5, 2}, at{7, 2}, 12) || !r.accepts(at{7, 2}, at{12, 2}, 12) || !r.holds(at{12, 2}) || r.holds(at{10, 2})
	})
}

func TestOlderSnapshotIsNeitherRefusedNorInstalled(t *testing.T) {
	bareAndGuarded(t, func(r *rig) bool {
		require.True(r, r.installs(at{10, 2}))
		return !r.installs(at{5, 2}) || r.raft.AppliedIndex() != 10
	})
}

// This is what raft.MonotonicLogStore would break: it drops the whole log with each snapshot.
func TestLateSnapshotKeepsAcknowledgedEntries(t *testing.T) {
	withRig(t, false, func(r *rig) {
		require.True(r, r.accepts(founding, at{15, 2}, 1))
		require.True(r, r.installs(at{10, 2}))
		r.restart()
		for index := uint64(2); index <= 15; index++ {
			require.True(r, r.holds(at{index, 2}), index)
		}
		require.False(r, r.votesFor("b", 3, at{14, 2}))
	})
}

func TestSkippingAppliedEntriesLetsNoGapOrDeposedLeaderIn(t *testing.T) {
	withRig(t, false, func(r *rig) {
		require.True(r, r.installs(at{10, 3}))
		require.False(r, r.accepts(at{11, 3}, at{12, 3}, 12))
		require.False(r, r.accepts(at{9, 2}, at{12, 2}, 12))
		require.EqualValues(r, 10, r.raft.LastIndex())
	})
}

// A new leader reads its last index before its commit index, so it can send a commit index that is past its entries.
func TestFollowerCommitsOnlyWhatMatchesTheLeader(t *testing.T) {
	bareAndGuarded(t, func(r *rig) bool {
		require.True(r, r.accepts(founding, at{3, 2}, 1))
		require.True(r, r.accepts(at{2, 2}, at{2, 3}, 3))
		return r.raft.AppliedIndex() == 3
	})
}

func TestLeaderThatFreezesInASnapshotDoesNotHoldTheFollower(t *testing.T) {
	withRig(t, false, func(r *rig) {
		frozen, thaw := io.Pipe()
		defer thaw.Close()
		go r.installsFrom(2, at{10, 2}, "sab", frozen)
		time.Sleep(time.Second)
		require.True(r, r.votesFor("b", 3, founding))
	})
}

func TestFollowerThatHearsItsLeaderSupportsNoCandidate(t *testing.T) {
	withRig(t, false, func(r *rig) {
		strong := candidacy{id: "b", lastTerm: 9}
		require.True(r, r.server.supports(strong))
		require.False(r, r.server.supports(candidacy{id: "b"}), "its log is shorter")
		require.True(r, r.accepts(founding, at{2, 2}, 1))
		require.False(r, r.server.supports(strong))
	})
}

package consensus

import (
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/cluster/internal/simulation/disk"
)

func TestNothingIsWrittenAfterAFailure(t *testing.T) {
	for want, fail := range map[string]func(*rig) bool{
		"store the term":   func(r *rig) bool { return r.votesFor("a", 3, at{2, 2}) }, // The library would panic.
		"store a vote":     func(r *rig) bool { return r.votesFor("a", 2, at{2, 2}) },
		"write the log":    func(r *rig) bool { return r.accepts(at{2, 2}, at{3, 2}, 1) },
		"shorten the log":  func(r *rig) bool { return r.server.log.DeleteRange(1, 1) == nil },
		"write a snapshot": func(r *rig) bool { return r.installs(at{10, 2}) },
	} {
		withRig(t, false, func(r *rig) {
			require.True(r, r.accepts(founding, at{2, 2}, 1))
			undo := r.disk.Fill()
			require.False(r, fail(r), want)
			require.ErrorContains(r, <-r.halted, "cannot "+want)
			undo()
			before, _ := r.disk.Contents()
			require.False(r, r.accepts(at{2, 2}, at{3, 4}, 1) || r.votesFor("b", 5, at{9, 4}) || r.installs(at{20, 6}), want)
			after, _ := r.disk.Contents()
			require.Equal(r, before, after, want)
		})
	}
}

type fullSink struct{ raft.DiscardSnapshotSink }

func (*fullSink) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestDiskThatFillsDuringASnapshotHaltsTheServer(t *testing.T) {
	var cause error
	_, err := (&haltingSink{SnapshotSink: &fullSink{}, disk: &haltingDisk{halt: func(err error) { cause = err }}}).Write(nil)
	require.Error(t, err)
	require.ErrorIs(t, cause, syscall.ENOSPC)
}

func TestStartOfTheLogIsDeletedInStepsAndItsEndInOne(t *testing.T) {
	const length = 3*deletedAtOnce + 10
	for _, c := range []struct{ first, last, writes, oldest, newest uint64 }{
		{1, length - 5, 4, length - 4, length},
		{1, length - 5, 2, 2*deletedAtOnce + 1, length}, // Cut short, it leaves no gap.
		{2, length, 1, 1, 1},
		{1, length, 1, 0, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			d := disk.New()
			mount := d.Mount()
			require.NoError(t, mount.StoreLogs(entries(0, at{length, 1})))
			d.SetTrap(&disk.Trap{Kind: disk.Delete, Skip: 3 * int(c.writes), Run: func() { mount.Crash(true) }})
			_ = (&haltingDisk{Disk: mount, halt: func(error) {}}).DeleteRange(c.first, c.last)
			oldest, _ := mount.FirstIndex()
			newest, _ := mount.LastIndex()
			require.Equal(t, []uint64{c.oldest, c.newest}, []uint64{oldest, newest}, c)
		})
	}
}

func TestVoteOutlivesARestart(t *testing.T) {
	withRig(t, false, func(r *rig) {
		require.True(r, r.votesFor("a", 2, founding))
		r.restart()
		require.False(r, r.votesFor("b", 2, founding))
		require.True(r, r.votesFor("a", 2, founding))
	})
}

func TestVoteThatWasCutShortElectsNobodyWithAShortLog(t *testing.T) {
	bareAndGuarded(t, func(r *rig) bool {
		require.True(r, r.votesFor("b", 2, founding))
		require.True(r, r.accepts(founding, at{5, 3}, 5))
		// The term is one write, and the vote is two more.
		r.disk.SetTrap(&disk.Trap{Kind: disk.Value, Skip: 2 * 3, Run: func() { r.mount.Crash(true) }})
		require.False(r, r.votesFor("a", 4, at{5, 3}))
		r.restart()
		return r.votesFor("b", 4, founding)
	})
}

// The library notes a snapshot as its newest once the sink has closed without an error.
func TestOwnSnapshotThatTheLeadersOvertookDoesNotCount(t *testing.T) {
	withRig(t, false, func(r *rig) {
		own, err := haltingSnapshots{r.server.disk}.Create(1, 8, 2, configurationOf("s", "a", "b"), 1, nil)
		require.NoError(r, err)
		require.True(r, r.installs(at{100, 2}))
		require.ErrorContains(r, own.Close(), "overtaken")
		require.Empty(r, r.halted)
		r.restart()
		require.EqualValues(r, 100, r.raft.LastIndex())
	})
}

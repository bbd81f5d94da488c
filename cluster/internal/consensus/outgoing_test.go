package consensus

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/cluster/internal/simulation/disk"
	"github.com/gavel/gavel/cluster/internal/simulation/network"
)

func TestVotersThatASnapshotAddsDuringAPreVoteAreCounted(t *testing.T) {
	bareAndGuarded(t, func(r *rig) bool {
		require.True(r, r.accepts(founding, at{2, 2}, 1))
		asked := make(chan bool)
		r.obey("b", func(request any) {
			if preVote, _ := request.(*raft.RequestPreVoteRequest); preVote != nil && preVote.Term != supportTerm {
				asked <- r.installsFrom(2, at{20, 2}, "sabcd", strings.NewReader("state"))
			}
		})
		require.True(r, <-asked)
		time.Sleep(time.Second)
		return r.raft.State() == raft.Leader
	})
}

func TestThreeVotesOfFiveWin(t *testing.T) {
	withRig(t, false, func(r *rig) {
		require.True(r, r.acceptsEntries(2, founding, growing(), 16))
		r.obey("b", nil)
		r.obey("d", nil)
		require.True(r, r.wins())
	})
}

func TestLeaderCommitsNothingThatItsOwnDiskLacks(t *testing.T) {
	withRig(t, false, func(r *rig) {
		var sent atomic.Bool
		r.obey("a", func(request any) {
			if appending, _ := request.(*raft.AppendEntriesRequest); appending != nil && len(appending.Entries) > 0 && appending.Entries[0].Index == 3 {
				sent.Store(true)
			}
		})
		require.True(r, r.wins())
		_, release := r.holdAt(disk.Append)
		proposed := begin(func() error { _, err := r.server.Propose([]byte("entry")); return err })
		time.Sleep(time.Second)
		early := len(proposed) > 0
		release()
		require.True(r, sent.Load(), "the follower writes meanwhile")
		require.False(r, early, "one copy of three was taken for a majority")
		require.NoError(r, <-proposed)
	})
}

// After each broken call to b, the library pauses for longer before it reads the log. Server s is deposed in such a pause.
func TestDeposedLeaderSendsNoneOfItsSuccessorsEntries(t *testing.T) {
	bareAndGuarded(t, func(r *rig) bool {
		var strayed atomic.Bool
		broken := make(chan struct{}, 100)
		r.obey("b", func(request any) {
			if sent, _ := request.(*raft.AppendEntriesRequest); sent != nil && len(sent.Entries) > 0 && sent.Entries[0].Index == 3 {
				if strayed.Store(sent.Entries[0].Term > sent.Term); !strayed.Load() {
					r.network.Reset(func(network.Link) bool { return true })
					broken <- struct{}{}
				}
			}
		})
		require.True(r, r.wins())
		r.raft.Apply([]byte("never committed"), 0)
		for range 9 {
			<-broken
		}
		time.Sleep(200 * time.Millisecond)
		require.True(r, r.accepts(at{2, 1}, at{3, 2}, 1))
		time.Sleep(10 * time.Second)
		return strayed.Load()
	})
}

func TestLeaderWhoseDiskHangsFallsSilent(t *testing.T) {
	withRig(t, false, func(r *rig) {
		r.timeout = time.Second
		r.restart()
		r.obey("a", nil)
		require.True(r, r.wins())
		_, release := r.holdAt(disk.Append)
		defer release()
		r.raft.Apply([]byte("entry"), 0)
		time.Sleep(2 * stalledAfter * r.timeout)
		require.False(r, r.server.Leads())
	})
}

func TestVoteIsAskedOfAServerThatHasRestarted(t *testing.T) {
	withRig(t, false, func(r *rig) {
		r.obey("a", nil)
		require.NoError(r, r.server.transport.RequestPreVote("a", "a", &raft.RequestPreVoteRequest{Term: 1}, &raft.RequestPreVoteResponse{}))
		r.network.Reset(func(network.Link) bool { return true })
		require.True(r, r.wins())
	})
}

// hashicorp/raft#695.
func TestNewLeaderNeverWritesInItsRivalsTerm(t *testing.T) {
	bareAndGuarded(t, func(r *rig) bool {
		r.obey("b", nil)
		resume := r.standStillOnWinning()
		require.True(r, r.wins())
		go r.acceptsEntries(9, at{}, nil, 0)
		time.Sleep(time.Second)
		resume()
		time.Sleep(time.Second)
		require.True(r, r.accepts(founding, at{2, 9}, 2))
		require.EqualValues(r, 2, r.raft.CommitIndex())
		var committed raft.Log
		require.NoError(r, r.mount.GetLog(2, &committed))
		return committed.Type != raft.LogCommand
	})
}

// standStillOnWinning holds the library's main loop between its victory and its first entry.
func (r *rig) standStillOnWinning() (resume func()) {
	resumed := make(chan struct{})
	r.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if _, replicating := o.Data.(raft.PeerObservation); replicating {
			<-resumed
		}
		return false
	}))
	return func() { close(resumed) }
}

// hashicorp/raft#717. A write that outlives Shutdown finds the store closed, and Raft panics.
func TestNoHeartbeatOutlivesShutdown(t *testing.T) {
	bareAndGuarded(t, func(r *rig) bool {
		held, release := r.holdAt(disk.Value)
		go r.acceptsEntries(9, at{}, nil, 0)
		<-held
		ended := begin(func() error { return r.raft.Shutdown().Error() })
		outlived := len(ended) > 0
		release()
		time.Sleep(time.Second)
		return outlived
	})
}

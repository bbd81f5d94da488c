package transport_test

import (
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/transport"
)

// rivalTerm is led by server b, which the tests play.
const rivalTerm = 9

// bareAndGuarded runs a test on the library's own transport too, where it must find the bug.
func bareAndGuarded(t *testing.T, hasBug func(t *testing.T, a raft.Transport, b *transport.Raft) bool) {
	t.Parallel()
	for _, name := range []string{"bare", "guarded"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			voter, voterAddress := newRaft(t, "x", "b", "")
			go grantVotes(t, voter)
			a, address := newRaft(t, "x", "a", voterAddress)
			b, _ := newRaft(t, "x", "b", address)
			if name == "bare" {
				require.True(t, hasBug(t, a.NetworkTransport, b), "the library is mended, or the test is blind")
			} else {
				require.False(t, hasBug(t, a, b))
			}
		})
	}
}

func grantVotes(t *testing.T, voter *transport.Raft) {
	for {
		select {
		case rpc := <-voter.Consumer():
			if request, ok := rpc.Command.(*raft.RequestVoteRequest); ok {
				rpc.Respond(&raft.RequestVoteResponse{Term: request.Term, Granted: true}, nil)
			}
		case <-t.Context().Done():
			return
		}
	}
}

// startA starts a server whose timers never fire.
func startA(t *testing.T, via raft.Transport, logs raft.LogStore, votes raft.StableStore, notify chan bool) *raft.Raft {
	config, snapshots := raft.DefaultConfig(), raft.NewInmemSnapshotStore()
	config.LocalID, config.Logger, config.NotifyCh = "a", hclog.NewNullLogger(), notify
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = time.Hour, time.Hour, time.Hour
	servers := raft.Configuration{Servers: []raft.Server{{ID: "a", Address: "a"}, {ID: "b", Address: "b"}, {ID: "c", Address: "c"}}}
	require.NoError(t, raft.BootstrapCluster(config, logs, votes, snapshots, via, servers))
	r, err := raft.NewRaft(config, &raft.MockFSM{}, logs, votes, snapshots, via)
	require.NoError(t, err)
	t.Cleanup(func() { r.Shutdown() })
	return r
}

func rivalAppends(b *transport.Raft, request raft.AppendEntriesRequest) bool {
	request.Term, request.RPCHeader = rivalTerm, raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("b"), Addr: []byte("b")}
	var response raft.AppendEntriesResponse
	return b.AppendEntries("a", "a", &request, &response) == nil && response.Success
}

// finishes waits for as long as it takes on the bare transport, and briefly on the guarded one, where it must not finish.
func finishes(via raft.Transport, do func()) bool {
	patience, done := time.Minute, make(chan struct{})
	if _, guarded := via.(*transport.Raft); guarded {
		patience = 300 * time.Millisecond
	}
	go func() {
		defer close(done)
		do()
	}()
	select {
	case <-done:
		return true
	case <-time.After(patience):
		return false
	}
}

// hashicorp/raft#695.
func TestNewLeaderNeverWritesInItsRivalsTerm(t *testing.T) {
	bareAndGuarded(t, func(t *testing.T, a raft.Transport, b *transport.Raft) bool {
		store, notify := raft.NewInmemStore(), make(chan bool)
		r := startA(t, a, store, store, notify)
		require.NoError(t, b.TimeoutNow("a", "a", &raft.TimeoutNowRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}}, &raft.TimeoutNowResponse{}))
		<-r.LeaderCh() // It has won, and stands still until notify is read.
		finishes(a, func() { rivalAppends(b, raft.AppendEntriesRequest{}) })
		<-notify
		go func() { <-notify }()

		decided := &raft.Log{Index: 2, Term: rivalTerm, Data: []byte("b's decision")}
		require.True(t, rivalAppends(b, raft.AppendEntriesRequest{PrevLogEntry: 1, PrevLogTerm: 1, Entries: []*raft.Log{decided}, LeaderCommitIndex: 2}))
		require.EqualValues(t, 2, r.CommitIndex())
		var committed raft.Log
		require.NoError(t, store.GetLog(2, &committed))
		return string(committed.Data) != string(decided.Data)
	})
}

// slowVotes holds up the write of the rival's term.
type slowVotes struct {
	raft.StableStore
	writing, proceed chan struct{}
}

func (s slowVotes) SetUint64(key []byte, value uint64) error {
	if value == rivalTerm {
		close(s.writing)
		<-s.proceed
	}
	return s.StableStore.SetUint64(key, value)
}

// hashicorp/raft#717. A write that outlives Shutdown finds the store closed, and Raft panics.
func TestNoHeartbeatOutlivesShutdown(t *testing.T) {
	bareAndGuarded(t, func(t *testing.T, a raft.Transport, b *transport.Raft) bool {
		store := raft.NewInmemStore()
		votes := slowVotes{StableStore: store, writing: make(chan struct{}), proceed: make(chan struct{})}
		defer close(votes.proceed)
		r := startA(t, a, store, votes, nil)
		go rivalAppends(b, raft.AppendEntriesRequest{})
		<-votes.writing
		return finishes(a, func() { _ = r.Shutdown().Error() })
	})
}

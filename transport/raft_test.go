package transport_test

import (
	"bytes"
	"io"
	"net"
	"os"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/transport"
)

// Raft finds these by type assertion, and quietly does without them.
var (
	_ raft.WithPreVote = (*transport.Raft)(nil)
	_ raft.WithClose   = (*transport.Raft)(nil)
)

// newRaft resolves every id to one address, and returns its own.
func newRaft(t *testing.T, clusterID, id, peerAddress string) (*transport.Raft, string) {
	return newRaftAt(t, "127.0.0.1:0", clusterID, id, peerAddress)
}

func newRaftAt(t *testing.T, bind, clusterID, id, peerAddress string) (*transport.Raft, string) {
	listener, err := net.Listen("tcp", bind)
	require.NoError(t, err)
	r := transport.NewRaft(transport.RaftConfig{
		Listener: listener, ID: id, ClusterID: clusterID, Logger: hclog.NewNullLogger(), Resolve: func(string) string { return peerAddress },
		Progress: func() (uint64, uint64) { return 0, 0 }, Stalled: func() bool { return false }, AwaitStored: func(uint64) error { return nil },
	})
	t.Cleanup(func() { require.NoError(t, r.Close()) })
	return r, listener.Addr().String()
}

// heartbeat is what Raft's own transport takes down the fast path.
func heartbeat(from *transport.Raft, to string) (*raft.AppendEntriesResponse, error) {
	request := &raft.AppendEntriesRequest{Term: 1, RPCHeader: raft.RPCHeader{Addr: []byte(from.LocalAddr())}}
	response := &raft.AppendEntriesResponse{}
	return response, from.AppendEntries(raft.ServerID(to), raft.ServerAddress(to), request, response)
}

func answerFromMainLoop(t *testing.T, r *transport.Raft) {
	go func() {
		select {
		case rpc := <-r.Consumer():
			rpc.Respond(&raft.AppendEntriesResponse{Success: true}, nil)
		case <-t.Context().Done():
		}
	}()
}

func TestHeartbeatsGoThroughTheMainLoop(t *testing.T) {
	follower, address := newRaft(t, "x", "b", "")
	leader, _ := newRaft(t, "x", "a", address)
	raft.Transport(follower).SetHeartbeatHandler(func(rpc raft.RPC) { rpc.Respond(&raft.AppendEntriesResponse{Success: false}, nil) })
	answerFromMainLoop(t, follower)
	response, err := heartbeat(leader, "b")
	require.NoError(t, err)
	require.True(t, response.Success, "the fast path answered")
}

func TestMessagesForAnotherServerOrClusterAreNotDelivered(t *testing.T) {
	follower, address := newRaft(t, "x", "b", "")
	answerFromMainLoop(t, follower)
	stranger, _ := newRaft(t, "y", "a", address)
	_, err := heartbeat(stranger, "b")
	require.Error(t, err)

	leader, _ := newRaft(t, "x", "a", address)
	_, err = heartbeat(leader, "c")
	require.Error(t, err)
	_, err = heartbeat(leader, "b")
	require.NoError(t, err)
}

func TestLeaderThatFreezesInASnapshotDoesNotHoldTheFollower(t *testing.T) {
	follower, address := newRaft(t, "x", "b", "")
	leader, _ := newRaft(t, "x", "a", address)
	frozen, thaw := io.Pipe()
	defer thaw.Close()
	go func() {
		_ = leader.InstallSnapshot("b", "b", &raft.InstallSnapshotRequest{LastLogIndex: 1, Size: 2 << 20}, &raft.InstallSnapshotResponse{},
			io.MultiReader(bytes.NewReader(make([]byte, 1<<20)), frozen))
	}()
	rpc := <-follower.Consumer()
	_, err := io.Copy(io.Discard, rpc.Reader)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestVoteIsAskedOfAServerThatHasRestarted(t *testing.T) {
	before, address := newRaft(t, "x", "b", "")
	candidate, _ := newRaft(t, "x", "a", address)
	answerFromMainLoop(t, before)
	_, err := heartbeat(candidate, "b")
	require.NoError(t, err)
	require.NoError(t, before.Close())

	after, _ := newRaftAt(t, address, "x", "b", "")
	go func() {
		rpc := <-after.Consumer()
		rpc.Respond(&raft.RequestVoteResponse{Granted: true}, nil)
	}()
	response := &raft.RequestVoteResponse{}
	require.NoError(t, candidate.RequestVote("b", "b", &raft.RequestVoteRequest{}, response))
	require.True(t, response.Granted)
}

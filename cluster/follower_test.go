package cluster

import (
	"bytes"
	"net"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/transport"
)

// follower is one of three voters. The test plays the other two, a and b, over TCP.
type follower struct {
	t       *testing.T
	bare    bool
	config  Config
	id      string
	cluster string

	raft *raft.Raft
	dir  *dataDir
	// peer reaches the follower.
	peer raft.Transport
	stop func() error
}

// bareAndGuarded runs a test on a node, and on the library alone, where it must find the bug.
func bareAndGuarded(t *testing.T, hasBug func(*follower) bool) {
	t.Parallel()
	for name, bare := range map[string]bool{"bare": true, "guarded": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			require.Equal(t, bare, hasBug(newFollower(t, bare)))
		})
	}
}

// newFollower has only the founding entry, at index 1, and is not started.
func newFollower(t *testing.T, bare bool) *follower {
	f := &follower{t: t, bare: bare, config: Config{DataDir: t.TempDir(), Bind: "127.0.0.1:0", ElectionTimeout: time.Hour}}
	alter(t, f.config, func(d *dataDir) error {
		err := d.found([]string{d.identity.GetId(), "a", "b"})
		f.id, f.cluster = d.identity.GetId(), d.identity.GetClusterId()
		return err
	})
	return f
}

func (f *follower) start() {
	var address string
	if f.bare {
		address = f.startBare()
	} else {
		n, err := Open(f.config)
		require.NoError(f.t, err)
		f.raft, f.dir, f.stop, address = n.raft.Load(), n.dir, n.Close, n.ports.raftAddress
	}
	stop := f.stop
	f.t.Cleanup(func() { _ = stop() })
	f.peer, _ = f.bareTransport("a", address)
}

func (f *follower) startBare() string {
	dir, err := openDataDir(f.config.DataDir, hclog.NewNullLogger())
	require.NoError(f.t, err)
	config := raft.DefaultConfig()
	config.LocalID, config.Logger = raft.ServerID(f.id), hclog.NewNullLogger()
	config.HeartbeatTimeout, config.ElectionTimeout = time.Hour, time.Hour
	via, address := f.bareTransport(f.id, "")
	r, err := raft.NewRaft(config, newMachine(f.t.Context(), fsm.Built(), func(error) {}), dir.store, dir.store, dir.snapshots, via)
	require.NoError(f.t, err)
	f.raft, f.dir, f.stop = r, dir, func() error {
		_ = r.Shutdown().Error()
		return dir.store.Close()
	}
	return address
}

func (f *follower) bareTransport(id, peerAddress string) (raft.Transport, string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(f.t, err)
	via := transport.NewRaft(transport.RaftConfig{
		Listener: listener, ID: id, ClusterID: f.cluster, Logger: hclog.NewNullLogger(), Resolve: func(string) string { return peerAddress },
	})
	f.t.Cleanup(func() { _ = via.Close() })
	return via.NetworkTransport, listener.Addr().String()
}

func (f *follower) restart() {
	require.NoError(f.t, f.stop())
	f.start()
}

// at is an entry's place.
type at struct{ index, term uint64 }

func header(from string) raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(from), Addr: []byte(from)}
}

// entries are those after one index, up to and including last, all in its term.
func entries(after uint64, last at) (logs []*raft.Log) {
	for index := after + 1; index <= last.index; index++ {
		logs = append(logs, &raft.Log{Index: index, Term: last.term, Type: raft.LogNoop})
	}
	return logs
}

// accepts sends the entries after previous, from the leader of last's term.
func (f *follower) accepts(previous, last at, commit uint64) bool {
	var response raft.AppendEntriesResponse
	err := f.peer.AppendEntries("", raft.ServerAddress(f.id), &raft.AppendEntriesRequest{
		RPCHeader: header("a"), Term: last.term, PrevLogEntry: previous.index, PrevLogTerm: previous.term,
		Entries: entries(previous.index, last), LeaderCommitIndex: commit,
	}, &response)
	return err == nil && response.Success
}

func (f *follower) servers() (servers raft.Configuration) {
	for _, id := range []string{f.id, "a", "b"} {
		servers.Servers = append(servers.Servers, raft.Server{ID: raft.ServerID(id), Address: raft.ServerAddress(id)})
	}
	return servers
}

func (f *follower) installs(last at) bool {
	var state bytes.Buffer
	require.NoError(f.t, new(fsm.State).Snapshot().Save(&state))
	var response raft.InstallSnapshotResponse
	err := f.peer.InstallSnapshot("", raft.ServerAddress(f.id), &raft.InstallSnapshotRequest{
		RPCHeader: header("a"), SnapshotVersion: 1, Term: last.term, LastLogIndex: last.index, LastLogTerm: last.term,
		Configuration: raft.EncodeConfiguration(f.servers()), ConfigurationIndex: 1, Size: int64(state.Len()),
	}, &response, &state)
	return err == nil && response.Success
}

// diesInstalling leaves what a crash does between storing a snapshot and compacting the log, and starts again.
func (f *follower) diesInstalling(last at) {
	require.NoError(f.t, f.stop())
	alter(f.t, f.config, func(d *dataDir) error {
		require.NoError(f.t, d.store.SetUint64([]byte(termKey), last.term))
		sink, err := createSnapshot(d.snapshots, &raft.SnapshotMeta{Index: last.index, Term: last.term, Configuration: f.servers(), ConfigurationIndex: 1})
		require.NoError(f.t, err)
		require.NoError(f.t, new(fsm.State).Snapshot().Save(sink))
		return sink.Close()
	})
	f.start()
}

func (f *follower) votesFor(candidate string, term uint64, last at) bool {
	var response raft.RequestVoteResponse
	err := f.peer.RequestVote("", raft.ServerAddress(f.id), &raft.RequestVoteRequest{
		RPCHeader: header(candidate), Term: term, LastLogIndex: last.index, LastLogTerm: last.term, LeadershipTransfer: true,
	}, &response)
	return err == nil && response.Granted
}

func (f *follower) holds(entry at) bool {
	var log raft.Log
	return f.dir.store.GetLog(entry.index, &log) == nil && log.Term == entry.term
}

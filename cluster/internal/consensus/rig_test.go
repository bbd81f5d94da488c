package consensus

import (
	"context"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/cluster/internal/simulation/disk"
	"github.com/gavel/gavel/cluster/internal/simulation/network"
)

// Raft finds these by type assertion, and silently does without them if they are missing.
var (
	_ raft.WithPreVote = (*transport)(nil)
	_ raft.WithClose   = (*transport)(nil)
)

// rig runs server s, which starts as one of three voters. The test plays the others: a and b, and later c and d.
type rig struct {
	*testing.T
	// bare runs s on the library alone.
	bare    bool
	timeout time.Duration
	network *network.Network
	disk    *disk.Disk
	peers   map[string]*raft.NetworkTransport

	mount  *disk.Mount
	raft   *raft.Raft
	server *Server
	halted chan error
	stop   func()
}

// bareAndGuarded runs a test on a Server, and on the library alone, where it must find the bug.
func bareAndGuarded(t *testing.T, hasBug func(*rig) bool) {
	for name, bare := range map[string]bool{"bare": true, "guarded": false} {
		t.Run(name, func(t *testing.T) {
			withRig(t, bare, func(r *rig) { require.Equal(r, bare, hasBug(r)) })
		})
	}
}

// withRig gives s only the founding entry, and timers that run out after a minute.
func withRig(t *testing.T, bare bool, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Hour) }) // For the goroutines that end on a timer.
		r := &rig{T: t, bare: bare, timeout: time.Minute, network: network.New(), disk: disk.New(), peers: map[string]*raft.NetworkTransport{}}
		for _, id := range []string{"a", "b", "c", "d"} {
			r.peers[id] = r.bareTransport(t.Context(), id, r.listen(id))
		}
		require.NoError(t, Bootstrap(r.disk.Mount(), []string{"s", "a", "b"}))
		r.start()
		defer func() { r.stop() }()
		test(r)
	})
}

// sockets gives each id a machine of its own.
type sockets struct {
	net.Listener
	process *network.Process
}

func addressOf(id string) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, id[0]}), 1)
}

func (s sockets) Dial(ctx context.Context, id string) (net.Conn, error) {
	return s.process.Dial(ctx, "tcp", addressOf(id).String())
}

func (r *rig) listen(id string) sockets {
	process := r.network.Start(addressOf(id).Addr())
	listener, err := process.ListenTCP(net.TCPAddrFromAddrPort(addressOf(id)))
	require.NoError(r, err)
	return sockets{listener, process}
}

func (r *rig) bareTransport(life context.Context, id string, on sockets) *raft.NetworkTransport {
	via := raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: &connections{Network: on, id: id, life: life}, Logger: hclog.NewNullLogger(), Timeout: rpcTimeout, MaxRPCsInFlight: 1,
	})
	context.AfterFunc(life, func() { _ = via.Close() })
	return via
}

type emptyMachine struct{}

func (emptyMachine) Apply(uint64, []byte) (any, error) { return "applied", nil }
func (emptyMachine) Restore(io.Reader) error           { return nil }
func (emptyMachine) Snapshot() (func(io.Writer) error, error) {
	return func(io.Writer) error { return nil }, nil
}

type bareMachine struct{}

func (bareMachine) Apply(*raft.Log) any         { return nil }
func (bareMachine) Restore(io.ReadCloser) error { return nil }
func (bareMachine) Snapshot() (raft.FSMSnapshot, error) {
	return frozenState(func(io.Writer) error { return nil }), nil
}

func (r *rig) start() {
	on, mount, halted := r.listen("s"), r.disk.Mount(), make(chan error, 100)
	r.mount, r.halted = mount, halted
	life, end := context.WithCancel(r.Context())
	var err error
	var shutDown func() error
	if r.bare {
		config := raft.DefaultConfig()
		config.LocalID, config.Logger = "s", hclog.NewNullLogger()
		config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = r.timeout, r.timeout, r.timeout
		r.raft, err = raft.NewRaft(config, bareMachine{}, mount, mount, mount, r.bareTransport(life, "s", on))
		shutDown = func() error { return r.raft.Shutdown().Error() }
	} else if r.server, err = Start(Config{
		ID: "s", Disk: mount, Network: on, Machine: emptyMachine{}, ElectionTimeout: r.timeout, Halt: func(err error) { halted <- err }, Logger: hclog.NewNullLogger(),
	}); err == nil {
		r.raft, shutDown = r.server.raft, r.server.Close
	}
	require.NoError(r, err)
	r.stop = func() {
		r.stop = func() {}
		end()
		on.process.Kill()
		require.NoError(r, shutDown())
		mount.Crash(true)
	}
}

func (r *rig) restart() {
	r.stop()
	r.start()
}

// at is an entry's place.
type at struct{ index, term uint64 }

var founding = at{1, 1}

func headerOf(id string) raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(id), Addr: []byte(id)}
}

// entries are those after one index, up to and including last, all in its term.
func entries(after uint64, last at) (logs []*raft.Log) {
	for index := after + 1; index <= last.index; index++ {
		logs = append(logs, &raft.Log{Index: index, Term: last.term, Type: raft.LogCommand})
	}
	return logs
}

// naming makes one of the entries a change of members. Each letter is a voter.
func naming(logs []*raft.Log, index uint64, voters string) []*raft.Log {
	entry := logs[index-logs[0].Index]
	entry.Type, entry.Data = raft.LogConfiguration, raft.EncodeConfiguration(configurationOf(strings.Split(voters, "")...))
	return logs
}

// accepts sends the entries after previous, from the leader of last's term.
func (r *rig) accepts(previous, last at, commit uint64) bool {
	return r.acceptsEntries(last.term, previous, entries(previous.index, last), commit)
}

func (r *rig) acceptsEntries(term uint64, previous at, logs []*raft.Log, commit uint64) bool {
	var response raft.AppendEntriesResponse
	err := r.peers["a"].AppendEntries("s", "s", &raft.AppendEntriesRequest{
		RPCHeader: headerOf("a"), Term: term, PrevLogEntry: previous.index, PrevLogTerm: previous.term, Entries: logs, LeaderCommitIndex: commit,
	}, &response)
	return err == nil && response.Success
}

func (r *rig) installs(last at) bool {
	return r.installsFrom(last.term, last, "sab", strings.NewReader("state"))
}

func (r *rig) installsFrom(term uint64, last at, voters string, state io.Reader) bool {
	var response raft.InstallSnapshotResponse
	err := r.peers["a"].InstallSnapshot("s", "s", &raft.InstallSnapshotRequest{
		RPCHeader: headerOf("a"), SnapshotVersion: 1, Term: term, LastLogIndex: last.index, LastLogTerm: last.term,
		Configuration: raft.EncodeConfiguration(configurationOf(strings.Split(voters, "")...)), ConfigurationIndex: 1, Size: int64(len("state")),
	}, &response, state)
	return err == nil && response.Success
}

// diesInstalling crashes s between storing a snapshot and shortening its log, and starts it again.
func (r *rig) diesInstalling(last at) {
	r.disk.SetTrap(&disk.Trap{Kind: disk.Snapshot, Skip: 2, Run: func() { r.mount.Crash(true) }})
	r.installs(last)
	r.restart()
}

func (r *rig) votesFor(candidate string, term uint64, last at) bool {
	var response raft.RequestVoteResponse
	err := r.peers[candidate].RequestVote("s", "s", &raft.RequestVoteRequest{
		RPCHeader: headerOf(candidate), Term: term, LastLogIndex: last.index, LastLogTerm: last.term, LeadershipTransfer: true,
	}, &response)
	return err == nil && response.Granted
}

func (r *rig) holds(entry at) bool {
	_, synced := r.disk.Contents()
	stored, found := synced.Log.Get(entry.index)
	return found && stored.Term == entry.term
}

func (r *rig) voterCount() int {
	return len(r.raft.GetConfiguration().Configuration().Servers)
}

// obey has a peer grant every vote and accept all entries. It first shows each request to see, which may be nil.
func (r *rig) obey(id string, see func(request any)) {
	go func() {
		for {
			var rpc raft.RPC
			select {
			case rpc = <-r.peers[id].Consumer():
			case <-r.Context().Done():
				return
			}
			if see != nil {
				see(rpc.Command)
			}
			switch request := rpc.Command.(type) {
			case *raft.RequestPreVoteRequest:
				rpc.Respond(&raft.RequestPreVoteResponse{Term: request.Term, Granted: request.Term != supportTerm}, nil)
			case *raft.RequestVoteRequest:
				rpc.Respond(&raft.RequestVoteResponse{Term: request.Term, Granted: true}, nil)
			case *raft.AppendEntriesRequest:
				rpc.Respond(&raft.AppendEntriesResponse{Term: request.Term, Success: true}, nil)
			}
		}
	}()
}

// wins has s campaign at once, and gives it a second.
func (r *rig) wins() bool {
	require.NoError(r, r.peers["a"].TimeoutNow("s", "s", &raft.TimeoutNowRequest{RPCHeader: headerOf("a")}, &raft.TimeoutNowResponse{}))
	time.Sleep(time.Second)
	return r.raft.State() == raft.Leader
}

// begin runs something until it has ended, or is blocked.
func begin[T any](do func() T) <-chan T {
	ended := make(chan T, 1)
	go func() { ended <- do() }()
	synctest.Wait()
	return ended
}

// holdAt stops s in its next write of a kind, until release is called.
func (r *rig) holdAt(kind disk.Kind) (held <-chan struct{}, release func()) {
	reached, released := make(chan struct{}), make(chan struct{})
	r.disk.SetTrap(&disk.Trap{Kind: kind, Run: func() {
		close(reached)
		<-released
	}})
	return reached, func() { close(released) }
}

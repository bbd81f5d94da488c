package consensus

import (
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

const (
	rpcTimeout      = 10 * time.Second
	idleConnections = 2
	// stalledAfter is how many election timeouts a leader may wait for its disk before it stops sending, so that another server is
	// elected.
	stalledAfter = 4
)

// transport is the library's own transport, with guards on what it sends. Embedding the concrete type keeps pre-vote.
type transport struct {
	*raft.NetworkTransport
	server *Server
	// requests goes from the inbox to the library's main loop.
	requests  chan raft.RPC
	votes     voteCount
	followers followers
	// leaderCommit is the last commit index that a leader has named.
	leaderCommit atomic.Uint64
}

func newTransport(s *Server, logger hclog.Logger) *transport {
	return &transport{server: s, requests: make(chan raft.RPC), NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: &connections{Network: s.config.Network, id: s.config.ID, life: s.life},
		Logger: logger, Timeout: rpcTimeout, MaxPool: idleConnections, MsgpackUseNewTimeFormat: true,
	})}
}

func (s *Server) header() raft.RPCHeader {
	own := []byte(s.config.ID)
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: own, Addr: own}
}

func (t *transport) Consumer() <-chan raft.RPC {
	return t.requests
}

// SetHeartbeatHandler ignores the handler, which sends heartbeats through the main loop like any other request.
// The fast path changes the term while that loop is using it, and replicas can then commit different values
// (hashicorp/raft#695). It also panics on a heartbeat that arrives after shutdown (#717).
func (*transport) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntriesPipeline is refused because a pipeline would bypass every guard of [transport.AppendEntries].
func (*transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// checkMayLead runs after a leader's request was built from the log, and before it is sent.
//
// The library reads the log with no lock, even after the server is deposed, and so could mix its own entries with its successor's.
// The term rises before any entry is replaced, so a request whose term is still current has no such mix.
//
// Heartbeats need no disk, so a leader whose disk hangs would keep the others from replacing it.
func (t *transport) checkMayLead(term uint64) error {
	s := t.server
	if <-s.started; term != s.raft.CurrentTerm() {
		return errors.New("the term in which this server led is over")
	} else if s.disk.failed() || s.disk.appendingFor()/stalledAfter > s.config.ElectionTimeout {
		return errors.New("this server's disk does not answer, so it lets another lead")
	}
	return nil
}

// AppendEntries holds back a follower's answer until this server's disk has the entries too. The library counts both
// copies as soon as it sees the answer. See [earlyLog].
func (t *transport) AppendEntries(id raft.ServerID, to raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	if err := t.checkMayLead(request.Term); err != nil {
		return err
	}
	sent := time.Now()
	err := t.NetworkTransport.AppendEntries(id, to, request, response)
	if count := len(request.Entries); err == nil && count > 0 {
		err = t.server.log.await(request.Entries[count-1].Index)
	}
	if err == nil {
		t.followers.note(id, sent, request, response)
	}
	return err
}

func (t *transport) InstallSnapshot(id raft.ServerID, to raft.ServerAddress, request *raft.InstallSnapshotRequest, response *raft.InstallSnapshotResponse, data io.Reader) error {
	if err := t.checkMayLead(request.Term); err != nil {
		return err
	}
	return t.NetworkTransport.InstallSnapshot(id, to, request, response, data)
}

// RequestVote holds back a vote until a majority has given one. See [voteCount].
func (t *transport) RequestVote(id raft.ServerID, to raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	s := t.server
	<-s.started
	voters := s.voters()
	err := retryIfStale(func() error { return t.NetworkTransport.RequestVote(id, to, request, response) })
	if err == nil && response.Granted {
		response.Granted = t.votes.awaitMajority(s.life, request.Term, voters, s.config.ID, string(id))
	}
	return err
}

func (t *transport) RequestPreVote(id raft.ServerID, to raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) error {
	return retryIfStale(func() error { return t.NetworkTransport.RequestPreVote(id, to, request, response) })
}

// retryIfStale repeats a call that fails at once, as on an idle connection to a server that has since restarted. The
// library asks for a vote only once, so the election would fail.
func retryIfStale(call func() error) error {
	started, err := time.Now(), call()
	for range idleConnections {
		if err != nil && time.Since(started) < dialTimeout {
			err = call()
		}
	}
	return err
}

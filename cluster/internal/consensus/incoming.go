package consensus

import (
	"io"

	"github.com/hashicorp/raft"
)

// inbox mends the requests that the library would get wrong. It takes one only when the library has answered the last,
// so the log and the applied index that it examines are those that the request will meet.
type inbox struct{ *Server }

func (in inbox) serve() {
	for {
		select {
		case rpc := <-in.transport.NetworkTransport.Consumer():
			in.handle(rpc)
		case <-in.life.Done():
			return
		}
	}
}

func (in inbox) handle(rpc raft.RPC) {
	switch request := rpc.Command.(type) {
	case *raft.AppendEntriesRequest:
		if request.LeaderCommitIndex > 0 { // A heartbeat has none.
			in.transport.leaderCommit.Store(request.LeaderCommitIndex)
		}
		limitCommit(request)
		skipApplied(request, in.applied())
	case *raft.InstallSnapshotRequest:
		in.installSnapshot(rpc, request)
		return
	case *raft.RequestPreVoteRequest:
		if request.Term == supportTerm {
			rpc.Respond(&raft.RequestPreVoteResponse{RPCHeader: in.header(), Granted: in.supports(candidacyOf(request))}, nil)
			return
		}
	}
	rpc.RespChan <- in.deliver(rpc)
}

// deliver gives a request to the library's main loop, and waits for its answer.
func (s *Server) deliver(rpc raft.RPC) raft.RPCResponse {
	answer := make(chan raft.RPCResponse, 1)
	rpc.RespChan = answer
	select {
	case s.transport.requests <- rpc:
		return <-answer
	case <-s.life.Done():
		return raft.RPCResponse{Error: raft.ErrTransportShutdown}
	}
}

// applied is lower than the library's figure if that has lost track of its newest snapshot, so the leader can send another.
func (in inbox) applied() uint64 {
	return min(in.raft.AppliedIndex(), in.raft.LastIndex())
}

// limitCommit commits only what the request shows to match the leader's log. The library commits up to the end of its
// own, which may hold a deposed leader's entries.
func limitCommit(request *raft.AppendEntriesRequest) {
	request.LeaderCommitIndex = min(request.LeaderCommitIndex, request.PrevLogEntry+uint64(len(request.Entries)))
}

// skipApplied removes the entries that are applied. They are committed, so every leader that this server obeys has them
// too. Where a snapshot has replaced them, the library would refuse the request for ever (hashicorp/raft#697), or store
// them again and go back to the members that they name. It still compares the entries that follow.
func skipApplied(request *raft.AppendEntriesRequest, applied uint64) {
	if request.PrevLogEntry <= applied {
		request.Entries = request.Entries[min(applied-request.PrevLogEntry, uint64(len(request.Entries))):]
		request.PrevLogEntry, request.PrevLogTerm = 0, 0
	}
}

// installSnapshot leaves the server with its whole log or with none of it, as the Raft paper does.
//
// A server that has the snapshot's last entry keeps its log, since a leader may have counted the entries after it. It
// must not install the snapshot too: the library would take the snapshot's members, and forget each later change.
//
// Any other server's log is behind the snapshot or overruled by it, and [machine.Restore] drops it.
func (in inbox) installSnapshot(rpc raft.RPC, request *raft.InstallSnapshotRequest) {
	var own raft.Log
	if request.LastLogIndex <= in.applied() || in.log.GetLog(request.LastLogIndex, &own) == nil && own.Term == request.LastLogTerm {
		in.workers.Go(func() {
			_, err := io.Copy(io.Discard, rpc.Reader)
			rpc.Respond(&raft.InstallSnapshotResponse{Term: in.raft.CurrentTerm(), Success: true}, err)
		})
		return
	}
	answer := in.deliver(rpc)
	if response, _ := answer.Response.(*raft.InstallSnapshotResponse); response != nil && response.Success && own.Index != 0 {
		in.resetLogEnd(request)
	}
	rpc.RespChan <- answer
}

// resetLogEnd makes the library forget the end of an overruled log, by which it would go on voting. It has no call for
// that, but it takes the last entry of any request for its new end, and [earlyLog.StoreLogs] does not store this one.
//
// Until then the server cannot lead, since the end that it would name lacks a committed entry. It can enter a new term,
// and then refuses the request.
func (in inbox) resetLogEnd(installed *raft.InstallSnapshotRequest) {
	end := []*raft.Log{{Index: neverStored}, {Index: installed.LastLogIndex, Term: installed.LastLogTerm}}
	for done := false; !done; {
		answer := in.deliver(raft.RPC{Command: &raft.AppendEntriesRequest{RPCHeader: installed.RPCHeader, Term: in.raft.CurrentTerm(), Entries: end}})
		done = answer.Error != nil || answer.Response.(*raft.AppendEntriesResponse).Success
	}
}

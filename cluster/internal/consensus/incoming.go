package consensus

import (
	"io"

	"github.com/hashicorp/raft"
)

// inbox corrects the requests that the library would get wrong. It takes a request only when the library has answered the previous
// one, so no other request changes the log between the examination and the delivery. A leader's own entries still can.
type inbox struct{ *Server }

func (in inbox) serve() {
	for {
		select {
		case rpc := <-in.transport.NetworkTransport.Consumer():
			in.handle(rpc)
		case <-in.campaigns: // This skips the pre-vote, but none of the checks of terms or logs.
			in.deliver(raft.RPC{Command: &raft.TimeoutNowRequest{RPCHeader: in.header()}})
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
func (in inbox) deliver(rpc raft.RPC) raft.RPCResponse {
	answer := make(chan raft.RPCResponse, 1)
	rpc.RespChan = answer
	select {
	case in.transport.requests <- rpc:
		return <-answer
	case <-in.life.Done():
		return raft.RPCResponse{Error: raft.ErrTransportShutdown}
	}
}

// applied is the applied index, limited to the library's last index. If the server's own snapshot ends at the same moment as a newer
// one from the leader, the library may take the older for its newest, and the leader must be able to send the newer again.
func (in inbox) applied() uint64 {
	return min(in.raft.AppliedIndex(), in.raft.LastIndex())
}

// limitCommit commits only what the request shows to match the leader's log. The library commits up to the end of its own log, which
// may hold a deposed leader's entries.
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
// must not install the snapshot too: the library would take the snapshot's members, and forget each later change. The
// answer may come before this server stores the term or the entry, since a snapshot is committed already.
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
	if response, _ := answer.Response.(*raft.InstallSnapshotResponse); response != nil && response.Success {
		// A log that ends in a later term was not overruled: this server has won an election since the install.
		if end := in.Status().LastTerm; end != request.LastLogTerm && end <= request.Term {
			in.resetLogEnd(request)
		}
	}
	rpc.RespChan <- answer
}

// resetLogEnd makes the library forget the end of an overruled log, which it would go on using in elections. The library has no call
// for that, but it treats the last entry of any request as its new end, and [earlyLog.StoreLogs] does not store this request's
// entries. Until then the server cannot lead, since the end that it would name lacks a committed entry.
func (in inbox) resetLogEnd(installed *raft.InstallSnapshotRequest) {
	request := &raft.AppendEntriesRequest{
		RPCHeader: installed.RPCHeader, Term: installed.Term,
		Entries: []*raft.Log{{Index: neverStored}, {Index: installed.LastLogIndex, Term: installed.LastLogTerm}},
	}
	for {
		if answer := in.deliver(raft.RPC{Command: request}); answer.Error != nil || answer.Response.(*raft.AppendEntriesResponse).Success {
			return
		}
		// The server has entered a new term meanwhile, whose leader is not known.
		request.Term, request.ID, request.Addr = in.raft.CurrentTerm(), nil, nil
	}
}

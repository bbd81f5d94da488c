package transport

import (
	"io"

	"github.com/hashicorp/raft"
)

// Consumer gives Raft its requests, having mended those that it would get wrong.
func (r *Raft) Consumer() <-chan raft.RPC {
	r.consuming.Do(func() { go r.fillInbox() })
	return r.inbox
}

func (r *Raft) fillInbox() {
	for {
		var rpc raft.RPC
		select {
		case rpc = <-r.NetworkTransport.Consumer():
		case <-r.stream.ctx.Done():
			return
		}
		applied, term := r.stream.Progress()
		switch request := rpc.Command.(type) {
		case *raft.AppendEntriesRequest:
			if request.LeaderCommitIndex > 0 { // A heartbeat has none.
				r.leaderCommit.Store(request.LeaderCommitIndex)
			}
			limitCommit(request)
			skipApplied(request, applied)
		case *raft.RequestPreVoteRequest:
			if request.Term == 0 {
				r.answerClaim(rpc, request)
				continue
			}
		case *raft.InstallSnapshotRequest:
			if request.LastLogIndex <= applied {
				go skipSnapshot(rpc, term)
				continue
			}
		}
		select {
		case r.inbox <- rpc:
		case <-r.stream.ctx.Done():
			return
		}
	}
}

// limitCommit commits only what the request shows to match the leader's log. Raft commits up to the end of its own,
// which may hold a deposed leader's entries.
func limitCommit(request *raft.AppendEntriesRequest) {
	request.LeaderCommitIndex = min(request.LeaderCommitIndex, request.PrevLogEntry+uint64(len(request.Entries)))
}

// skipApplied spares Raft from comparing committed entries, which every leader that it obeys has too. It would look
// for them in its log, where a snapshot may have replaced or overruled them, and refuse the request for ever
// (hashicorp/raft#697). It still compares the entries that follow.
func skipApplied(request *raft.AppendEntriesRequest, applied uint64) {
	if request.PrevLogEntry <= applied {
		request.Entries = request.Entries[min(applied-request.PrevLogEntry, uint64(len(request.Entries))):]
		request.PrevLogEntry, request.PrevLogTerm = 0, 0
	}
}

// skipSnapshot answers for a snapshot that holds nothing new. Raft would go back to it or, if it has a newer one,
// refuse it for ever.
func skipSnapshot(rpc raft.RPC, term uint64) {
	_, err := io.Copy(io.Discard, rpc.Reader)
	rpc.Respond(&raft.InstallSnapshotResponse{Term: term, Success: true}, err)
}

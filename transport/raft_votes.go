package transport

import (
	"time"

	"github.com/hashicorp/raft"
)

// pastStale repeats a call that fails at once, as on an idle connection to a server that has since restarted. Raft asks
// for a vote only once, so the election would fail.
func pastStale(call func() error) error {
	started, err := time.Now(), call()
	for range idleConnections {
		if err != nil && time.Since(started) < dialTimeout {
			err = call()
		}
	}
	return err
}

// RequestVote is Raft's, on a live connection.
func (r *Raft) RequestVote(id raft.ServerID, to raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	return pastStale(func() error { return r.NetworkTransport.RequestVote(id, to, request, response) })
}

// RequestPreVote is Raft's, on a live connection.
func (r *Raft) RequestPreVote(id raft.ServerID, to raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) error {
	return pastStale(func() error { return r.NetworkTransport.RequestPreVote(id, to, request, response) })
}

// UrgeToCampaign has a follower start an election at once.
func (r *Raft) UrgeToCampaign(id string) error {
	request := &raft.TimeoutNowRequest{RPCHeader: r.header()}
	return pastStale(func() error {
		return r.TimeoutNow(raft.ServerID(id), raft.ServerAddress(id), request, &raft.TimeoutNowResponse{})
	})
}

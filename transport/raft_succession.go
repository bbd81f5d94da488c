package transport

import (
	"cmp"
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/raft"
)

// Claim is a server's bid to follow a leader that is gone, with the end of its log.
type Claim struct {
	ID                  string
	LastTerm, LastIndex uint64
}

// Beats puts all claims in one order, so that the survivors never split their votes.
func (c Claim) Beats(other Claim) bool {
	return cmp.Or(cmp.Compare(c.LastTerm, other.LastTerm), cmp.Compare(c.LastIndex, other.LastIndex), cmp.Compare(c.ID, other.ID)) > 0
}

func (r *Raft) header() raft.RPCHeader {
	own := []byte(r.stream.ID)
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: own, Addr: own}
}

// AskSupport tells whether another server also misses the leader, and has a weaker claim. It changes nothing there.
// The question is a pre-vote in term zero, which Raft never asks for.
func (r *Raft) AskSupport(id string, own Claim) bool {
	var response raft.RequestPreVoteResponse
	request := &raft.RequestPreVoteRequest{RPCHeader: r.header(), LastLogTerm: own.LastTerm, LastLogIndex: own.LastIndex}
	return r.RequestPreVote(raft.ServerID(id), raft.ServerAddress(id), request, &response) == nil && response.Granted
}

func (r *Raft) answerClaim(rpc raft.RPC, request *raft.RequestPreVoteRequest) {
	claim := Claim{ID: string(request.ID), LastTerm: request.LastLogTerm, LastIndex: request.LastLogIndex}
	rpc.Respond(&raft.RequestPreVoteResponse{RPCHeader: r.header(), Granted: r.stream.Supports(claim)}, nil)
}

// Campaign starts an election at once. It skips the pre-vote, and no check of terms or logs.
func (r *Raft) Campaign(ctx context.Context) {
	select {
	case r.inbox <- raft.RPC{Command: &raft.TimeoutNowRequest{RPCHeader: r.header()}, RespChan: make(chan raft.RPCResponse, 1)}:
	case <-ctx.Done():
	}
}

// AwaitDeath keeps an idle connection to a server. It returns true once a new one is refused, which is how a process
// ends on a machine that lives.
func (r *Raft) AwaitDeath(ctx context.Context, id string) bool {
	pauses := &backoff.ExponentialBackOff{InitialInterval: time.Millisecond, MaxInterval: time.Second, Multiplier: 2}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		conn, err := r.stream.dial(ctx, id)
		if errors.Is(err, syscall.ECONNREFUSED) {
			return struct{}{}, nil
		} else if err == nil {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			_, _ = conn.Read(make([]byte, 1))
		}
		return struct{}{}, errors.New("it may still live")
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0))
	return err == nil
}

package cluster

import (
	"cmp"
	"context"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/wire"
)

const (
	maxWaitingProposals = 4096
	// An entry closes once it is this large, so that heartbeats, which wait behind it, stay on time.
	entryBytes = 1 << 20
	// A reply closes once it is this large. Small calls can have large answers.
	replyBytes = 32 << 20
)

// proposal is a part of the next log entry.
type proposal struct {
	ctx  context.Context
	part *fsm.Entry
	size int

	done    chan struct{}
	answers []fsm.Answer
	err     error
}

// execute runs valid calls on the leader. Reads are not logged, but they wait for an entry that was proposed after
// they arrived. That proves that this node still led then, and has applied every earlier decision.
func (n *Node) execute(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
	arrived := time.Now()
	writes := make([]*gavelv1.Call, 0, len(calls))
	for _, call := range calls {
		if !fsm.IsRead(call) {
			writes = append(writes, call)
		}
	}
	answers, err := n.propose(ctx, &fsm.Entry{Calls: writes})
	if err != nil {
		return nil, err
	}

	results := make([]*gavelv1.Result, len(calls))
	size := 0
	for i, call := range calls {
		var answer fsm.Answer
		switch {
		case size > replyBytes:
			results[i] = wire.NewResult(wire.Errorf(gavelv1.ErrorReason_ERROR_REASON_OVERLOADED,
				"the batch's reply is past %d bytes: ask this call again", replyBytes))
			continue
		case fsm.IsRead(call):
			patience, cancel := context.WithDeadline(ctx, arrived.Add(fsm.Wait(call)))
			answer, err = n.machine.read(ctx, patience, call)
			cancel()
			if err != nil {
				return nil, err
			}
		default:
			answer, answers = answers[0], answers[1:]
		}
		results[i] = answer.Result()
		size += proto.Size(results[i])
	}
	return results, nil
}

// propose returns once its part is applied, and so is on a majority's disks.
func (n *Node) propose(ctx context.Context, part *fsm.Entry) ([]fsm.Answer, error) {
	p := &proposal{ctx: ctx, part: part, size: proto.Size(part), done: make(chan struct{})}
	select {
	case n.proposals <- p:
	default:
		return nil, wire.Errorf(gavelv1.ErrorReason_ERROR_REASON_OVERLOADED, "%d requests are waiting for the log", maxWaitingProposals)
	}
	select {
	case <-p.done:
		return p.answers, p.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// appendEntries puts all that is waiting in one entry, as soon as the last one is applied.
func (n *Node) appendEntries(r *raft.Raft) {
	for {
		select {
		case <-n.life.Done():
			return
		case first := <-n.proposals:
			if batch := n.gather(first); len(batch) > 0 {
				n.appendEntry(r, batch)
			}
		}
	}
}

func (n *Node) gather(next *proposal) []*proposal {
	var batch []*proposal
	for size := 0; ; next = <-n.proposals {
		if next.ctx.Err() == nil {
			batch, size = append(batch, next), size+next.size
		}
		if len(n.proposals) == 0 || len(batch) == maxWaitingProposals || size >= entryBytes {
			return batch
		}
	}
}

func (n *Node) appendEntry(r *raft.Raft, batch []*proposal) {
	entry := &fsm.Entry{UnixNanos: n.config.Clock().UnixNano(), QuotaBytes: n.config.QuotaBytes}
	for _, p := range batch {
		entry.Calls = append(entry.Calls, p.part.GetCalls()...)
		entry.Lapsed = append(entry.Lapsed, p.part.GetLapsed()...)
		entry.Agents = append(entry.Agents, p.part.GetAgents()...)
		entry.Aging = cmp.Or(entry.Aging, p.part.GetAging())
	}
	answers, err := apply(r, entry)
	for _, p := range batch {
		if p.err = err; err == nil {
			count := len(p.part.GetCalls())
			p.answers, answers = answers[:count], answers[count:]
		}
		close(p.done)
	}
}

func apply(r *raft.Raft, entry *fsm.Entry) ([]fsm.Answer, error) {
	data, err := fsm.EncodeEntry(entry)
	if err != nil {
		return nil, err
	}
	future := r.Apply(data, 0)
	if err := future.Error(); err != nil {
		return nil, err
	}
	if err, failed := future.Response().(error); failed {
		return nil, err
	}
	return future.Response().([]fsm.Answer), nil
}

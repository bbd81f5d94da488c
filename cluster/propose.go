package cluster

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/codec"
	"github.com/gavel/gavel/internal/wire"
)

const (
	maxWaitingProposals = 4096
	// A proposal past this size waits in a queue of its own, so that a flood of those cannot hold up the renewals of leases.
	smallProposalBytes = 16 << 10
	// An entry closes once it is this large, so that heartbeats, which wait behind it, stay on time.
	entryBytes = 1 << 20
	// A reply closes once it is this large. Small calls can have large answers.
	replyBytes = 32 << 20

	paddedEntryBytes = 4 << 10
	paddingEntries   = 4
)

// proposal is a part of the next log entry.
type proposal struct {
	// part is nil once its caller has given up, so that a stalled log holds no memory for nobody.
	part atomic.Pointer[fsm.Entry]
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
	results := make([]*gavelv1.Result, len(calls))
	attendance := n.leader.Load().attendance
	for i, call := range calls {
		if ended := attendance.note(ctx, call); ended != nil {
			defer ended()
		}
		if fsm.IsRead(call) {
			continue
		} else if err := n.checkLevel(call); err != nil {
			results[i] = wire.NewResult(err)
		} else {
			writes = append(writes, call)
		}
	}
	answers, err := n.propose(ctx, &fsm.Entry{Calls: writes})
	if err != nil {
		return nil, err
	}

	size := 0
	for i, call := range calls {
		var answer fsm.Answer
		switch {
		case results[i] != nil:
			if n.checkLevel(call) == nil { // A new leader's state may be behind until an entry is applied.
				results[i] = wire.NewResult(wire.Errorf(gavelv1.ErrorReason_ERROR_REASON_NOT_LEADER, "the feature level has just risen: ask again"))
			}
			continue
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
		size += codec.ResultSize(results[i])
	}
	return results, nil
}

// checkLevel keeps out of the log what some member could not apply. The level never falls, so its word holds.
func (n *Node) checkLevel(part proto.Message) *gavelv1.Error {
	inForce := n.machine.level.Load()
	if inForce >= n.config.features.Level {
		return nil
	}
	if level, because := n.config.features.Needs(part); level > inForce {
		return wire.Errorf(gavelv1.ErrorReason_ERROR_REASON_UPGRADE_PENDING,
			"%s needs feature level %d, and the cluster is at level %d until every member is upgraded", because, level, inForce)
	}
	return nil
}

// propose returns once its part is applied, and so is on a majority's disks.
func (n *Node) propose(ctx context.Context, part *fsm.Entry) ([]fsm.Answer, error) {
	if err := n.checkLevel(part); err != nil {
		return nil, err
	} else if err := ctx.Err(); err != nil {
		return nil, err
	}
	p := &proposal{size: sizeOf(part), done: make(chan struct{})}
	p.part.Store(part)
	queue := n.small
	if p.size > smallProposalBytes {
		queue = n.large
	}
	select {
	case queue <- p:
	default:
		return nil, wire.Errorf(gavelv1.ErrorReason_ERROR_REASON_OVERLOADED, "%d requests are waiting for the log, which is the limit: retry after a pause", maxWaitingProposals)
	}
	select {
	case <-p.done:
		return p.answers, p.err
	case <-ctx.Done():
		p.part.Store(nil)
		return nil, ctx.Err()
	}
}

// sizeOf takes a part with calls, or one with the leader's own reports.
func sizeOf(part *fsm.Entry) int {
	if calls := part.GetCalls(); len(calls) > 0 {
		return codec.CallsSize(calls)
	}
	return proto.Size(part)
}

// awaitOwnEntry is for a new leader, whose state may be behind until then.
func (n *Node) awaitOwnEntry(tenure context.Context) {
	for ; tenure.Err() == nil; time.Sleep(leaseCheckInterval) {
		if _, err := n.propose(tenure, &fsm.Entry{}); err == nil {
			return
		}
	}
}

// appendEntries puts all that is waiting in one entry, as soon as the last one is applied.
func (n *Node) appendEntries(r *raft.Raft) {
	for {
		var next nextEntry
		select {
		case <-n.life.Done():
			return
		case first := <-n.small:
			next.add(first)
		case first := <-n.large:
			next.add(first)
		}
		next.fill(n.small, next.size+entryBytes) // A large first one does not crowd them out.
		next.fill(n.large, entryBytes)
		if len(next.batch) > 0 {
			n.appendEntry(r, next.batch, next.parts)
		}
	}
}

type nextEntry struct {
	batch []*proposal
	parts []*fsm.Entry
	size  int
}

func (e *nextEntry) add(p *proposal) {
	if part := p.part.Load(); part != nil {
		e.batch, e.parts, e.size = append(e.batch, p), append(e.parts, part), e.size+p.size
	}
}

// fill adds what is waiting, until the entry reaches a size.
func (e *nextEntry) fill(queue chan *proposal, limit int) {
	for left := len(queue); left > 0 && e.size < limit; left-- {
		e.add(<-queue)
	}
}

func (n *Node) appendEntry(r *raft.Raft, batch []*proposal, parts []*fsm.Entry) {
	n.appending.Lock()
	defer n.appending.Unlock()
	entry := &fsm.Entry{UnixNanos: n.config.Clock().UnixNano(), QuotaBytes: n.config.QuotaBytes}
	for _, part := range parts {
		entry.Calls = append(entry.Calls, part.GetCalls()...)
		entry.Lapsed = append(entry.Lapsed, part.GetLapsed()...)
		entry.Agents = append(entry.Agents, part.GetAgents()...)
		entry.RemovedServers = append(entry.RemovedServers, part.GetRemovedServers()...)
		entry.Aging, entry.Level = cmp.Or(entry.Aging, part.GetAging()), max(entry.Level, part.GetLevel())
	}
	answers, err := n.apply(r, entry)
	for i, p := range batch {
		if p.err = err; err == nil {
			count := len(parts[i].GetCalls())
			p.answers, answers = answers[:count], answers[count:]
		}
		close(p.done)
	}
}

func (n *Node) apply(r *raft.Raft, entry *fsm.Entry) ([]fsm.Answer, error) {
	if n.handingOver.Load() {
		return nil, raft.ErrNotLeader
	}
	data, err := fsm.EncodeEntry(entry)
	if err != nil {
		return nil, err
	}
	future := r.Apply(data, 0)
	if len(data) > paddedEntryBytes {
		_ = pad(r, entry) // The entry's own outcome is what counts.
	}
	if err := future.Error(); err != nil {
		return nil, err
	}
	if err, failed := future.Response().(error); failed {
		return nil, err
	}
	return future.Response().([]fsm.Answer), nil
}

// pad follows a large entry with empty ones, which Raft stores in the same write. Bolt keeps up to four entries in
// its last leaf however large they are, and writes that whole leaf again with each new one.
func pad(r *raft.Raft, after *fsm.Entry) error {
	empty, err := fsm.EncodeEntry(&fsm.Entry{UnixNanos: after.GetUnixNanos(), QuotaBytes: after.GetQuotaBytes()})
	if err != nil {
		return err
	}
	for range paddingEntries - 1 {
		r.Apply(empty, 0)
	}
	return r.Apply(empty, 0).Error()
}

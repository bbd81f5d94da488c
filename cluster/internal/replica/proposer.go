package replica

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster/internal/consensus"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/codec"
	"github.com/gavel/gavel/internal/protocol"
)

const (
	maxWaitingProposals = 4096
	// A proposal past this size waits in a queue of its own, so that a flood of large proposals cannot hold up the renewals of
	// leases.
	smallProposalBytes = 16 << 10
	// An entry takes no more proposals once it is this large, so that heartbeats, which wait behind it, stay on time.
	entryBytes = 1 << 20

	paddedEntryBytes = 4 << 10
	paddingEntries   = 4

	barrierRetryInterval = 25 * time.Millisecond
)

// proposal is a part of the next log entry.
type proposal struct {
	// part is nil once its caller has given up, so that a stalled log does not keep abandoned calls in memory.
	part atomic.Pointer[fsm.Entry]
	size int

	done    chan struct{}
	answers []fsm.Answer
	err     error
}

// ProposerConfig describes the entries that a server writes while it leads.
type ProposerConfig struct {
	Raft       *consensus.Server
	State      *State
	Clock      func() time.Time
	QuotaBytes int64
}

// Proposer puts all that is waiting in one entry, as soon as the previous entry is applied.
type Proposer struct {
	ProposerConfig
	small, large chan *proposal
}

// NewProposer gives a Proposer that writes nothing until Run.
func NewProposer(config ProposerConfig) *Proposer {
	return &Proposer{ProposerConfig: config, small: make(chan *proposal, maxWaitingProposals), large: make(chan *proposal, maxWaitingProposals)}
}

// Propose returns once its part of an entry is applied, and so is on a majority's disks.
func (p *Proposer) Propose(ctx context.Context, part *fsm.Entry) error {
	_, err := p.submit(ctx, part)
	return err
}

// Barrier proves that this server led after the call, and that its state has every decision from before it.
func (p *Proposer) Barrier(ctx context.Context) error {
	return p.Propose(ctx, &fsm.Entry{})
}

// AwaitBarrier retries Barrier until it succeeds. A new leader's state may be behind until then.
func (p *Proposer) AwaitBarrier(tenure context.Context) {
	for tenure.Err() == nil && p.Barrier(tenure) != nil {
		time.Sleep(barrierRetryInterval)
	}
}

func (p *Proposer) submit(ctx context.Context, part *fsm.Entry) ([]fsm.Answer, error) {
	if err := p.State.checkLevel(part); err != nil {
		return nil, err
	} else if err := ctx.Err(); err != nil {
		return nil, err
	}
	waiting := &proposal{size: sizeOf(part), done: make(chan struct{})}
	waiting.part.Store(part)
	queue := p.small
	if waiting.size > smallProposalBytes {
		queue = p.large
	}
	select {
	case queue <- waiting:
	default:
		return nil, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_OVERLOADED, "%d requests are waiting for the log, which is the limit: retry after a pause", maxWaitingProposals)
	}
	select {
	case <-waiting.done:
		return waiting.answers, waiting.err
	case <-ctx.Done():
		waiting.part.Store(nil)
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

// Run returns when the context ends.
func (p *Proposer) Run(ctx context.Context) {
	for {
		var next nextEntry
		select {
		case <-ctx.Done():
			return
		case first := <-p.small:
			next.add(first)
		case first := <-p.large:
			next.add(first)
		}
		next.fill(p.small, next.size+entryBytes) // A large first proposal does not crowd out the small ones.
		next.fill(p.large, entryBytes)
		if len(next.batch) > 0 {
			p.appendEntry(next.batch, next.parts)
		}
	}
}

type nextEntry struct {
	batch []*proposal
	parts []*fsm.Entry
	size  int
}

func (e *nextEntry) add(waiting *proposal) {
	if part := waiting.part.Load(); part != nil {
		e.batch, e.parts, e.size = append(e.batch, waiting), append(e.parts, part), e.size+waiting.size
	}
}

// fill adds what is waiting, until the entry reaches a size.
func (e *nextEntry) fill(queue chan *proposal, limit int) {
	for left := len(queue); left > 0 && e.size < limit; left-- {
		e.add(<-queue)
	}
}

func (p *Proposer) appendEntry(batch []*proposal, parts []*fsm.Entry) {
	entry := &fsm.Entry{UnixNanos: p.Clock().UnixNano(), QuotaBytes: p.QuotaBytes}
	for _, part := range parts {
		entry.Calls = append(entry.Calls, part.GetCalls()...)
		entry.Lapsed = append(entry.Lapsed, part.GetLapsed()...)
		entry.Agents = append(entry.Agents, part.GetAgents()...)
		entry.RemovedServers = append(entry.RemovedServers, part.GetRemovedServers()...)
		entry.Aging, entry.Level = cmp.Or(entry.Aging, part.GetAging()), max(entry.Level, part.GetLevel())
	}
	answers, err := p.apply(entry)
	for i, waiting := range batch {
		if waiting.err = err; err == nil {
			count := len(parts[i].GetCalls())
			waiting.answers, answers = answers[:count], answers[count:]
		}
		close(waiting.done)
	}
}

// apply pads a large entry by following it with empty ones, which Raft stores in the same write. Bolt keeps up to four entries in
// its last leaf however large they are, and writes that whole leaf again with each new one.
func (p *Proposer) apply(entry *fsm.Entry) ([]fsm.Answer, error) {
	data, err := fsm.EncodeEntry(entry)
	if err != nil {
		return nil, err
	}
	var padding [][]byte
	if len(data) > paddedEntryBytes {
		empty, err := fsm.EncodeEntry(&fsm.Entry{UnixNanos: entry.GetUnixNanos(), QuotaBytes: entry.GetQuotaBytes()})
		if err != nil {
			return nil, err
		}
		padding = slices.Repeat([][]byte{empty}, paddingEntries)
	}
	result, err := p.Raft.Propose(data, padding...)
	answers, _ := result.([]fsm.Answer)
	return answers, err
}

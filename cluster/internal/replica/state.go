// Package replica joins the state machine to the log: it applies entries, and on the leader gathers calls into new ones.
package replica

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

const (
	// entryOverheadBytes is roughly what the log store adds to each entry.
	entryOverheadBytes = 128
	watcherInterval    = 25 * time.Microsecond
)

// State is the fsm.State as Raft drives it, with the lock that lets others read it.
type State struct {
	features fsm.Features
	life     context.Context
	// level is a copy of the state's feature level, for callers that cannot wait for the lock.
	level    atomic.Uint32
	watchers atomic.Int64
	listing  chan struct{}

	mu    sync.RWMutex
	state *fsm.State
	// index is that of the last entry applied. It is 0 after a restore, since Restore is not told the snapshot's index.
	index uint64
	// broken is why an entry could not be applied. No later one is.
	broken error
	// changed is closed, and replaced, whenever the state changes.
	changed chan struct{}
	// unsnapshotted is the log since the last snapshot.
	unsnapshotted logSize
}

type logSize struct {
	entries, bytes int64
}

// NewState gives an empty State. Its snapshots stop pausing once life has ended.
func NewState(life context.Context, features fsm.Features) *State {
	s := &State{features: features, life: life, state: &fsm.State{}, changed: make(chan struct{}), listing: make(chan struct{}, 1)}
	s.level.Store(s.state.Level())
	return s
}

// Apply gives a []fsm.Answer. After an error it applies nothing more.
func (s *State) Apply(index uint64, entry []byte) (any, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.broken != nil {
		return nil, s.broken
	}
	answers, err := s.state.Apply(entry)
	if s.broken = cmp.Or(err, s.features.Check(s.state)); s.broken != nil {
		return nil, s.broken
	}
	s.index = index
	s.unsnapshotted.entries++
	s.unsnapshotted.bytes += int64(len(entry)) + entryOverheadBytes
	s.announce()
	return answers, nil
}

func (s *State) announce() {
	s.level.Store(s.state.Level())
	close(s.changed)
	s.changed = make(chan struct{})
}

// Level is the feature level in force.
func (s *State) Level() uint32 {
	return s.level.Load()
}

// checkLevel keeps out of the log what some member could not apply. The level only rises, so what passes stays valid.
func (s *State) checkLevel(part proto.Message) *gavelv1.Error {
	inForce := s.Level()
	if inForce >= s.features.Level {
		return nil
	}
	if level, because := s.features.Needs(part); level > inForce {
		return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_UPGRADE_PENDING,
			"%s needs feature level %d, and the cluster is at level %d until every member is upgraded", because, level, inForce)
	}
	return nil
}

// Freeze gives a copy that later entries do not change.
func (s *State) Freeze() (_ *fsm.Snapshot, index uint64, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.Snapshot(), s.index, s.broken
}

// Hash is empty until an entry is applied.
func (s *State) Hash() (index uint64, hash string, err error) {
	frozen, index, err := s.Freeze()
	if index == 0 || err != nil {
		return 0, "", err
	}
	digest := sha256.New()
	err = frozen.Save(digest)
	return index, hex.EncodeToString(digest.Sum(nil)), err
}

// read answers a read, once what it watches has changed or its wait, the patience context, has ended.
func (s *State) read(ctx, patience context.Context, call *gavelv1.Call) (fsm.Answer, error) {
	for {
		s.mu.RLock()
		if err := errors.Join(s.broken, ctx.Err()); err != nil {
			s.mu.RUnlock()
			return fsm.Answer{}, err
		}
		if patience.Err() != nil || !s.state.Unchanged(call) {
			if call.GetListHosts() == nil && call.GetListJobs() == nil {
				defer s.mu.RUnlock()
				return s.state.Read(call), nil
			}
			s.mu.RUnlock()
			return s.list(ctx, call)
		}
		changed := s.changed
		s.mu.RUnlock()
		s.await(patience, changed)
	}
}

// list lets long reads in one at a time. A burst of notices wakes every driver at once, and the next entry would otherwise wait
// until all had their lists.
func (s *State) list(ctx context.Context, call *gavelv1.Call) (fsm.Answer, error) {
	select {
	case s.listing <- struct{}{}:
		defer func() { <-s.listing }()
	case <-ctx.Done():
		return fsm.Answer{}, ctx.Err()
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.state.Read(call), s.broken
}

// await waits for a change. The more watchers there are, the longer each is delayed, so that together they look at the state at a
// bounded rate.
func (s *State) await(patience context.Context, changed <-chan struct{}) {
	soonest := time.Now().Add(time.Duration(s.watchers.Add(1)) * watcherInterval)
	defer s.watchers.Add(-1)
	select {
	case <-changed:
		time.Sleep(time.Until(soonest))
	case <-patience.Done():
	}
}

// Blank tells whether the cluster has never had a job or a host.
func (s *State) Blank() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.state.Blank()
}

// WasRemoved tells whether an operator has removed a server.
func (s *State) WasRemoved(id string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.state.WasRemoved(id)
}

// Census counts jobs and hosts.
func (s *State) Census() fsm.Census {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.state.Census()
}

// Leases gives the leases that have not lapsed.
func (s *State) Leases() []*fsm.Lease {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.state.Leases()
}

func (s *State) due(now time.Time) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.state.Due(now.UnixNano())
}

// Agents gives each host's recorded agent.
func (s *State) Agents() map[string]fsm.RecordedAgent {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return maps.Collect(s.state.Agents())
}

// AgentOf describes a host's last agent.
func (s *State) AgentOf(host string) *gavelv1.HostAgent {
	s.mu.RLock()
	defer s.mu.RUnlock()
	agent := s.state.AgentOf(host)
	return &gavelv1.HostAgent{Name: agent.GetName(), Sequence: agent.GetSequence(), Boot: agent.GetBoot(), StartedUnixNanos: agent.GetStartedUnixNanos()}
}

// Bytes is the size that counts against the quota.
func (s *State) Bytes() int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.state.Bytes()
}

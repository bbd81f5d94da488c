package consensus

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

const (
	// Entries are large, and come in groups of up to five (one entry and its padding), so both limits are low.
	entriesPerMessage = 60
	cachedEntries     = 2 * entriesPerMessage
	// maxLag is how many entries a server that has caught up may be behind.
	maxLag = 4 * entriesPerMessage
)

// ErrNotLeader means that nothing was changed. After any other error, the change may still take effect.
var ErrNotLeader error = protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_NOT_LEADER, "this server does not lead")

// Config describes one server.
type Config struct {
	ID   string
	Disk Disk
	// Network is nil for a server that meets no others.
	Network         Network
	Machine         StateMachine
	ElectionTimeout time.Duration
	// Halt is told why the server can no longer be trusted. It must not wait, and must lead to Close.
	Halt func(error)
	// LogWrites, unless nil, is given the seconds that each write of entries took.
	LogWrites prometheus.Observer
	Logger    hclog.Logger
}

// Server is one member of a Raft cluster.
type Server struct {
	config Config
	disk   *haltingDisk
	log    *earlyLog
	// raft is set before started is closed. The library's goroutines begin sooner, so what they call waits for started.
	raft    *raft.Raft
	started chan struct{}
	// transport is nil without a network.
	transport *transport
	// campaigns asks the inbox to start an election.
	campaigns chan struct{}

	leader atomic.Pointer[Leader]
	// proposals counts the calls of Propose under way. While handingOver is set, new ones are refused.
	proposals            atomic.Int64
	handingOver, retired atomic.Bool

	life    context.Context
	end     context.CancelFunc
	workers sync.WaitGroup
	// futures is held by each call that waits for the library, which answers none after its shutdown.
	futures *semaphore.Weighted
}

// Start runs a server on what its disk holds.
func Start(config Config) (*Server, error) {
	s := &Server{config: config, started: make(chan struct{}), campaigns: make(chan struct{}), futures: semaphore.NewWeighted(math.MaxInt64)}
	s.disk = &haltingDisk{Disk: config.Disk, halt: config.Halt, seconds: config.LogWrites}
	cached, err := raft.NewLogCache(cachedEntries, s.disk)
	if err != nil {
		return nil, err
	}
	s.log = &earlyLog{LogStore: cached, StableStore: s.disk, leadsOthers: s.leadsOthers}
	s.life, s.end = context.WithCancel(context.Background())
	if err := s.startRaft(); err != nil {
		s.disconnect()
		return nil, err
	}
	close(s.started)
	s.setLeader(&Leader{})
	s.workers.Go(s.followLeader)
	if s.transport != nil {
		s.workers.Go(inbox{s}.serve)
	}
	if members := s.Members(); len(members) == 1 && members[0].ID == config.ID {
		// Lowering the timeout is the only way to make the library campaign at once.
		sooner := s.raft.ReloadableConfig()
		sooner.HeartbeatTimeout--
		if err := s.raft.ReloadConfig(sooner); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

func (s *Server) startRaft() (err error) {
	config := raft.DefaultConfig()
	config.LocalID, config.Logger, config.NoLegacyTelemetry = raft.ServerID(s.config.ID), s.config.Logger.Named("raft"), true
	// The library's timers are a fallback for succession.go, so they run out later.
	config.HeartbeatTimeout = s.config.ElectionTimeout + s.config.ElectionTimeout/4
	config.ElectionTimeout, config.LeaderLeaseTimeout = config.HeartbeatTimeout, s.config.ElectionTimeout
	config.MaxAppendEntries, config.ShutdownOnRemove = entriesPerMessage, false
	config.BatchApplyCh = true                // So that the entries of one proposal are one write.
	config.SnapshotThreshold = math.MaxUint64 // Only Server.Snapshot takes one.

	var via raft.Transport
	if s.config.Network == nil {
		_, via = raft.NewInmemTransport(raft.ServerAddress(s.config.ID))
	} else {
		s.transport = newTransport(s, config.Logger)
		via = s.transport
	}
	// A crash may have come between storing a snapshot and dropping the entries that it overrules. The library must not read those
	// entries.
	if stored, err := s.disk.List(); err != nil {
		return err
	} else if len(stored) > 0 {
		if err := dropOverruled(s.log, stored[0]); err != nil {
			return err
		}
	}
	defer func() {
		if cause := recover(); cause != nil { // A panic would kill a driver that embeds the server.
			err = &DamageError{Cause: fmt.Errorf("it is damaged or incomplete, or its snapshot is missing: %v", cause)}
		}
	}()
	if s.raft, err = raft.NewRaft(config, machine{s.config.Machine, s.log, s.disk}, s.log, s.log, haltingSnapshots{s.disk}, via); err != nil {
		return fmt.Errorf("cannot start Raft: %w", err)
	}
	return nil
}

func (s *Server) disconnect() {
	s.end()
	if s.transport != nil {
		_ = s.transport.Close()
	}
}

// Close stops the server, with no handover. It leaves the disk open. Call it once.
func (s *Server) Close() error {
	s.disconnect() // First, or the library would wait for its calls to silent servers.
	_ = s.futures.Acquire(context.Background(), math.MaxInt64)
	s.workers.Wait()
	err := s.raft.Shutdown().Error()
	_ = s.log.settle() // Its failure has halted the server.
	return err
}

// await runs something that waits for one of the library's futures.
func (s *Server) await(do func() error) error {
	if !s.futures.TryAcquire(1) {
		return ErrNotLeader
	}
	defer s.futures.Release(1)
	if err := do(); !errors.Is(err, raft.ErrNotLeader) {
		return err
	}
	return ErrNotLeader
}

// Propose appends an entry, and gives what the state machine made of it. Any padding follows it as further entries.
func (s *Server) Propose(entry []byte, padding ...[]byte) (result any, err error) {
	s.proposals.Add(1)
	defer s.proposals.Add(-1)
	if s.handingOver.Load() {
		return nil, ErrNotLeader
	}
	err = s.await(func() error {
		future := s.raft.Apply(entry, 0)
		last := future
		for _, data := range padding {
			last = s.raft.Apply(data, 0)
		}
		_ = last.Error() // Only the entry's own outcome counts.
		if err := future.Error(); err != nil {
			return err
		}
		result = future.Response()
		err, _ := result.(error)
		return err
	})
	return result, err
}

// Snapshot replaces the applied entries with a snapshot, except for the last keepEntries.
func (s *Server) Snapshot(keepEntries uint64) error {
	config := s.raft.ReloadableConfig()
	config.TrailingLogs = keepEntries
	return s.await(func() error { return errors.Join(s.raft.ReloadConfig(config), s.raft.Snapshot().Error()) })
}

// Member is a server that gets the log.
type Member struct {
	ID    string
	Voter bool
}

// Members are those of the last change in this server's log, committed or not.
func (s *Server) Members() (members []Member) {
	for _, server := range s.raft.GetConfiguration().Configuration().Servers {
		members = append(members, Member{ID: string(server.ID), Voter: server.Suffrage == raft.Voter})
	}
	return members
}

func (s *Server) voters() (ids []string) {
	for _, member := range s.Members() {
		if member.Voter {
			ids = append(ids, member.ID)
		}
	}
	return ids
}

func (s *Server) leadsOthers() bool {
	<-s.started
	return s.Leads() && slices.ContainsFunc(s.voters(), func(id string) bool { return id != s.config.ID })
}

// SetMember adds a server, or gives it a vote. A server's Raft address is its id, so the log names no host.
func (s *Server) SetMember(m Member) error {
	add := s.raft.AddNonvoter
	if m.Voter {
		add = s.raft.AddVoter
	}
	return s.await(func() error {
		return add(raft.ServerID(m.ID), raft.ServerAddress(m.ID), 0, s.config.ElectionTimeout).Error()
	})
}

// RemoveMember removes a server, which must not be this one.
func (s *Server) RemoveMember(id string) error {
	return s.await(func() error { return s.raft.RemoveServer(raft.ServerID(id), 0, s.config.ElectionTimeout).Error() })
}

// Leads tells whether this server believes that it leads. Only a proposal proves it.
func (s *Server) Leads() bool {
	return s.raft.State() == raft.Leader
}

// Status is a server's role, term and position in the log.
type Status struct {
	Role                              gavelv1.Role
	Term, AppliedIndex, SnapshotIndex uint64
	// LastTerm and LastIndex are the end of the log, or of the snapshot if that is later.
	LastTerm, LastIndex uint64
}

// Status reads the library's statistics, since nothing else tells the last entry's term.
func (s *Server) Status() Status {
	stats := s.raft.Stats()
	number := func(name string) uint64 {
		value, _ := strconv.ParseUint(stats[name], 10, 64)
		return value
	}
	status := Status{
		Role: gavelv1.Role_ROLE_FOLLOWER, Term: number("term"), AppliedIndex: number("applied_index"), SnapshotIndex: number("last_snapshot_index"),
		LastTerm: number("last_log_term"), LastIndex: number("last_log_index"),
	}
	if status.SnapshotIndex > status.LastIndex {
		status.LastTerm, status.LastIndex = number("last_snapshot_term"), status.SnapshotIndex
	}
	switch stats["state"] {
	case raft.Leader.String():
		status.Role = gavelv1.Role_ROLE_LEADER
	case raft.Candidate.String():
		status.Role = gavelv1.Role_ROLE_CANDIDATE
	}
	return status
}

// CaughtUp tells whether this server has applied nearly all that it knows to be committed.
func (s *Server) CaughtUp() bool {
	committed := s.raft.LastIndex()
	if !s.Leads() && s.transport != nil {
		committed = s.transport.leaderCommit.Load()
	}
	return committed > 0 && s.raft.AppliedIndex()+maxLag >= committed
}

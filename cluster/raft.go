package cluster

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/gavel/gavel/transport"
)

const (
	// Entries are large, so a few fill a message or a cache.
	entriesPerMessage = 12 * (1 + paddingEntries)
	cachedEntries     = 24 * (1 + paddingEntries)

	compactionCheckInterval = 250 * time.Millisecond
	// stalledAfter is how many election timeouts a leader may wait for its disk before it gives way.
	stalledAfter = 4
)

// startRaft runs once the node belongs to a cluster.
func (n *Node) startRaft() error {
	logger := n.config.Logger.Named("raft")
	config := raft.DefaultConfig()
	config.LocalID, config.Logger, config.NoLegacyTelemetry = raft.ServerID(n.id), logger, true
	// A little long at first: lowering it is the only way to make Raft campaign at once. See below.
	config.HeartbeatTimeout, config.ElectionTimeout = n.raftTimeout()+1, n.raftTimeout()+1
	config.LeaderLeaseTimeout = n.config.ElectionTimeout
	config.MaxAppendEntries, config.ShutdownOnRemove = entriesPerMessage, false
	config.BatchApplyCh = true                // So that an entry and its padding are one write.
	config.SnapshotThreshold = math.MaxUint64 // Raft counts entries. compactLog counts bytes.

	disk := &store{database: n.dir.store, halt: n.halt, seconds: n.metrics.logWrites}
	cached, err := raft.NewLogCache(cachedEntries, disk)
	if err != nil {
		return err
	}
	n.log = &overlapped{LogStore: cached, StableStore: disk, leadsOthers: n.leadsOthers}
	if n.ports == nil {
		_, n.raftTransport = raft.NewInmemTransport(raft.ServerAddress(n.id))
	} else {
		n.raftLink = transport.NewRaft(transport.RaftConfig{
			Listener: n.ports.raft, ID: n.id, ClusterID: n.dir.identity.GetClusterId(), Credentials: n.credentials, Logger: logger,
			Resolve:  func(id string) string { return n.peers.get(id).GetRaftAddress() },
			Progress: n.progress, AwaitStored: n.log.await, Supports: n.supports,
			Stalled: func() bool { return disk.failed() || disk.appendingFor()/stalledAfter > n.config.ElectionTimeout },
		})
		n.raftTransport = n.raftLink
	}
	r, err := n.newRaft(config, disk)
	if err != nil {
		return fmt.Errorf("cannot start Raft: %w", err)
	}
	n.raft.Store(r)

	servers := configuredServers(r)
	alone := len(servers) == 1 && string(servers[0].ID) == n.id
	if n.ports == nil && !alone {
		return errors.New("it belongs to a cluster of several servers, so the node needs an API address to bind")
	}
	if n.config.Expect > 1 && n.dir.identity.GetSolitary() {
		// Three such servers would be three clusters behind one list of addresses.
		return fmt.Errorf("it was founded as a cluster of one, and cannot become one of the %d expected: expect none, or give a new directory", n.config.Expect)
	}
	if alone {
		sooner := r.ReloadableConfig()
		sooner.HeartbeatTimeout = n.raftTimeout()
		if err := r.ReloadConfig(sooner); err != nil {
			return err
		}
	}
	n.workers.Go(func() { n.appendEntries(r) })
	n.workers.Go(func() { n.followLeader(r) })
	n.workers.Go(func() { every(n.life, compactionCheckInterval, func() { n.compactLog(r) }) })
	return nil
}

// newRaft returns as an error Raft's panic over a gap before the log, which would kill a driver that embeds the node.
func (n *Node) newRaft(config *raft.Config, disk *store) (_ *raft.Raft, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = unusable(databaseFile+" or "+snapshotsDir, fmt.Errorf("it is damaged or incomplete: %v", cause))
		}
	}()
	snapshots := haltingSnapshots{SnapshotStore: n.dir.snapshots, store: disk, dir: filepath.Join(n.config.DataDir, snapshotsDir)}
	return raft.NewRaft(config, pruningMachine{FSM: n.machine, logs: n.log, store: disk}, n.log, n.log, snapshots, n.raftTransport)
}

func (n *Node) progress() (applied, term uint64) {
	if r := n.raft.Load(); r != nil {
		// Should Raft lose track of its newest snapshot, the lower figure lets the leader send another.
		return min(r.AppliedIndex(), r.LastIndex()), r.CurrentTerm()
	}
	return 0, 0
}

func (n *Node) leadsOthers() bool {
	r := n.raft.Load()
	return r != nil && r.State() == raft.Leader && slices.ContainsFunc(votersOf(r), func(id string) bool { return id != n.id })
}

func votersOf(r *raft.Raft) (ids []string) {
	for _, server := range configuredServers(r) {
		if server.Suffrage == raft.Voter {
			ids = append(ids, string(server.ID))
		}
	}
	return ids
}

func configuredServers(r *raft.Raft) []raft.Server {
	return r.GetConfiguration().Configuration().Servers
}

// compactLog takes a snapshot once the log has outgrown the state, which bounds both the disk that the log takes and
// the share of time spent on snapshots.
func (n *Node) compactLog(r *raft.Raft) {
	stateBytes, log := n.machine.sizes()
	if log.bytes < max(n.config.SnapshotBytes, stateBytes) {
		return
	}
	// Keep the last quarter, so that a follower that is a little behind needs no snapshot.
	config := r.ReloadableConfig()
	config.TrailingLogs = uint64(log.entries / 4)
	if err := errors.Join(r.ReloadConfig(config), r.Snapshot().Error()); err != nil && n.life.Err() == nil {
		n.config.Logger.Warn("a snapshot was not taken, so the log stays until the next", "dir", n.config.DataDir, "error", err)
	}
}

func every(ctx context.Context, interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			do()
		}
	}
}

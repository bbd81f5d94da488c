package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gavel/gavel/cluster/internal/consensus"
	"github.com/gavel/gavel/cluster/internal/leases"
	"github.com/gavel/gavel/cluster/internal/liveness"
	"github.com/gavel/gavel/cluster/internal/members"
	"github.com/gavel/gavel/cluster/internal/replica"
	"github.com/gavel/gavel/internal/wire"
	"github.com/gavel/gavel/transport"
)

// member is the parts that run once a node belongs to a cluster.
type member struct {
	raft    *consensus.Server
	log     *replica.Proposer
	members *members.Manager
}

func (n *Node) startMember() error {
	config, id := n.config, n.directory.Self.GetId()
	var network consensus.Network
	if n.ports.raft != nil {
		network = transport.NewPeers(transport.PeersConfig{
			Listener: n.ports.raft, Dial: n.ports.dial, ID: id, ClusterID: n.joiner.ClusterID(), Credentials: n.credentials,
			Resolve: func(id string) string { return n.directory.Get(id).GetRaftAddress() },
		})
	}
	raft, err := consensus.Start(consensus.Config{
		ID: id, Disk: n.dir, Network: network, Machine: n.state, ElectionTimeout: config.ElectionTimeout,
		Halt: n.halt, LogWrites: n.metrics.logWrites, Logger: config.Logger,
	})
	if err != nil {
		return err
	}
	m := &member{raft: raft, log: replica.NewProposer(replica.ProposerConfig{Raft: raft, State: n.state, Clock: config.Clock, QuotaBytes: config.QuotaBytes})}
	m.members = members.NewManager(members.Config{Raft: raft, Log: m.log, Directory: n.directory, ElectionTimeout: config.ElectionTimeout, Logger: config.Logger})
	n.member.Store(m)

	if servers := raft.Members(); network == nil && (len(servers) != 1 || servers[0].ID != id) {
		return errors.New("it belongs to a cluster of several servers, so the node needs an API address to bind")
	} else if config.Expect > 1 && n.dir.Identity.GetSolitary() {
		// Three such servers would be three clusters behind one list of addresses.
		return fmt.Errorf("it was founded as a cluster of one, and cannot become one of the %d expected servers: leave out --expect, or give a new directory", config.Expect)
	}
	n.workers.Go(func() { m.log.Run(n.life) })
	n.workers.Go(func() {
		n.state.CompactLog(n.life, raft, config.SnapshotBytes, config.Logger.With("dir", config.DataDir))
	})
	n.workers.Go(func() { n.followLeader(m) })
	return nil
}

// leaderView is who leads, and at which address.
type leaderView struct {
	transport.Leader
	end context.CancelFunc
	// leases and detector are nil unless this node leads.
	leases   *leases.Timer
	detector *liveness.Detector
	// levelChecked is closed once this node, as leader, has tried to raise the feature level.
	levelChecked chan struct{}
}

func (n *Node) setLeader(view *leaderView) {
	view.Tenure, view.end = context.WithCancel(n.life)
	if former := n.leader.Swap(view); former != nil {
		former.end()
	}
}

func (n *Node) followLeader(m *member) {
	for known := (*consensus.Leader)(nil); n.life.Err() == nil; {
		leader, view := m.raft.Leader(), &leaderView{}
		if view.Term, view.Self = leader.Term, leader.ID == n.directory.Self.GetId(); !view.Self {
			view.Address = n.directory.Get(leader.ID).GetApiAddress()
		}
		if leader != known || view.Address != n.leader.Load().Address {
			if view.Self {
				n.lead(m, view)
			} else {
				n.setLeader(view)
			}
			if known = leader; leader.ID != "" {
				n.metrics.leaderChanges.Inc()
			}
		}
		select {
		case <-n.life.Done():
		case <-leader.Tenure.Done():
		case <-n.directory.Moved:
		}
	}
}

// lead starts the leader's duties, which end with its tenure.
func (n *Node) lead(m *member, view *leaderView) {
	config := n.config
	view.leases = leases.NewTimer(m.log, config.ElectionTimeout)
	view.detector = &liveness.Detector{
		Reports: n.agents, Log: m.log, Pool: n.directory.Pool(), LostAfter: config.LostAfter, SilentLostAfter: config.SilentLostAfter, Logger: config.Logger,
		Witnesses: liveness.Witnesses{Raft: m.raft, Directory: n.directory, Remote: wire.NewRemoteVia(n.ports.dial, n.credentials), Timeout: max(time.Second, 2*config.ElectionTimeout)},
	}
	view.levelChecked = make(chan struct{})
	n.setLeader(view)
	tendMembers := func(tenure context.Context) {
		m.members.RaiseLevelFirst(tenure)
		close(view.levelChecked)
		m.members.Tend(tenure)
	}
	retention := replica.Retention{Finished: config.KeepFinished, Abandoned: config.KeepAbandoned, Hosts: config.KeepHosts}
	for _, duty := range []func(context.Context){
		view.leases.Run, view.detector.Run, tendMembers, m.log.MeetDeadlines, func(tenure context.Context) { m.log.ReportElapsedTime(tenure, retention) },
	} {
		n.workers.Go(func() { duty(view.Tenure) })
	}
}

package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/wire"
)

const (
	surveyTimeout   = 2 * time.Second
	joiningInterval = 100 * time.Millisecond
	rejoinInterval  = 2 * time.Second
)

// keepJoined finds the node a cluster if it has none, and then keeps it in that cluster's gossip: memberlist alone
// never heals a long partition.
func (n *Node) keepJoined() {
	remote := wire.NewRemoteFrom(n.ports.ip())
	defer remote.Close()
	pauses := backoff.ExponentialBackOff{InitialInterval: joiningInterval / 4, MaxInterval: rejoinInterval, Multiplier: 1.5, RandomizationFactor: 0.2}
	n.troubles = map[string]string{}
	for surveyed := false; ; surveyed = true {
		pause, err := joiningInterval, error(nil)
		if self := n.Status(); self.GetClusterId() == "" {
			err = n.seekCluster(self, n.survey(remote, self))
		} else {
			pause = pauses.NextBackOff()
			n.agents.forgetSilent(n.pool.Load())
			if !surveyed || self.GetLeader() == "" || slices.ContainsFunc(self.GetMembers(), func(m *gavelv1.Member) bool { return !m.GetAlive() }) {
				n.survey(remote, self)
			}
		}
		if err == nil {
			err = n.savePeers()
		}
		if err != nil {
			n.halt(err)
		}
		select {
		case <-n.life.Done():
			return
		case <-time.After(pause):
		}
	}
}

// survey asks every server that is named or was met for its status, and gossips with those that belong in this pool.
func (n *Node) survey(remote *wire.Remote, self *gavelv1.GetStatusResponse) survey {
	addresses := slices.Clone(n.config.Join)
	for _, peer := range n.peers.all() {
		addresses = append(addresses, peer.GetApiAddress())
	}
	slices.Sort(addresses)
	addresses = slices.Compact(addresses)

	ctx, cancel := context.WithTimeout(n.life, surveyTimeout)
	defer cancel()
	var asking sync.WaitGroup
	var mu sync.Mutex
	answers := survey{}
	for _, address := range addresses {
		asking.Go(func() {
			other, err := remote.Status(ctx, address)
			if err == nil && other.GetId() != n.id && other.GetClusterId() == self.GetClusterId() && !n.alive(n.peers.get(other.GetId())) {
				n.pool.Load().Meet(other.GetGossipAddress())
			}
			mu.Lock()
			defer mu.Unlock()
			n.warnOnce(address, self, other, err)
			answers[address] = other
		})
	}
	asking.Wait()
	return answers
}

// warnOnce logs what is wrong at an address, when that is news.
func (n *Node) warnOnce(address string, self, other *gavelv1.GetStatusResponse, err error) {
	var trouble string
	if own, its := self.GetClusterId(), other.GetClusterId(); err != nil {
		trouble = "a server does not answer"
	} else if own != "" && its != "" && its != own {
		trouble, err = "a server is of another cluster: clients that name both may use either", fmt.Errorf("%s has cluster %q, not %q", address, its, own)
	}
	if trouble != "" && trouble != n.troubles[address] && n.life.Err() == nil {
		n.config.Logger.Warn(trouble, "error", err)
	}
	n.troubles[address] = trouble
}

func (n *Node) seekCluster(self *gavelv1.GetStatusResponse, others survey) error {
	for _, peer := range n.peers.all() {
		address := peer.GetApiAddress()
		if answer := others[address]; answer != nil && answer.GetId() != peer.GetId() {
			// That server was wiped, or has moved. Whoever has its address now counts only if named, or once met.
			n.peers.forget(peer.GetId())
			return nil
		}
	}
	next := nextStep(self, others)
	switch {
	case next.join != "":
		n.config.Logger.Info("joining a cluster", "cluster", next.join)
		if err := n.settle(func() error { return n.dir.join(next.join) }); err != nil {
			return err
		}
	case next.found != nil:
		if err := n.settle(func() error { return n.foundIfUnchanged(next.found) }); err != nil || n.clusterID() == "" {
			return err
		}
	default:
		n.setJoinProblem(next.wait)
		return nil
	}
	return n.startAsMember()
}

// foundIfUnchanged runs while no status is given out. So no server can see this one both without a cluster and with
// members that it did not found with, and found a second cluster.
func (n *Node) foundIfUnchanged(voters []string) error {
	if !slices.Equal(memberIDs(&gavelv1.GetStatusResponse{Members: n.serversMet()}), voters) {
		return nil
	}
	n.config.Logger.Info("founding a cluster", "voters", voters)
	return n.dir.found(voters)
}

// settle changes the stored cluster id, and publishes it.
func (n *Node) settle(change func() error) error {
	n.membership.Lock()
	defer n.membership.Unlock()
	if err := change(); err != nil {
		return fmt.Errorf("cannot store the cluster's id: %w", err)
	}
	n.membership.clusterID = n.dir.identity.GetClusterId()
	return nil
}

func (n *Node) setJoinProblem(problem string) {
	n.membership.Lock()
	defer n.membership.Unlock()
	if n.membership.problem != problem {
		n.membership.problem = problem
		n.config.Logger.Info("no cluster yet: " + problem)
	}
}

func (n *Node) startAsMember() error {
	if n.ports != nil {
		if err := n.enterPool(); err != nil {
			return err
		}
	}
	return n.startRaft()
}

// savePeers lets a restart find the others even if the addresses to join are out of date.
func (n *Node) savePeers() error {
	known := n.peers.all()
	if slices.Equal(known, n.dir.identity.GetPeers()) {
		return nil
	}
	n.dir.identity.Peers = known
	if err := n.dir.saveIdentity(); err != nil {
		return fmt.Errorf("cannot store the other servers' addresses: %w", err)
	}
	return nil
}

package cluster

import (
	"context"
	"errors"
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
	remote := wire.NewRemoteVia(wire.DialFrom(n.ports.ip()), n.credentials)
	defer remote.Close()
	pauses := backoff.ExponentialBackOff{InitialInterval: joiningInterval / 4, MaxInterval: rejoinInterval, Multiplier: 1.5, RandomizationFactor: 0.2}
	n.troubles = map[string]string{}
	for surveyed := false; ; surveyed = true {
		pause, err := joiningInterval, error(nil)
		if self := n.Status(); self.GetClusterId() == "" {
			err = n.seekCluster(self, n.survey(remote, self))
		} else if n.dir.identity.GetUnproven() {
			err = n.proveAlone(self, n.survey(remote, self))
		} else {
			pause = pauses.NextBackOff()
			n.agents.forgetSilent(n.pool.Load())
			n.forgetRemoved(self)
			missing := len(self.GetMembers()) < len(n.config.Join) || slices.ContainsFunc(self.GetMembers(), func(m *gavelv1.Member) bool { return !m.GetAlive() })
			if !surveyed || self.GetLeader() == "" || missing {
				err = checkStillWanted(self, n.survey(remote, self))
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
	addresses := slices.Concat(n.config.Join, n.dir.identity.GetFormerAddresses())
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
			other, err := remote.Status(ctx, address, &gavelv1.GetStatusRequest{AskerId: n.id})
			if err == nil && n.pool.Load() != nil && other.GetId() != n.id && other.GetClusterId() == self.GetClusterId() && !n.alive(n.peers.get(other.GetId())) {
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

// checkStillWanted stops a server that would otherwise go on campaigning, or serving what has been replaced.
func checkStillWanted(self *gavelv1.GetStatusResponse, others survey) error {
	for address, other := range others {
		if other.GetAskerRemoved() && other.GetClusterId() == self.GetClusterId() {
			return errors.New("this server was removed from its cluster: to add it again, start it on an empty directory")
		} else if other.GetLeader() != "" && wire.Replaces(other.GetClusterId(), self.GetClusterId()) {
			return fmt.Errorf("its cluster was restored or recovered at %s, without it: to join that, set this directory aside and start on an empty one", address)
		}
	}
	return nil
}

// forgetRemoved waits until gossip has lost a server, since it would not tell of it again if the removal were undone.
func (n *Node) forgetRemoved(self *gavelv1.GetStatusResponse) {
	members := memberIDs(self)
	for _, peer := range n.peers.all() {
		if !slices.Contains(members, peer.GetId()) && !n.alive(peer) && n.machine.wasRemoved(peer.GetId()) {
			n.peers.forget(peer.GetId())
		}
	}
}

// proveAlone keeps a rebuilt cluster from starting beside the old one, or beside another copy of itself.
func (n *Node) proveAlone(self *gavelv1.GetStatusResponse, others survey) error {
	for address, other := range others {
		// A former address may have gone to an unrelated cluster. A copy of this directory has this server's id.
		rival := slices.Contains(n.config.Join, address) || wire.Lineage(other.GetClusterId()) == wire.Lineage(self.GetClusterId())
		if rival && other.GetClusterId() != "" && other.GetAddress() != self.GetAddress() {
			return fmt.Errorf("it was restored or recovered, and %s still answers for another cluster. If that is the one to keep, "+
				"set this directory aside and start on an empty one. Only if it is the one to replace, stop its servers", address)
		}
	}
	if n.life.Err() != nil { // Nobody was asked.
		return nil
	}
	n.dir.identity.Unproven, n.dir.identity.FormerAddresses = false, nil
	if err := n.dir.saveIdentity(); err != nil {
		return err
	}
	return n.startAsMember()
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
	n.membership.clusterID, n.membership.solitary = n.dir.identity.GetClusterId(), n.dir.identity.GetSolitary()
	return nil
}

func (n *Node) setJoinProblem(problem string) {
	n.membership.Lock()
	defer n.membership.Unlock()
	if n.membership.problem != problem {
		n.membership.problem = problem
		n.config.Logger.Info("no cluster yet", "cause", problem)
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
	n.membership.Lock()
	n.membership.solitary = false
	n.membership.Unlock()
	n.dir.identity.Peers, n.dir.identity.Solitary = known, false
	if err := n.dir.saveIdentity(); err != nil {
		return fmt.Errorf("cannot store the other servers' addresses: %w", err)
	}
	return nil
}

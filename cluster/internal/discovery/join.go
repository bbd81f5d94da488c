package discovery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster/internal/datadir"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/internal/wire"
)

const (
	surveyTimeout   = 2 * time.Second
	joiningInterval = 100 * time.Millisecond
	rejoinInterval  = 2 * time.Second
)

// JoinerConfig describes how a server comes to its cluster.
type JoinerConfig struct {
	Dir       *datadir.Dir
	Directory *Directory
	// Join lists API addresses.
	Join []string
	Dial wire.DialFunc
	// Status gives this server's status.
	Status     func() *gavelv1.GetStatusResponse
	WasRemoved func(id string) bool
	// StartMember is called once, when the server belongs to a cluster.
	StartMember func() error
}

// Joiner finds a cluster for a server, and keeps the server in that cluster's gossip. It is the only writer of the server's
// identity.
type Joiner struct {
	JoinerConfig
	clusterID atomic.Pointer[string]
	// troubles is what was last logged of each address.
	troubles map[string]string

	// lock guards the rest. It is a channel because it is held during a write, and testing/synctest does not advance time while a
	// goroutine waits for a mutex.
	lock chan struct{}
	// problem is why there is no cluster yet.
	problem  string
	solitary bool
}

// NewJoiner does nothing until Start.
func NewJoiner(config JoinerConfig) *Joiner {
	j := &Joiner{JoinerConfig: config, troubles: map[string]string{}, lock: make(chan struct{}, 1), problem: "starting"}
	j.publishIdentity()
	return j
}

func (j *Joiner) locked(do func()) {
	j.lock <- struct{}{}
	defer func() { <-j.lock }()
	do()
}

func (j *Joiner) publishIdentity() {
	j.clusterID.Store(new(j.Dir.Identity.GetClusterId()))
	j.solitary = j.Dir.Identity.GetSolitary()
}

// ClusterID is empty until the server has a cluster.
func (j *Joiner) ClusterID() string {
	return *j.clusterID.Load()
}

// Describe fills in a status. For a server that is joining, the members are all that it has met.
func (j *Joiner) Describe(status *gavelv1.GetStatusResponse) {
	j.locked(func() {
		if status.ClusterId, status.Solitary = j.ClusterID(), j.solitary; status.GetRole() == gavelv1.Role_ROLE_JOINING {
			status.Problem = j.problem
			for _, id := range j.Directory.met() {
				status.Members = append(status.Members, j.Directory.Describe(id))
			}
		}
	})
}

// Start does all that needs no other server.
func (j *Joiner) Start() error {
	if j.Dir.Identity.GetRebuilding() {
		return errors.New(`"gavel recover" was cut short here: run it again. If it was "gavel snapshot restore", first empty the directory`)
	}
	switch {
	case j.ClusterID() == "" && len(j.Join) == 0:
		return j.enterCluster(func() error { return j.Dir.Found([]string{j.Dir.Identity.GetId()}) })
	case j.ClusterID() == "":
		return j.Directory.enterPool("")
	case j.Dir.Identity.GetUnproven() && j.Directory.Port != nil:
		return nil // Run first looks for the cluster that this one replaces.
	}
	return j.startMember()
}

// Run goes on until the context ends, or the server must stop. It also rejoins gossip after a long network partition, which
// memberlist alone never does.
func (j *Joiner) Run(ctx context.Context) error {
	remote := wire.NewRemoteVia(j.Dial, j.Directory.Credentials)
	defer remote.Close()
	pauses := backoff.ExponentialBackOff{InitialInterval: joiningInterval / 4, MaxInterval: rejoinInterval, Multiplier: 1.5, RandomizationFactor: 0.2}
	for surveyed := false; ; surveyed = true {
		pause, err := joiningInterval, error(nil)
		if self := j.Status(); self.GetClusterId() == "" {
			err = j.seekCluster(self, j.survey(ctx, remote, self))
		} else if j.Dir.Identity.GetUnproven() {
			if others := j.survey(ctx, remote, self); ctx.Err() == nil { // Else nobody was asked.
				err = j.proveAlone(self, others)
			}
		} else {
			pause = pauses.NextBackOff()
			j.forgetRemoved(self)
			missing := len(self.GetMembers()) < len(j.Join) || slices.ContainsFunc(self.GetMembers(), func(m *gavelv1.Member) bool { return !m.GetAlive() })
			if !surveyed || self.GetLeader() == "" || missing {
				err = checkStillWanted(self, j.survey(ctx, remote, self))
			}
		}
		if err != nil {
			return err
		} else if err := j.savePeers(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
	}
}

// survey asks every server that is named or was met for its status, and gossips with those that belong in this pool.
func (j *Joiner) survey(life context.Context, remote *wire.Remote, self *gavelv1.GetStatusResponse) survey {
	addresses := slices.Concat(j.Join, j.Dir.Identity.GetFormerAddresses())
	for _, peer := range j.Directory.Others() {
		addresses = append(addresses, peer.GetApiAddress())
	}
	slices.Sort(addresses)

	ctx, cancel := context.WithTimeout(life, surveyTimeout)
	defer cancel()
	var asking sync.WaitGroup
	var mu sync.Mutex
	answers := survey{}
	for _, address := range slices.Compact(addresses) {
		asking.Go(func() {
			other, err := remote.Status(ctx, address, &gavelv1.GetStatusRequest{AskerId: self.GetId()})
			if pool := j.Directory.Pool(); err == nil && pool != nil && other.GetClusterId() == self.GetClusterId() && !j.Directory.Alive(other.GetId()) {
				pool.Meet(other.GetGossipAddress())
			}
			mu.Lock()
			defer mu.Unlock()
			if answers[address] = other; life.Err() == nil {
				j.warnOnce(address, self, other, err)
			}
		})
	}
	asking.Wait()
	return answers
}

// warnOnce logs what is wrong at an address, unless the same was logged last time.
func (j *Joiner) warnOnce(address string, self, other *gavelv1.GetStatusResponse, err error) {
	var trouble string
	if own, its := self.GetClusterId(), other.GetClusterId(); err != nil {
		trouble = "a server does not answer"
	} else if own != "" && its != "" && its != own {
		trouble, err = "a server is of another cluster: clients that name both may use either", fmt.Errorf("%s has cluster %q, not %q", address, its, own)
	}
	if trouble != "" && trouble != j.troubles[address] {
		j.Directory.Logger.Warn(trouble, "error", err)
	}
	j.troubles[address] = trouble
}

// checkStillWanted stops a server that would otherwise go on campaigning, or serving what has been replaced.
func checkStillWanted(self *gavelv1.GetStatusResponse, others survey) error {
	for address, other := range others {
		if other.GetAskerRemoved() && other.GetClusterId() == self.GetClusterId() {
			return errors.New("this server was removed from its cluster: to add it again, start it on an empty directory")
		} else if other.GetLeader() != "" && protocol.Replaces(other.GetClusterId(), self.GetClusterId()) {
			return fmt.Errorf("its cluster was restored or recovered at %s, without this server: to join the new cluster, set this directory aside and start on an empty one", address)
		}
	}
	return nil
}

// forgetRemoved waits until gossip has lost a server, since gossip would not report that server again if the removal were undone.
func (j *Joiner) forgetRemoved(self *gavelv1.GetStatusResponse) {
	members := memberIDs(self)
	for _, peer := range j.Directory.Others() {
		if id := peer.GetId(); !slices.Contains(members, id) && !j.Directory.Alive(id) && j.WasRemoved(id) {
			j.Directory.forget(id)
		}
	}
}

// proveAlone keeps a rebuilt cluster from starting beside the old one, or beside another copy of itself.
func (j *Joiner) proveAlone(self *gavelv1.GetStatusResponse, others survey) error {
	for address, other := range others {
		// A former address may have gone to an unrelated cluster. A copy of this directory has this server's id.
		rival := slices.Contains(j.Join, address) || protocol.Lineage(other.GetClusterId()) == protocol.Lineage(self.GetClusterId())
		if rival && other.GetClusterId() != "" && other.GetAddress() != self.GetAddress() {
			return fmt.Errorf("it was restored or recovered, and %s still answers for another cluster. If that is the one to keep, "+
				"set this directory aside and start on an empty one. Only if it is the one to replace, stop its servers", address)
		}
	}
	j.Dir.Identity.Unproven, j.Dir.Identity.FormerAddresses = false, nil
	if err := j.Dir.SaveIdentity(); err != nil {
		return err
	}
	return j.startMember()
}

func (j *Joiner) seekCluster(self *gavelv1.GetStatusResponse, others survey) error {
	for _, peer := range j.Directory.Others() {
		if answer := others[peer.GetApiAddress()]; answer != nil && answer.GetId() != peer.GetId() {
			// That server was wiped, or has moved. The server that now has its address counts only if it is in Join, or once gossip
			// meets it.
			j.Directory.forget(peer.GetId())
			return nil
		}
	}
	logger := j.Directory.Logger
	switch next := nextStep(self, others); {
	case next.join != "":
		logger.Info("joining a cluster", "cluster", next.join)
		return j.enterCluster(func() error { return j.Dir.Join(next.join) })
	case next.found != nil:
		return j.enterCluster(func() error {
			if !slices.Equal(j.Directory.met(), next.found) {
				return nil
			}
			logger.Info("founding a cluster", "voters", next.found)
			return j.Dir.Found(next.found)
		})
	case next.wait != j.problem:
		j.locked(func() { j.problem = next.wait })
		logger.Info("no cluster yet", "cause", next.wait)
	}
	return nil
}

// enterCluster runs a change of the stored cluster id while no status is given out. Otherwise another server could see this one with
// no cluster and with more members than it is founding with, and so found a second cluster.
func (j *Joiner) enterCluster(change func() error) (err error) {
	j.locked(func() {
		if err = change(); err == nil {
			j.publishIdentity()
		}
	})
	if err != nil {
		return fmt.Errorf("cannot store the cluster's id: %w", err)
	} else if j.ClusterID() == "" {
		return nil
	}
	return j.startMember()
}

func (j *Joiner) startMember() error {
	if err := j.Directory.enterPool(j.ClusterID()); err != nil {
		return err
	}
	return j.StartMember()
}

// savePeers lets a restart find the others even if the addresses to join are out of date.
func (j *Joiner) savePeers() error {
	known := j.Directory.Others()
	if slices.Equal(known, j.Dir.Identity.GetPeers()) {
		return nil
	}
	j.Dir.Identity.Peers, j.Dir.Identity.Solitary = known, false
	j.locked(j.publishIdentity)
	if err := j.Dir.SaveIdentity(); err != nil {
		return fmt.Errorf("cannot store the other servers' addresses: %w", err)
	}
	return nil
}

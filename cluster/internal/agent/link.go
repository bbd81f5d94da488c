package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/gossip"
	"github.com/gavel/gavel/internal/wire"
)

const (
	firstJoinInterval = 100 * time.Millisecond
	rejoinInterval    = 2 * time.Second
	surveyTimeout     = time.Second
)

// link carries an agent's report to the servers, in two ways: straight to each, which is quick, and in the agent's gossip metadata,
// which other members keep and pass on, even to a server that the agent cannot reach.
type link struct {
	Config
	report *report
	// gossipOnly lets a test see the slower way alone.
	gossipOnly atomic.Bool

	mu   sync.Mutex
	pool *gossip.Pool
	// servers is by id, and keeps even the servers that gossip considers dead.
	servers map[string]gossip.Member
	sending sync.WaitGroup
	// announcing is a lock that keeps an older report from overtaking a newer one. It is a channel because testing/synctest does not
	// advance time while a goroutine waits for a mutex.
	announcing chan struct{}
}

func (l *link) current() (pool *gossip.Pool, servers []gossip.Member) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pool, slices.Collect(maps.Values(l.servers))
}

// spread starts to send the report, without waiting.
func (l *link) spread() {
	l.mu.Lock()
	defer l.mu.Unlock()
	pool, message := l.pool, l.report.encode()
	if pool == nil {
		return
	}
	for _, server := range l.servers {
		if !l.gossipOnly.Load() {
			l.sending.Go(func() { _ = pool.Send(server, message) }) // Gossip and the repeats make up for a failure.
		}
	}
	l.sending.Go(func() {
		l.announcing <- struct{}{}
		defer func() { <-l.announcing }()
		if err := pool.Announce(l.report.encode()); err != nil {
			l.Logger.Error("cannot gossip about this host", "error", err)
		}
	})
}

func (l *link) leave(how func(*gossip.Pool)) {
	l.mu.Lock()
	pool := l.pool
	l.pool = nil
	l.mu.Unlock()
	l.sending.Wait()
	if pool != nil {
		how(pool)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.servers)
}

func (l *link) close(how func(*gossip.Pool)) {
	l.leave(how)
	l.Port.Close()
}

// repeat sends the report again, which also shows the leader that the agent is alive.
func (l *link) repeat() {
	pool, servers := l.current()
	for _, server := range servers {
		if pool != nil && !l.gossipOnly.Load() {
			pool.SendPacket(server, l.report.encode())
		}
	}
}

// keepJoined joins the servers' gossip. It also rejoins after a long network partition, which memberlist alone never does.
func (l *link) keepJoined(life context.Context) {
	remote := wire.NewRemoteVia(l.Dial, l.Credentials)
	defer remote.Close()
	var logged string
	for pause := firstJoinInterval; life.Err() == nil; pause = min(2*pause, rejoinInterval) {
		pool, servers := l.current()
		alive := 0
		for _, server := range servers {
			if pool.Has(server.Name) {
				alive++
			}
		}
		if alive < len(l.Join) {
			err := l.rejoin(life, remote, alive > 0)
			if problem := fmt.Sprint(err); problem != logged && life.Err() == nil {
				if logged = problem; err != nil {
					l.Logger.Warn("cannot join the cluster; still trying", "error", err)
				} else {
					l.Logger.Info("joined the cluster")
				}
			}
		}
		select {
		case <-life.Done():
		case <-time.After(pause):
		}
	}
}

// survey gives the answers of the servers that have a cluster.
func (l *link) survey(ctx context.Context, remote *wire.Remote, request *gavelv1.GetStatusRequest) ([]*gavelv1.GetStatusResponse, []error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	answers, failures := make([]*gavelv1.GetStatusResponse, len(l.Join)), make([]error, len(l.Join))
	var asking sync.WaitGroup
	for i, address := range l.Join {
		asking.Go(func() { answers[i], failures[i] = remote.Status(ctx, address, request) })
	}
	asking.Wait()
	return slices.DeleteFunc(answers, func(s *gavelv1.GetStatusResponse) bool { return s.GetClusterId() == "" }), failures
}

func (l *link) rejoin(life context.Context, remote *wire.Remote, connected bool) error {
	answers, failures := l.survey(life, remote, nil)
	pool, _ := l.current()
	inPool := func(s *gavelv1.GetStatusResponse) bool { return pool != nil && s.GetClusterId() == pool.ClusterID() }
	if !connected && !slices.ContainsFunc(answers, inPool) {
		if len(answers) == 0 {
			return errors.Join(append(failures, errors.New("no server that has a cluster answers"))...)
		}
		var err error
		if pool, err = l.enter(answers); err != nil {
			return err
		}
	}
	for _, server := range answers {
		if inPool(server) && !pool.Has(l.server(server.GetId()).Name) {
			pool.Meet(server.GetGossipAddress())
		}
	}
	if _, servers := l.current(); !slices.ContainsFunc(servers, func(s gossip.Member) bool { return pool.Has(s.Name) }) {
		return errors.New("the servers' API answers, but their gossip ports do not, or have another gossip key")
	}
	return nil
}

// enter joins the gossip pool of the servers that answered, either for the first time, or because a new cluster has their addresses.
func (l *link) enter(servers []*gavelv1.GetStatusResponse) (*gossip.Pool, error) {
	for _, server := range servers {
		address, _ := netip.ParseAddrPort(server.GetGossipAddress())
		if server.GetClusterId() != servers[0].GetClusterId() {
			return nil, fmt.Errorf("%s and %s are of different clusters", servers[0].GetAddress(), server.GetAddress())
		} else if l.Port.Address.IP.IsLoopback() && !address.Addr().IsLoopback() {
			return nil, fmt.Errorf("the agent listens on loopback, where the server at %s cannot reach it: bind another address", address)
		}
	}
	l.leave((*gossip.Pool).Stop)
	pool, err := gossip.Enter(gossip.Config{
		Port: l.Port, ClusterID: servers[0].GetClusterId(), Name: l.report.name(), Meta: l.report.encode(), Keys: l.Credentials.GossipKeys(),
		OnAlive: l.heardOf, Logger: l.Logger,
	})
	l.mu.Lock()
	l.pool = pool
	l.mu.Unlock()
	l.spread() // The report may have changed meanwhile.
	return pool, err
}

func (l *link) heardOf(member gossip.Member) {
	if peer := member.Server(); peer != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		if peer.GetBoot() >= l.servers[peer.GetId()].Server().GetBoot() {
			l.servers[peer.GetId()] = member
		}
	}
}

func (l *link) server(id string) gossip.Member {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.servers[id]
}

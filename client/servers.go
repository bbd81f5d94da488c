package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/wire"
)

const (
	// A try outlasts a server's own wait for a leader, so that its explanation arrives. Each time-out doubles it,
	// so that a slow cluster still gets through.
	firstTryTimeout = 3 * time.Second
	maxTryTimeout   = 24 * time.Second
	// The leader's address may be unreachable from here. Once it has failed, let a follower forward for a while.
	avoidFor = 30 * time.Second

	manageWait   = 5 * time.Second
	snapshotWait = time.Hour

	firstWarningAfter = 3 * time.Second
	warningInterval   = 30 * time.Second
)

// servers is the Backend for a remote cluster. It picks the server for each try.
type servers struct {
	remote    *wire.Remote
	addresses []string
	logger    hclog.Logger

	mu         sync.Mutex
	clusterID  string
	turn       int
	target     string
	tryTimeout time.Duration
	avoided    string
	avoidUntil time.Time
	// warnAt is zero while calls are answered.
	warnAt time.Time
}

func newServers(config Config) (*servers, error) {
	addresses, logger := config.Servers, cmp.Or(config.Logger, hclog.NewNullLogger())
	if len(addresses) == 0 {
		return nil, errors.New("no servers were given")
	}
	for _, address := range addresses {
		if _, _, err := wire.SplitAddress(address); err != nil {
			return nil, err
		}
	}
	store, err := credentials.Open(config.Credentials, credentials.Client, logger)
	if err != nil {
		return nil, err
	}
	return &servers{
		remote: wire.NewRemote(store), addresses: slices.Clone(addresses), logger: logger,
		target: addresses[0], tryTimeout: firstTryTimeout,
	}, nil
}

func (s *servers) ClusterID() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clusterID
}

func (s *servers) Batch(ctx context.Context, calls []*gavelv1.Call) (results []*gavelv1.Result, err error) {
	err = s.try(ctx, fsm.Wait(calls[0]), func(ctx context.Context, to wire.Target) (origin wire.Origin, err error) {
		results, origin, err = s.remote.Batch(ctx, to, calls)
		return origin, err
	})
	return results, err
}

func (s *servers) Manage(ctx context.Context, request proto.Message) (response proto.Message, err error) {
	err = s.try(ctx, manageWait, func(ctx context.Context, to wire.Target) (origin wire.Origin, err error) {
		response, origin, err = s.remote.Manage(ctx, to, request)
		return origin, err
	})
	return response, err
}

func (s *servers) Snapshot(ctx context.Context, into io.Writer) error {
	return s.try(ctx, snapshotWait, func(ctx context.Context, to wire.Target) (wire.Origin, error) {
		return s.remote.Snapshot(ctx, to, into)
	})
}

// try gives a request the time that it may wait at the server, on top of the usual.
func (s *servers) try(ctx context.Context, wait time.Duration, send func(context.Context, wire.Target) (wire.Origin, error)) error {
	s.mu.Lock()
	to, timeout := wire.Target{Address: s.target, ClusterID: s.clusterID}, s.tryTimeout
	s.mu.Unlock()

	try, cancel := context.WithTimeout(ctx, timeout+wait)
	defer cancel()
	origin, err := send(try, to)
	if err == nil {
		err = s.answered(to.Address, origin)
	}
	if err != nil && ctx.Err() == nil {
		s.failed(to.Address, err, try.Err() != nil)
	}
	return err
}

func (s *servers) answered(target string, reply wire.Origin) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clusterID != "" && s.clusterID != reply.ClusterID && !wire.Replaces(reply.ClusterID, s.clusterID) { // Two first tries raced.
		return fmt.Errorf("%s is of cluster %q, not of cluster %q", target, reply.ClusterID, s.clusterID)
	}
	s.clusterID, s.tryTimeout, s.warnAt = reply.ClusterID, firstTryTimeout, time.Time{}
	if reply.Leader != "" && (reply.Leader != s.avoided || time.Now().After(s.avoidUntil)) {
		s.target = reply.Leader
	}
	return nil
}

func (s *servers) failed(target string, err error, timedOut bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if s.warnAt.IsZero() {
		s.warnAt = now.Add(firstWarningAfter)
	} else if now.After(s.warnAt) {
		s.logger.Warn("Gavel is not answering; still trying", "error", err)
		s.warnAt = now.Add(warningInterval)
	}
	if target != s.target {
		return // Another try has already moved on.
	}
	if timedOut {
		s.tryTimeout = min(2*s.tryTimeout, maxTryTimeout)
	}
	s.avoided, s.avoidUntil = target, now.Add(avoidFor)
	for range s.addresses {
		s.turn = (s.turn + 1) % len(s.addresses)
		if s.target = s.addresses[s.turn]; s.target != target {
			break
		}
	}
}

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
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/internal/wire"
)

const (
	// A try lasts longer than a server's own wait for a leader, so that the server's explanation arrives. Each time-out
	// doubles the limit, so that a slow cluster can still answer.
	firstTryTimeout = 3 * time.Second
	maxTryTimeout   = 24 * time.Second
	// The leader's address may be unreachable from here. Once that address has failed, let a follower forward for a while.
	avoidFor = 30 * time.Second

	// After this long without an answer, a client asks the other servers whether there is a new leader.
	silenceBeforeAsking = 200 * time.Millisecond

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

	mu        sync.Mutex
	clusterID string
	turn      int
	target    string
	// term is the Raft term of the newest leader that the client has heard of. reign is cancelled when a newer leader
	// replaces the target.
	term       uint64
	reign      context.Context
	endReign   context.CancelFunc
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
	if config.Dial == nil {
		config.Dial = wire.DialFrom(nil)
	}
	s := &servers{
		remote: wire.NewRemoteVia(config.Dial, store), addresses: slices.Clone(addresses), logger: logger,
		target: addresses[0], tryTimeout: firstTryTimeout,
	}
	s.reign, s.endReign = context.WithCancel(context.Background())
	return s, nil
}

func (s *servers) ClusterID() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clusterID
}

func (s *servers) Batch(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
	return s.tryCalls(ctx, calls, s.remote.Batch)
}

// stream is Batch for valid calls that do not wait.
func (s *servers) stream(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
	return s.tryCalls(ctx, calls, s.remote.Stream)
}

type sender func(context.Context, wire.Target, []*gavelv1.Call) ([]*gavelv1.Result, wire.Origin, error)

func (s *servers) tryCalls(ctx context.Context, calls []*gavelv1.Call, send sender) (results []*gavelv1.Result, err error) {
	wait := fsm.Wait(calls[0])
	err = s.try(ctx, wait, true, func(ctx context.Context, to wire.Target) (origin wire.Origin, err error) {
		defer time.AfterFunc(wait+silenceBeforeAsking, func() { s.askOthers(ctx, to) }).Stop()
		if results, origin, err = send(ctx, to, calls); wire.Broke(err) && ctx.Err() == nil {
			// Only the connection may have broken, so try this server again: the next server might not answer at all.
			results, origin, err = send(ctx, to, calls)
		}
		return origin, err
	})
	return results, err
}

// askOthers looks for the successor of a server that is silent. An empty batch is answered once there is a working leader.
func (s *servers) askOthers(ctx context.Context, silent wire.Target) {
	for _, address := range s.addresses {
		if address == silent.Address {
			continue
		}
		go func() {
			for pause := silenceBeforeAsking; ctx.Err() == nil; pause *= 2 {
				if _, origin, err := s.remote.Batch(ctx, wire.Target{Address: address, ClusterID: silent.ClusterID}, nil); err == nil {
					s.mu.Lock()
					if s.clusterID == "" || s.clusterID == origin.ClusterID { // Two clusters' terms do not compare.
						s.follow(address, origin)
					}
					s.mu.Unlock()
				}
				select {
				case <-ctx.Done():
				case <-time.After(pause):
				}
			}
		}()
	}
}

// follow moves on to a new leader, and ends the tries that are waiting for the former one. The caller holds the lock.
func (s *servers) follow(from string, reply wire.Origin) {
	if reply.Term <= s.term {
		return
	}
	former := s.target
	if s.term, s.target = reply.Term, from; s.mayFollow(reply.Leader) {
		s.target = reply.Leader
	}
	if s.target != former {
		s.endReign()
		s.reign, s.endReign = context.WithCancel(context.Background())
	}
}

func (s *servers) mayFollow(leader string) bool {
	return leader != "" && (leader != s.avoided || time.Now().After(s.avoidUntil))
}

func (s *servers) Manage(ctx context.Context, request proto.Message) (response proto.Message, err error) {
	err = s.try(ctx, manageWait, false, func(ctx context.Context, to wire.Target) (origin wire.Origin, err error) {
		response, origin, err = s.remote.Manage(ctx, to, request)
		return origin, err
	})
	return response, err
}

func (s *servers) Snapshot(ctx context.Context, into io.Writer) error {
	return s.try(ctx, snapshotWait, false, func(ctx context.Context, to wire.Target) (wire.Origin, error) {
		return s.remote.Snapshot(ctx, to, into)
	})
}

// try sends a request once. Its timeout is the usual one plus wait, which is how long the request may block at the
// server. A movable request ends as soon as another server is known to lead.
func (s *servers) try(ctx context.Context, wait time.Duration, movable bool, send func(context.Context, wire.Target) (wire.Origin, error)) error {
	s.mu.Lock()
	to, timeout, reign := wire.Target{Address: s.target, ClusterID: s.clusterID}, s.tryTimeout, s.reign
	s.mu.Unlock()

	try, cancel := context.WithTimeout(ctx, timeout+wait)
	defer cancel()
	if movable {
		defer context.AfterFunc(reign, cancel)()
	}
	origin, err := send(try, to)
	if err == nil {
		err = s.answered(to.Address, origin)
	} else if ctx.Err() == nil && errors.Is(try.Err(), context.Canceled) {
		return errNewLeader
	}
	if err != nil && ctx.Err() == nil {
		s.failed(to.Address, err, try.Err() != nil)
	}
	return err
}

func (s *servers) answered(target string, reply wire.Origin) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clusterID != "" && s.clusterID != reply.ClusterID && !protocol.Replaces(reply.ClusterID, s.clusterID) { // Two first tries raced.
		return fmt.Errorf("%s is of cluster %q, not of cluster %q", target, reply.ClusterID, s.clusterID)
	}
	if s.clusterID != reply.ClusterID {
		s.clusterID, s.term = reply.ClusterID, reply.Term
	}
	s.tryTimeout, s.warnAt = firstTryTimeout, time.Time{}
	if s.follow(target, reply); reply.Term == s.term && s.mayFollow(reply.Leader) {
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

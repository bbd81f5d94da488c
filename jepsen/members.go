package jepsen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
)

const (
	settleTry = 5 * time.Second
	maxVoters = 7
)

func (c *Cluster) asOperator(do func(*client.Client) error) error {
	operator, err := client.New(client.Config{Servers: c.Addresses(), Credentials: c.Credentials()})
	if err != nil {
		return err
	}
	defer operator.Close()
	return do(operator)
}

// TransferLeader has the leader hand over to another voter.
func (c *Cluster) TransferLeader(ctx context.Context) error {
	return c.asOperator(func(operator *client.Client) error {
		_, err := operator.TransferLeader(ctx, &gavelv1.TransferLeaderRequest{})
		return err
	})
}

// Replace removes this server from the cluster, deletes its data, and starts it again as a new member. After an error
// the removal may still happen, and [Cluster.Settle] finishes the job. Do not wipe any server until then.
func (s *Server) Replace(ctx context.Context) error {
	err := s.cluster.asOperator(func(operator *client.Client) error {
		if s.leaving.Load() == nil {
			list, err := operator.ListMembers(ctx, &gavelv1.ListMembersRequest{})
			i := slices.IndexFunc(list.GetMembers(), func(m *gavelv1.MemberHealth) bool { return m.GetVoter() && m.GetAddress() == s.Address() })
			if i < 0 {
				return cmp.Or(err, fmt.Errorf("no voter is known at the address of %s", s))
			}
			s.leaving.Store(new(list.GetMembers()[i].GetId()))
		}
		_, err := operator.RemoveMember(ctx, &gavelv1.RemoveMemberRequest{Id: *s.leaving.Load()})
		return err
	})
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(syscall.SIGKILL)
	s.disk.Flush()
	s.leaving.Store(nil)
	return cmp.Or(os.RemoveAll(s.DataDir()), s.start())
}

// Settle is to be called after Heal. It finishes each replacement, removes the members that wiping has left behind, and waits until
// every server is a healthy voter. A cluster has at most seven voters.
func (c *Cluster) Settle(ctx context.Context) error {
	for {
		err := c.trySettling(ctx)
		if err == nil {
			return nil
		} else if ended := pause(ctx); ended != nil {
			return fmt.Errorf("the members have not settled: %w", errors.Join(err, ended))
		}
	}
}

func (c *Cluster) trySettling(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, settleTry)
	defer cancel()
	for _, s := range c.servers {
		s.Start() // It may have been exiting because of a disk fault when the cluster was healed.
	}
	var ids []string
	for _, s := range c.servers {
		if s.leaving.Load() != nil {
			if err := s.Replace(ctx); err != nil {
				return err
			}
		}
		status, err := s.Status(ctx)
		if err != nil {
			return err
		}
		ids = append(ids, status.GetId())
	}
	return c.asOperator(func(operator *client.Client) error {
		list, err := operator.ListMembers(ctx, &gavelv1.ListMembersRequest{})
		voters := 0
		for _, m := range list.GetMembers() {
			if !slices.Contains(ids, m.GetId()) {
				_, failure := operator.RemoveMember(ctx, &gavelv1.RemoveMemberRequest{Id: m.GetId()})
				err = errors.Join(err, failure)
			} else if m.GetVoter() && m.GetHealthy() {
				voters++
			}
		}
		if err == nil && voters < min(len(ids), maxVoters) {
			err = fmt.Errorf("%d are healthy voters: %v", voters, list)
		}
		return err
	})
}

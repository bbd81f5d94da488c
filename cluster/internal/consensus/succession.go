package consensus

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/raft"
)

// The library looks for a silent leader at random times, and two survivors may then split their votes, which takes two
// or three timeouts in all. This file starts the election sooner, on the one server that will win it. That is only a
// matter of timing: the votes are Raft's, and its own timers stay as the fallback.

const (
	// supportTerm marks a pre-vote as a question from askSupport. The library never asks for a pre-vote in that term.
	supportTerm = 0
	// strongerCandidateWait is how long a candidate with a majority waits, in case a stronger candidate campaigns. It matters with
	// five voters or more, where the second strongest has a majority too.
	strongerCandidateWait = 25 * time.Millisecond
)

// candidacy is a server that offers to replace a leader, with the end of its log.
type candidacy struct {
	id                  string
	lastTerm, lastIndex uint64
}

func candidacyOf(request *raft.RequestPreVoteRequest) candidacy {
	return candidacy{id: string(request.ID), lastTerm: request.LastLogTerm, lastIndex: request.LastLogIndex}
}

// beats puts all candidates in one order, so that the survivors never split their votes.
func (c candidacy) beats(other candidacy) bool {
	return cmp.Or(cmp.Compare(c.lastTerm, other.lastTerm), cmp.Compare(c.lastIndex, other.lastIndex), cmp.Compare(c.id, other.id)) > 0
}

func (s *Server) watchForDeath(leader *Leader) {
	for awaitDeath(leader.Tenure, s.config.Network, leader.ID) {
		leader.refusedAt.Store(new(time.Now()))
		s.campaignIfSupported(leader, "its port is closed")
		select { // If it still leads, the refusal came from a firewall.
		case <-leader.Tenure.Done():
		case <-time.After(10 * s.config.ElectionTimeout):
		}
	}
}

func (s *Server) watchForSilence(leader *Leader) {
	for {
		wait := s.config.ElectionTimeout - time.Since(s.raft.LastContact())
		if wait <= 0 {
			wait = s.config.ElectionTimeout / 10
		}
		select {
		case <-leader.Tenure.Done():
			return
		case <-time.After(wait):
		}
		if time.Since(s.raft.LastContact()) >= s.config.ElectionTimeout {
			s.campaignIfSupported(leader, "it is silent")
		}
	}
}

func (s *Server) missesLeader() bool {
	leader, heard := s.Leader(), s.raft.LastContact()
	// A leader's last entries may be stored a little after its death, and the library counts that as contact.
	refused := leader.refusedAt.Load()
	dead := refused != nil && heard.Sub(*refused) < s.config.ElectionTimeout/5
	return !s.Leads() && (leader.ID == "" || dead || time.Since(heard) >= s.config.ElectionTimeout)
}

// supports answers [Server.askSupport], and changes nothing.
func (s *Server) supports(other candidacy) bool {
	own := s.Status()
	return s.missesLeader() && other.beats(candidacy{s.config.ID, own.LastTerm, own.LastIndex})
}

// askSupport tells whether another server also misses the leader, and is a weaker candidate.
func (s *Server) askSupport(id string) bool {
	own := s.Status()
	var response raft.RequestPreVoteResponse
	request := &raft.RequestPreVoteRequest{RPCHeader: s.header(), Term: supportTerm, LastLogTerm: own.LastTerm, LastLogIndex: own.LastIndex}
	return s.transport.RequestPreVote(raft.ServerID(id), raft.ServerAddress(id), request, &response) == nil && response.Granted
}

// campaignIfSupported needs a majority to miss the leader too, so that one server's bad link deposes nobody. It goes on asking while
// another server campaigns, whose log may turn out too short.
func (s *Server) campaignIfSupported(former *Leader, because string) {
	voters := s.voters()
	if len(voters) < 3 || !slices.Contains(voters, s.config.ID) || !slices.Contains(voters, former.ID) {
		return
	}
	ctx, cancel := context.WithTimeout(s.life, s.config.ElectionTimeout)
	defer cancel()
	vacant := func() bool {
		leader := s.Leader()
		votedIn, _ := s.log.GetUint64([]byte(voteTermKey))
		return votedIn <= former.Term && (leader == former || leader.ID == "") && s.missesLeader() && s.raft.State() == raft.Follower && !s.retired.Load()
	}
	support := make(chan struct{}, len(voters))
	for _, id := range voters {
		if id == s.config.ID || id == former.ID {
			continue
		}
		s.workers.Go(func() {
			pauses := backoff.ExponentialBackOff{InitialInterval: time.Millisecond, MaxInterval: 10 * time.Millisecond, Multiplier: 1.5}
			for ; ctx.Err() == nil; time.Sleep(pauses.NextBackOff()) {
				if !vacant() {
					cancel()
				} else if s.askSupport(id) {
					support <- struct{}{}
					return
				}
			}
		})
	}
	var enough <-chan time.Time
	for supporters, waiting := 0, true; waiting && supporters < len(voters)-2; {
		select {
		case <-support:
			if supporters++; supporters == len(voters)/2 {
				enough = time.After(strongerCandidateWait)
			}
		case <-enough:
			waiting = false
		case <-ctx.Done():
			return
		}
	}
	if vacant() {
		s.config.Logger.Warn("campaigning to replace the leader", "leader", former.ID, "because", because)
		select {
		case s.campaigns <- struct{}{}:
		case <-ctx.Done():
		}
	}
}

// Retire keeps a server that is about to stop from campaigning early.
func (s *Server) Retire() {
	s.retired.Store(true)
}

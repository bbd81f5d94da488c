package consensus

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

// Leader is who a server believes to lead.
type Leader struct {
	// ID is empty, and Term is zero, if there is no leader.
	ID   string
	Term uint64
	// Tenure ends when the server learns of another leader or term, loses its leader, or the server is closed.
	Tenure context.Context

	end context.CancelFunc
	// refusedAt is when the leader last refused a connection, if ever.
	refusedAt atomic.Pointer[time.Time]
}

// Leader is never nil.
func (s *Server) Leader() *Leader {
	return s.leader.Load()
}

func (s *Server) setLeader(next *Leader) {
	next.Tenure, next.end = context.WithCancel(s.life)
	if former := s.leader.Swap(next); former != nil {
		former.end()
	}
}

func (s *Server) followLeader() {
	observed := make(chan raft.Observation, 1)
	s.raft.RegisterObserver(raft.NewObserver(observed, false, nil))
	for {
		term := s.raft.CurrentTerm() // A leader may lose and regain office between two passes of this loop.
		_, id := s.raft.LeaderWithID()
		next := &Leader{ID: string(id)}
		if next.ID != "" {
			next.Term = term
		}
		if current := s.Leader(); next.ID != current.ID || next.Term != current.Term {
			if s.setLeader(next); next.ID != "" && next.ID != s.config.ID {
				s.workers.Go(func() { s.watchForDeath(next) })
				s.workers.Go(func() { s.watchForSilence(next) })
			}
		}
		select {
		case <-s.life.Done():
			return
		case <-observed:
		}
	}
}

package consensus

import (
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// Follower is what a leader has seen of another server in Raft's own calls, which the library does not expose.
type Follower struct {
	// Answered is when the leader sent the last call that the follower answered. CaughtUp is when it sent the last call that left
	// the follower with every committed entry.
	Answered, CaughtUp time.Time
	// Match is the last entry that it is known to have.
	Match uint64
}

type followers struct {
	mu   sync.Mutex
	term uint64
	byID map[raft.ServerID]Follower
}

func (f *followers) note(id raft.ServerID, sent time.Time, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if request.Term > f.term {
		f.term, f.byID = request.Term, map[raft.ServerID]Follower{}
	}
	if request.Term != f.term || response.Term > f.term || f.byID == nil {
		return
	}
	follower, last := f.byID[id], request.PrevLogEntry+uint64(len(request.Entries))
	if follower.Answered = sent; response.Success && last > 0 {
		if follower.Match = max(follower.Match, last); last >= request.LeaderCommitIndex {
			follower.CaughtUp = sent
		}
	}
	f.byID[id] = follower
}

// Follower gives what this server has seen of another in its current term.
func (s *Server) Follower(id string) Follower {
	seen := &s.transport.followers
	seen.mu.Lock()
	defer seen.mu.Unlock()
	if seen.term != s.raft.CurrentTerm() {
		return Follower{}
	}
	return seen.byID[raft.ServerID(id)]
}

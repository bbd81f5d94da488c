package simulation

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"net/netip"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"

	"github.com/gavel/gavel/cluster/internal/simulation/disk"
	"github.com/gavel/gavel/cluster/internal/simulation/network"
)

// The first byte of one of Raft's requests. A request is one write, unless a snapshot follows it.
const (
	requestVote     = 1
	installSnapshot = 2
)

// tapVotes reads the votes on one of Raft's connections, as each is given.
func (c *checker) tapVotes(dialler netip.Addr, listener netip.AddrPort) network.Tap {
	if listener.Port() != raftPort {
		return nil
	}
	var candidate, voter *disk.Disk
	c.locked(func() { candidate, voter = c.diskAt[dialler], c.diskAt[listener.Addr()] })
	var asked *raft.RequestVoteRequest
	carriesSnapshot := false
	return func(fromVoter bool, data []byte) {
		switch {
		case carriesSnapshot:
		case fromVoter && asked != nil:
			var failure string
			var response raft.RequestVoteResponse
			if c.decode(data, &failure, &response); response.Granted {
				c.checkVote(voter, asked)
			}
			asked = nil
		case !fromVoter && data[0] == requestVote:
			asked = &raft.RequestVoteRequest{}
			c.decode(data[1:], asked)
			c.checkCandidate(candidate, asked)
		case !fromVoter && data[0] == installSnapshot:
			carriesSnapshot = true
			c.count(Installs)
		}
	}
}

func (c *checker) decode(data []byte, into ...any) {
	decoder := codec.NewDecoder(bytes.NewReader(data), &codec.MsgpackHandle{})
	for _, value := range into {
		if err := decoder.Decode(value); err != nil {
			c.failf("a vote cannot be read: %v", err)
		}
	}
}

// checkCandidate does not check a request that is late, since a leader may have changed the candidate's log meanwhile.
func (c *checker) checkCandidate(candidate *disk.Disk, request *raft.RequestVoteRequest) {
	_, synced := candidate.Contents()
	c.mu.Lock()
	defer c.mu.Unlock()
	if holdsNumber(synced, "CurrentTerm", request.Term) && c.leaders[request.Term] == "" {
		named := place{request.LastLogIndex, request.LastLogTerm}
		c.require(c.entries[named] == c.end(synced), "log matching: %s asks for votes with %v, which is not the end of its log", idIn(synced), named)
	}
}

func holdsNumber(contents disk.Contents, key string, number uint64) bool {
	return bytes.Equal(contents.Values[key], binary.BigEndian.AppendUint64(nil, number))
}

func (c *checker) checkVote(voter *disk.Disk, request *raft.RequestVoteRequest) {
	_, synced := voter.Contents()
	id, candidate := idIn(synced), string(request.ID)
	c.mu.Lock()
	defer c.mu.Unlock()
	stored := holdsNumber(synced, "LastVoteTerm", request.Term) && string(synced.Values["LastVoteCand"]) == candidate
	c.require(stored, "no vote is given twice: %s has voted in term %d, and would not remember it after a loss of power", id, request.Term)
	if end := c.end(synced); end != nil && c.votes[voterInTerm{id, request.Term}] == "" && end.term < request.Term {
		behind := cmp.Or(cmp.Compare(request.LastLogTerm, end.term), cmp.Compare(request.LastLogIndex, end.index)) < 0
		c.require(!behind, "nothing committed is lost: %s, whose log ends at %v, has voted for %s, whose log ends before that", id, end.place, candidate)
	}
	c.noteVote(id, request.Term, candidate)
}

func (c *checker) noteVote(voter string, term uint64, candidate string) {
	earlier := c.votes[voterInTerm{voter, term}]
	c.require(earlier == "" || earlier == candidate, "no vote is given twice: %s has voted for %s and for %s in term %d", voter, earlier, candidate, term)
	c.votes[voterInTerm{voter, term}] = candidate
}

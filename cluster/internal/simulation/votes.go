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
func (c *checker) tapVotes(_ netip.Addr, listener netip.AddrPort) network.Tap {
	if listener.Port() != raftPort {
		return nil
	}
	var voter *disk.Disk
	c.locked(func() { voter = c.diskAt[listener.Addr()] })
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

func (c *checker) checkVote(voter *disk.Disk, request *raft.RequestVoteRequest) {
	_, synced := voter.Contents()
	id, candidate := idIn(synced), string(request.ID)
	c.mu.Lock()
	defer c.mu.Unlock()
	stored := bytes.Equal(synced.Values["LastVoteTerm"], binary.BigEndian.AppendUint64(nil, request.Term)) && string(synced.Values["LastVoteCand"]) == candidate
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

package members

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster/internal/poll"
)

// maxVoters is a limit because more voters would only slow each commit.
const maxVoters = 7

// Health is the members as the leader sees them.
type Health []*gavelv1.MemberHealth

func (h Health) find(id string) *gavelv1.MemberHealth {
	if i := slices.IndexFunc(h, func(m *gavelv1.MemberHealth) bool { return m.GetId() == id }); i >= 0 {
		return h[i]
	}
	return nil
}

func (h Health) without(id string) Health {
	return slices.DeleteFunc(slices.Clone(h), func(m *gavelv1.MemberHealth) bool { return m.GetId() == id })
}

// Voters counts all the voters, and the healthy ones.
func (h Health) Voters() (all, healthy int) {
	for _, m := range h {
		if m.GetVoter() {
			if all++; m.GetHealthy() {
				healthy++
			}
		}
	}
	return all, healthy
}

// tolerance is how many more voters may fail. It is negative if too many have.
func (h Health) tolerance() int {
	all, healthy := h.Voters()
	return healthy - (all/2 + 1)
}

// silenceAllowed is how long ago a healthy follower may last have caught up.
func (m *Manager) silenceAllowed() time.Duration {
	return max(time.Second, 2*m.ElectionTimeout)
}

// Health means something only on the leader.
func (m *Manager) Health() Health {
	return m.healthSince(time.Now().Add(-m.silenceAllowed()))
}

// freshHealth counts only what servers show from now on. It returns once enough holds, or after silenceAllowed.
func (m *Manager) freshHealth(ctx context.Context, enough func(Health) bool) (members Health) {
	since := time.Now()
	poll.Until(ctx, m.silenceAllowed(), func() bool {
		members = m.healthSince(since)
		return enough(members)
	})
	return members
}

// healthSince considers a server healthy if Raft's own calls show that it has caught up since a time. Gossip has no say.
func (m *Manager) healthSince(since time.Time) (members Health) {
	for _, member := range m.Raft.Members() {
		peer, self := m.Directory.Get(member.ID), member.ID == m.Directory.Self.GetId()
		h := &gavelv1.MemberHealth{
			Id: member.ID, Voter: member.Voter, Address: peer.GetApiAddress(), Version: peer.GetVersion(), Level: peer.GetLevel(), Leader: self, Healthy: self,
		}
		if !self {
			follower := m.Raft.Follower(member.ID)
			if h.Healthy = follower.CaughtUp.After(since); !follower.Answered.After(since) {
				h.Problem = "does not answer"
			} else if !h.Healthy {
				h.Problem = "catching up"
			}
		}
		members = append(members, h)
	}
	slices.SortFunc(members, func(a, b *gavelv1.MemberHealth) int { return strings.Compare(a.GetId(), b.GetId()) })
	for _, h := range members {
		if h.Healthy && !h.Voter {
			h.Problem = m.whyNoVote(members, h.GetId())
		}
	}
	return members
}

// whyNoVote is empty for a healthy server that may get a vote. While a voter is dead, one more voter would only raise the quorum.
func (m *Manager) whyNoVote(members Health, id string) string {
	switch all, healthy := members.Voters(); {
	case m.Log.State.WasRemoved(id):
		return "its removal was begun: remove it again"
	case all >= maxVoters:
		return fmt.Sprintf("gets no vote, since there are %d voters", maxVoters)
	case healthy < all:
		return "gets its vote once every voter is healthy, or removed"
	}
	return ""
}

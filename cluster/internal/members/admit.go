package members

import (
	"context"
	"slices"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster/internal/consensus"
	"github.com/gavel/gavel/cluster/internal/poll"
	"github.com/gavel/gavel/fsm"
)

const (
	tendInterval = 250 * time.Millisecond
	// steadyChecks is how many checks in a row must find a server healthy before it gets a vote.
	steadyChecks = 4
)

// RaiseLevelFirst is for the start of a tenure, so that a new cluster has every feature when it takes its first call.
// It waits for the members only if none of them is known to be older.
func (m *Manager) RaiseLevelFirst(tenure context.Context) {
	m.Log.AwaitBarrier(tenure)
	inForce := m.Log.State.Level()
	isOlder := func(member *gavelv1.MemberHealth) bool { return member.GetLevel() != 0 && member.GetLevel() <= inForce }
	if m.changing.TryAcquire(1) {
		defer m.changing.Release(1)
		m.raiseLevel(tenure, m.freshHealth(tenure, func(members Health) bool {
			return m.commonLevel(members) > inForce || slices.ContainsFunc(members, isOlder)
		}))
	}
}

// Tend admits new servers, promotes them, and raises the feature level. Only an operator ever removes one.
func (m *Manager) Tend(tenure context.Context) {
	if m.Directory.Port == nil && m.Log.State.Level() == m.Directory.Self.GetLevel() {
		return
	}
	steady, refused := map[string]int{}, map[string]bool{}
	poll.Every(tenure, tendInterval, func() {
		if !m.changing.TryAcquire(1) {
			return
		}
		defer m.changing.Release(1)
		members := m.Health()
		m.raiseLevel(tenure, members)
		m.admit(tenure, members, refused)
		steady = m.promoteOne(tenure, steady)
	})
}

// commonLevel is the feature level that every member has. It is zero while a member is not healthy, since that member may come back
// as another version. A cluster that has never had a job or a host ignores health. Otherwise a founder's early death would keep it
// at the first level.
func (m *Manager) commonLevel(members Health) (lowest uint32) {
	for i, member := range members {
		if !member.GetHealthy() && !m.Log.State.Blank() {
			return 0
		} else if i == 0 || member.GetLevel() < lowest {
			lowest = member.GetLevel()
		}
	}
	return lowest
}

func (m *Manager) raiseLevel(tenure context.Context, members Health) {
	if level := m.commonLevel(members); level > m.Log.State.Level() && m.Log.Propose(tenure, &fsm.Entry{Level: level}) == nil {
		m.Logger.Info("every member has a higher feature level, so it is now in force", "level", level)
	}
}

// admit gives a server that gossip has found a copy of the log, but no vote.
func (m *Manager) admit(tenure context.Context, members Health, refused map[string]bool) {
	for _, peer := range m.Directory.Others() {
		id := peer.GetId()
		if members.find(id) != nil || !m.Directory.Alive(id) || m.Log.State.WasRemoved(id) || tenure.Err() != nil {
			continue
		}
		log := m.Logger.With("id", id, "address", peer.GetApiAddress())
		if level := m.Log.State.Level(); peer.GetLevel() < level {
			if !refused[id] {
				log.Error("a new server is too old for the cluster's feature level: upgrade it", "its", peer.GetLevel(), "needed", level)
			}
			refused[id] = true
		} else if err := m.Raft.SetMember(consensus.Member{ID: id}); err != nil {
			log.Warn("cannot admit a server", "error", err)
			return
		} else {
			log.Info("admitted a server, which gets a vote once it has caught up")
		}
	}
}

// promoteOne takes and gives how many checks in a row have found each non-voter fit.
func (m *Manager) promoteOne(tenure context.Context, steady map[string]int) map[string]int {
	next, promoted := map[string]int{}, false
	for _, member := range m.Health() {
		id := member.GetId()
		if member.GetVoter() || member.GetProblem() != "" {
			continue
		}
		if next[id] = steady[id] + 1; next[id] < steadyChecks || promoted {
			continue
		}
		// A server that died a moment ago still passes for healthy.
		fit := func(members Health) bool { return members.find(id).GetProblem() == "" }
		if promoted = true; !fit(m.freshHealth(tenure, fit)) || tenure.Err() != nil {
			continue
		}
		if err := m.Raft.SetMember(consensus.Member{ID: id, Voter: true}); err != nil {
			m.Logger.Warn("cannot give a server its vote", "id", id, "error", err)
		} else {
			m.Logger.Info("a server has caught up, and now votes", "id", id, "address", member.GetAddress())
		}
	}
	return next
}

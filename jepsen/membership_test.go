package jepsen_test

import (
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/testcluster"
	"github.com/gavel/gavel/jepsen"
)

var longPartition = flag.Duration("partition", 0, "how long a partition lasts once gossip has noticed it; memberlist gives up on the dead after 30s")

// awaitLiving waits until a server considers this many of three voters alive.
func (b *bed) awaitLiving(server *jepsen.Server, count int) {
	b.t.Helper()
	testcluster.WaitFor(b.t, "the voters that "+server.String()+" sees", func() bool {
		status, _ := server.Status(b.t.Context())
		voters := slices.DeleteFunc(status.GetMembers(), func(m *gavelv1.Member) bool { return !m.GetVoter() })
		return len(voters) == 3 && len(slices.DeleteFunc(voters, func(m *gavelv1.Member) bool { return !m.GetAlive() })) == count
	})
}

func TestServersThatWereStoppedInTurnStartAgainInAnyPair(t *testing.T) {
	b := newBed(t, jepsen.Config{})
	require.Equal(t, granted, b.commit(0, 0))
	leader, followers := b.leader()
	b.awaitCatchUp(followers[0])
	followers[0].Stop()
	b.awaitLiving(leader, 2)
	followers[1].Stop()
	b.awaitLiving(leader, 1)
	leader.Stop()

	// The last to stop never returns.
	followers[0].Start()
	followers[1].Start()
	require.Equal(t, otherWon, b.commit(0, 1))
	b.awaitLiving(followers[0], 2)
}

func TestGossipHealsAPartitionOfServers(t *testing.T) {
	b := newBed(t, jepsen.Config{})
	alone, others := b.leader()
	alone.Isolate()
	b.awaitLiving(alone, 1)
	b.awaitLiving(others[0], 2)
	b.awaitLiving(others[1], 2)
	time.Sleep(*longPartition)
	b.Heal()
	for _, server := range b.Servers() {
		b.awaitLiving(server, 3)
	}
}

func TestAgentIsHeardAgainAfterAPartition(t *testing.T) {
	b := newBed(t, jepsen.Config{Flags: []string{"--lost-after", "2s"}})
	agent := testcluster.OpenAgent(t, cluster.AgentConfig{Host: "h", Join: b.Addresses()})
	alive := func(h *gavelv1.Host) bool { return h.GetAgentState() == gavelv1.AgentState_AGENT_STATE_ALIVE }
	testcluster.AwaitHost(t, b.client, "h", alive)
	for _, server := range b.Servers() {
		server.IsolateFromClients()
	}
	testcluster.WaitFor(t, "the host to be lost", func() bool { // No client can ask.
		return slices.ContainsFunc(b.Servers(), func(s *jepsen.Server) bool { return strings.Contains(s.Log(), "agent is dead") })
	})
	time.Sleep(*longPartition)
	b.Heal()
	testcluster.AwaitHost(t, b.client, "h", alive)
	agent.Decommission(time.Hour, "")
	testcluster.AwaitHost(t, b.client, "h", func(h *gavelv1.Host) bool { return len(h.GetNotices()) > 0 })
}

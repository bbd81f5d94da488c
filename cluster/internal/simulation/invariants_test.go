package simulation

import (
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster/internal/consensus"
)

// Runs seldom reach this state, so no planted bug shows that its check can fail.
func TestEntryThatASnapshotOverruledIsAViolation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, address := newChecker(), machine(1, 1)
		deposed, leader := c.newDisk(address).Mount(), c.newDisk(machine(1, 2)).Mount()
		require.NoError(t, consensus.Bootstrap(deposed, []string{"a"}))
		require.NoError(t, consensus.Bootstrap(leader, []string{"a"}))
		require.NoError(t, deposed.StoreLog(&raft.Log{Index: 2, Term: 1}))
		require.NoError(t, leader.StoreLogs([]*raft.Log{{Index: 2, Term: 2}, {Index: 3, Term: 2}}))
		sink, err := deposed.Create(1, 3, 2, raft.Configuration{Servers: []raft.Server{{ID: "a"}}}, 1, nil)
		require.NoError(t, err)
		require.NoError(t, sink.Close())
		require.NoError(t, c.err())

		status := &gavelv1.GetStatusResponse{Id: "a", Role: gavelv1.Role_ROLE_FOLLOWER, AppliedIndex: 3, Members: []*gavelv1.Member{{Id: "a", Voter: true}}}
		c.checkServer(status, true, c.diskAt[address])
		require.ErrorContains(t, c.err(), "keeps entry 2, which its snapshot has overruled")
	})
}

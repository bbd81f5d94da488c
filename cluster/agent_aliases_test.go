package cluster_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/testcluster"
	"github.com/gavel/gavel/notice"
)

// mixedFleet has a follower that holds the cluster at the first feature level, until upgrade is called.
func mixedFleet(t *testing.T, configs []cluster.Config) (f *fleet, upgrade func()) {
	old := configs[2].AsVersion(fsm.Features{Level: 1})
	f = newFleet(t, []cluster.Config{configs[0], configs[1], old})
	testcluster.WaitFor(t, "a new version to lead", func() bool {
		_, err := f.client.TransferLeader(t.Context(), &gavelv1.TransferLeaderRequest{Id: f.nodes[0].Status().GetId()})
		return err == nil
	})
	return f, func() {
		require.NoError(t, f.nodes[2].Close())
		f.nodes[2] = testcluster.Open(t, configs[2])
	}
}

func TestAliasesWaitForTheFeatureLevelAndHoldUpNoNotice(t *testing.T) {
	t.Parallel()
	f, upgrade := mixedFleet(t, testcluster.Configs(t, 3))
	agent := f.open(cluster.AgentConfig{Host: "pod", Aliases: []string{"Pod.Example.", "POD", "10.0.0.5", "[FD00::1]", "fd00::1"}})
	agent.Decommission(time.Hour, "")
	require.Empty(t, f.await("pod", "DECOMMISSIONING ALIVE 1").GetAliases())

	upgrade()
	host := testcluster.AwaitHost(t, f.client, "pod", func(h *gavelv1.Host) bool { return len(h.GetAliases()) > 0 })
	require.Equal(t, []string{"pod.example", "10.0.0.5", "[fd00::1]", "fd00::1", "[fd00:0:0:0:0:0:0:1]"}, host.GetAliases())
	require.Equal(t, "DECOMMISSIONING ALIVE 1", summary(host))
}

func TestLongestAliasThatIsAcceptedLeavesRoomForNotices(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testcluster.Configs(t, 1))
	path := t.TempDir() + "/drain"
	require.NoError(t, notice.WriteFile(path, 100_000*time.Hour, "a reason"))
	config := cluster.AgentConfig{Host: "h", Join: f.configs[0].Join, Notices: []notice.Source{notice.File(path)}}
	for length := 400; ; length-- {
		config.Aliases = []string{strings.Repeat("a", length)}
		agent, err := cluster.OpenAgent(config)
		if err != nil {
			require.ErrorContains(t, err, "too long for the 512 that gossip carries")
			require.Greater(t, length, 300)
			continue
		}
		defer agent.Close()
		agent.Decommission(100_000*time.Hour, "another")
		host := testcluster.AwaitHost(t, f.client, "h", func(h *gavelv1.Host) bool { return len(h.GetNotices()) == 2 })
		require.Equal(t, config.Aliases, host.GetAliases())
		return
	}
}

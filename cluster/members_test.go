package cluster_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/reflect/protoreflect"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/testcluster"
)

func awaitMembers(t *testing.T, c *client.Client, what string, holds func(*gavelv1.ListMembersResponse) bool) {
	t.Helper()
	testcluster.WaitFor(t, what, func() bool {
		list, err := c.ListMembers(testcluster.Context(t), &gavelv1.ListMembersRequest{Fresh: true})
		require.NoError(t, err)
		return holds(list)
	})
}

// awaitVoters waits until these are all the members, and are healthy.
func awaitVoters(t *testing.T, c *client.Client, count int) {
	t.Helper()
	awaitMembers(t, c, fmt.Sprint(count, " voters"), func(list *gavelv1.ListMembersResponse) bool {
		return len(list.GetMembers()) == count && !slices.ContainsFunc(list.GetMembers(), func(m *gavelv1.MemberHealth) bool { return !m.GetVoter() || !m.GetHealthy() })
	})
}

func remove(t *testing.T, c *client.Client, id string) error {
	_, err := c.RemoveMember(testcluster.Context(t), &gavelv1.RemoveMemberRequest{Id: id})
	return err
}

func TestGrowFromOneToThreeToFiveAndShrinkUnderLoad(t *testing.T) {
	t.Parallel()
	configs := testcluster.Configs(t, 5)
	c := testcluster.Client(t, configs[0].Join...)
	for i := range configs {
		configs[i].Expect, configs[i].SnapshotBytes = 0, 4<<10
	}
	configs[0].Join = nil
	nodes := testcluster.OpenAll(t, configs[:1])
	load := testcluster.StartLoad(t, c, "j")
	testcluster.WaitFor(t, "a snapshot for the newcomers", func() bool {
		// The load's commits take less room in the log than in the state. This one, which is denied, fills only the log.
		_, err := c.Commit(testcluster.Context(t), &gavelv1.CommitRequest{Job: "none", Stage: "s", Attempt: &gavelv1.Attempt{}, Manifest: make([]byte, 4<<10)})
		require.NoError(t, err)
		return nodes[0].Status().GetSnapshotIndex() > 0
	})
	for _, size := range []int{3, 5} {
		nodes = append(nodes, testcluster.OpenAll(t, configs[len(nodes):size])...)
		awaitVoters(t, c, size)
		load.AwaitMore()
	}
	for len(nodes) > 1 {
		leader := testcluster.Leader(t, nodes)
		require.NoError(t, remove(t, c, nodes[leader].Status().GetId()))
		testcluster.WaitFor(t, "the removed server to stop", func() bool { return isDone(nodes[leader]) })
		require.ErrorContains(t, nodes[leader].Close(), "was removed from its cluster")
		nodes = slices.Delete(nodes, leader, leader+1)
		awaitVoters(t, c, len(nodes))
	}
	require.Equal(t, gavelv1.ErrorReason_ERROR_REASON_QUORUM_AT_RISK, client.Reason(remove(t, c, nodes[0].Status().GetId())))
	load.AwaitMore()
	load.StopAndCheck()
}

func isDone(node *cluster.Node) bool {
	select {
	case <-node.Done():
		return true
	default:
		return false
	}
}

func TestReplaceADeadServerUnderLoad(t *testing.T) {
	t.Parallel()
	configs := testcluster.Configs(t, 3)
	nodes, c := testcluster.OpenAll(t, configs), testcluster.Client(t, configs[0].Join...)
	load := testcluster.StartLoad(t, c, "j")
	dead := testcluster.Leader(t, nodes)
	deadID, old := nodes[dead].Status().GetId(), configs[dead]
	nodes[dead].Crash()
	require.Equal(t, gavelv1.ErrorReason_ERROR_REASON_QUORUM_AT_RISK, client.Reason(remove(t, c, nodes[(dead+1)%3].Status().GetId())))
	require.Equal(t, gavelv1.ErrorReason_ERROR_REASON_MEMBER_NOT_FOUND, client.Reason(remove(t, c, "nobody")))
	_, err := c.TransferLeader(testcluster.Context(t), &gavelv1.TransferLeaderRequest{Id: deadID})
	require.Equal(t, gavelv1.ErrorReason_ERROR_REASON_QUORUM_AT_RISK, client.Reason(err))

	configs[dead].DataDir = t.TempDir()
	nodes[dead] = testcluster.Open(t, configs[dead])
	awaitMembers(t, c, "the newcomer to wait for its vote", func(list *gavelv1.ListMembersResponse) bool {
		return slices.ContainsFunc(list.GetMembers(), func(m *gavelv1.MemberHealth) bool { return strings.Contains(m.GetProblem(), "once every voter") })
	})
	require.NoError(t, remove(t, c, deadID))
	require.NoError(t, remove(t, c, deadID), "a repeat is harmless")
	awaitVoters(t, c, 3)

	// The old disk turns up again.
	old.Bind = "127.0.0.1:0"
	returned := testcluster.Open(t, old)
	testcluster.WaitFor(t, "it to stop", func() bool { return isDone(returned) })
	require.ErrorContains(t, returned.Close(), "was removed")
	awaitVoters(t, c, 3)
	load.StopAndCheck()
}

// No election can start by itself here, so each new leader comes from a handover.
func TestRestartInTurnAndTransferUnderLoad(t *testing.T) {
	t.Parallel()
	configs := testcluster.Configs(t, 3)
	for i := range configs {
		configs[i].Expect, configs[i].ElectionTimeout = 0, time.Hour
	}
	join := configs[0].Join
	configs[0].Join = nil
	nodes, c := testcluster.OpenAll(t, configs), testcluster.Client(t, join...)
	awaitVoters(t, c, 3)
	load := testcluster.StartLoad(t, c, "j")
	for _, node := range nodes {
		_, err := c.TransferLeader(testcluster.Context(t), &gavelv1.TransferLeaderRequest{Id: node.Status().GetId()})
		require.NoError(t, err)
		require.Equal(t, gavelv1.Role_ROLE_LEADER, node.Status().GetRole())
		load.AwaitMore()
	}
	once := &gavelv1.TransferLeaderRequest{FromId: nodes[2].Status().GetId()}
	first, err := c.TransferLeader(testcluster.Context(t), once)
	require.NoError(t, err)
	again, err := c.TransferLeader(testcluster.Context(t), once)
	require.NoError(t, err)
	require.NotEqual(t, once.GetFromId(), first.GetLeaderId())
	require.Equal(t, first.GetLeaderId(), again.GetLeaderId())

	for range 3 {
		leader := testcluster.Leader(t, nodes)
		require.NoError(t, nodes[leader].Close())
		load.AwaitMore()
		nodes[leader] = testcluster.Open(t, configs[leader])
		awaitVoters(t, c, 3)
	}
	load.StopAndCheck()
	for _, node := range nodes[1:] { // Else the last to stop would wait an hour for a successor.
		require.NoError(t, remove(t, nodes[0].Client(), node.Status().GetId()))
	}
}

func TestNewFeatureWaitsForEveryMember(t *testing.T) {
	t.Parallel()
	next := fsm.Features{Level: 3, Since: map[protoreflect.FullName]uint32{"gavel.v1.ExcludeHostRequest.reason": 3}}
	configs := testcluster.Configs(t, 3)
	nodes := testcluster.OpenAll(t, configs)
	upgrade := func(i int) {
		require.NoError(t, nodes[i].Close())
		nodes[i] = testcluster.Open(t, configs[i].AsVersion(next))
		awaitVoters(t, nodes[i].Client(), 3)
	}
	exclude := func(reason string) error {
		_, err := nodes[0].Client().ExcludeHost(testcluster.Context(t), &gavelv1.ExcludeHostRequest{Host: "h", Reason: reason})
		return err
	}
	upgrade(0)
	upgrade(1)
	_, err := nodes[0].Client().TransferLeader(testcluster.Context(t), &gavelv1.TransferLeaderRequest{Id: nodes[0].Status().GetId()})
	require.NoError(t, err)
	for range 2 { // The old version also counts while it is down.
		require.NoError(t, exclude(""))
		require.ErrorContains(t, exclude("new"), "ExcludeHostRequest.reason needs feature level 3")
		require.NoError(t, nodes[2].Close())
		_, err = nodes[0].Client().ListMembers(testcluster.Context(t), &gavelv1.ListMembersRequest{Fresh: true})
		require.NoError(t, err)
	}
	upgrade(2)
	testcluster.WaitFor(t, "level 3", func() bool { return nodes[2].Status().GetClusterLevel() == 3 })
	require.NoError(t, exclude("new"))

	require.NoError(t, nodes[2].Close())
	downgraded, err := cluster.Open(configs[2])
	if err == nil { // The log is replayed in the background.
		testcluster.WaitFor(t, "the old version to stop", func() bool { return isDone(downgraded) })
		err = downgraded.Close()
	}
	require.ErrorContains(t, err, "the cluster is at feature level 3, and this version of Gavel has level 2: upgrade it")

	logged := &testcluster.Log{}
	for i := range 2 {
		require.NoError(t, nodes[i].Close())
		configs[i].Logger = logged.Logger()
		nodes[i] = testcluster.Open(t, configs[i].AsVersion(next))
	}
	configs[2].DataDir = t.TempDir()
	testcluster.Open(t, configs[2])
	testcluster.WaitFor(t, "an old newcomer to be refused", func() bool { return strings.Contains(logged.String(), "too old") })
	require.Len(t, nodes[0].Status().GetMembers(), 3)
}

func get(t *testing.T, node *cluster.Node, path string) (status int, text string) {
	response, err := http.Get("http://" + node.Address() + path)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(body)
}

func TestInterruptedHandoverLeavesTheLeaderWorking(t *testing.T) {
	t.Parallel()
	nodes := testcluster.OpenAll(t, testcluster.Configs(t, 3))
	c := nodes[0].Client()
	awaitVoters(t, c, 3)
	load := testcluster.StartLoad(t, c, "j")
	for i := range 40 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*3*time.Millisecond)
		_, _ = c.TransferLeader(ctx, &gavelv1.TransferLeaderRequest{Id: nodes[i%3].Status().GetId()})
		cancel()
	}
	for _, node := range nodes {
		awaitVoters(t, c, 3)
		_, err := c.TransferLeader(testcluster.Context(t), &gavelv1.TransferLeaderRequest{Id: node.Status().GetId()})
		require.NoError(t, err)
		load.AwaitMore()
	}
	load.StopAndCheck()
}

func TestClusterThatShrankToOneRestartsAndGrowsWithItsUsualFlags(t *testing.T) {
	t.Parallel()
	configs := testcluster.Configs(t, 3)
	nodes := testcluster.OpenAll(t, configs)
	awaitVoters(t, nodes[0].Client(), 3)
	for _, node := range nodes[1:] {
		require.NoError(t, remove(t, nodes[0].Client(), node.Status().GetId()))
	}
	for _, node := range nodes {
		_ = node.Close() // Those that were removed may say so.
	}
	configs[1].DataDir, configs[2].DataDir = t.TempDir(), t.TempDir()
	awaitVoters(t, testcluster.OpenAll(t, configs)[0].Client(), 3)
}

package cluster_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/testcluster"
)

func TestNewClusterAnswersItsFirstCallAtLevelTwo(t *testing.T) {
	t.Parallel()
	for _, servers := range []int{1, 3} {
		t.Run(fmt.Sprint(servers, " servers"), func(t *testing.T) {
			var nodes []*cluster.Node
			for _, config := range testcluster.Configs(t, servers) {
				// The leader waits this long, twice over, for its followers. A slow machine must not use that up.
				config.ElectionTimeout = time.Second
				nodes = append(nodes, testcluster.Open(t, config))
			}
			// Nothing has waited for a leader, so the call is there as soon as one is.
			job, err := nodes[0].Client().AcquireJob(testcluster.Context(t), &gavelv1.AcquireJobRequest{
				Job: "j", Driver: "d", Settings: &gavelv1.JobSettings{DrainGrace: durationpb.New(time.Minute)},
			})
			require.NoError(t, err)
			require.EqualValues(t, 2, job.GetFeatureLevel())
		})
	}
}

func TestDrainIsHeldThroughTheDeathOfADriverAndOfTheLeader(t *testing.T) {
	t.Parallel()
	const outputs = 50
	configs := testcluster.Configs(t, 3)
	nodes := testcluster.OpenAll(t, configs)
	c, ctx := testcluster.Client(t, configs[0].Bind, configs[1].Bind, configs[2].Bind), testcluster.Context(t)
	testcluster.WaitFor(t, "level 2", func() bool { return nodes[0].Status().GetClusterLevel() >= 2 })
	acquire := func(driver string, ttl time.Duration, replaceEpoch uint64) (epoch uint64) {
		job, err := c.AcquireJob(ctx, &gavelv1.AcquireJobRequest{Job: "j", Driver: driver, Ttl: durationpb.New(ttl), ReplaceEpoch: replaceEpoch})
		require.NoError(t, err)
		require.True(t, job.GetAcquired())
		return job.GetEpoch()
	}
	host := func() *gavelv1.Host {
		list, err := c.ListHosts(ctx, &gavelv1.ListHostsRequest{Hosts: []string{"leaving"}})
		require.NoError(t, err)
		return list.GetHosts()[0]
	}

	epoch := acquire("first", time.Hour, 0)
	_, err := c.StartStage(ctx, &gavelv1.StartStageRequest{Job: "j", Epoch: epoch, Stage: "map", Partitions: outputs, Shuffle: true})
	require.NoError(t, err)
	for partition := range int32(outputs) {
		_, err = c.Commit(ctx, &gavelv1.CommitRequest{Job: "j", Stage: "map", Partition: partition, Attempt: &gavelv1.Attempt{Epoch: epoch}, Host: "leaving"})
		require.NoError(t, err)
	}
	_, err = c.DecommissionHost(ctx, &gavelv1.DecommissionHostRequest{Host: "leaving"})
	require.NoError(t, err)

	acquire("never renews", 100*time.Millisecond, epoch)
	testcluster.WaitFor(t, "the lease to lapse", func() bool {
		job, err := c.GetJob(ctx, &gavelv1.GetJobRequest{Job: "j"})
		require.NoError(t, err)
		return job.GetLease() == gavelv1.LeaseState_LEASE_STATE_LAPSED
	})
	require.Len(t, host().GetWaitingFor(), 1)
	graceDeadline := host().GetWaitingFor()[0].GetGraceDeadline()
	require.NotNil(t, graceDeadline)

	leader := testcluster.Leader(t, nodes)
	nodes[leader].Crash()
	testcluster.Leader(t, slices.Delete(slices.Clone(nodes), leader, leader+1))
	held := host()
	require.Equal(t, gavelv1.HostState_HOST_STATE_DECOMMISSIONING, held.GetState())
	require.Equal(t, graceDeadline.AsTime(), held.GetWaitingFor()[0].GetGraceDeadline().AsTime())

	epoch = acquire("standby", time.Hour, 0)
	stage, err := c.GetStage(ctx, &gavelv1.GetStageRequest{Job: "j", Stage: "map"})
	require.NoError(t, err)
	require.EqualValues(t, outputs, stage.GetCommitted())
	released, err := c.ReleaseHost(ctx, &gavelv1.ReleaseHostRequest{Job: "j", Epoch: epoch, Host: "leaving"})
	require.NoError(t, err)
	require.Equal(t, gavelv1.HostState_HOST_STATE_DECOMMISSIONED, released.GetHost().GetState())
}

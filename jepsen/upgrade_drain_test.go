//go:build upgrade

package jepsen_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/internal/testcluster"
)

// heldDrain is a draining host that waits for one job, which has a shuffle output there. The two have the same name.
type heldDrain struct {
	t      *testing.T
	client *client.Client
	name   string
	epoch  uint64
	// original wrote the output.
	original *gavelv1.Attempt
}

// startHeldDrain takes the epoch of every other live job, by name, and has each release the host.
func startHeldDrain(t *testing.T, c *client.Client, name string, others map[string]uint64) *heldDrain {
	d, ctx := &heldDrain{t: t, client: c, name: name}, testcluster.Context(t)
	d.acquire("first")
	d.original = &gavelv1.Attempt{Epoch: d.epoch}
	_, err := c.StartStage(ctx, &gavelv1.StartStageRequest{Job: name, Epoch: d.epoch, Stage: "map", Partitions: 1, Shuffle: true})
	require.NoError(t, err)
	_, err = c.Commit(ctx, &gavelv1.CommitRequest{Job: name, Stage: "map", Attempt: d.original, Host: name})
	require.NoError(t, err)
	_, err = c.DecommissionHost(ctx, &gavelv1.DecommissionHostRequest{Host: name})
	require.NoError(t, err)
	for job, epoch := range others {
		_, err = c.ReleaseHost(ctx, &gavelv1.ReleaseHostRequest{Job: job, Epoch: epoch, Host: name})
		require.NoError(t, err)
	}
	d.requireState(gavelv1.HostState_HOST_STATE_DECOMMISSIONING, 1)
	return d
}

func (d *heldDrain) acquire(driver string) (featureLevel uint32) {
	reply, err := d.client.AcquireJob(testcluster.Context(d.t), &gavelv1.AcquireJobRequest{Job: d.name, Driver: driver, Ttl: durationpb.New(time.Hour)})
	require.NoError(d.t, err)
	require.True(d.t, reply.GetAcquired())
	d.epoch = reply.GetEpoch()
	return reply.GetFeatureLevel()
}

func (d *heldDrain) loseDriver() {
	_, err := d.client.ReleaseJob(testcluster.Context(d.t), &gavelv1.ReleaseJobRequest{Job: d.name, Epoch: d.epoch})
	require.NoError(d.t, err)
}

func (d *heldDrain) move(through *client.Client) (*gavelv1.MoveOutputResponse, error) {
	return through.MoveOutput(testcluster.Context(d.t), &gavelv1.MoveOutputRequest{
		Job: d.name, Stage: "map", Original: d.original, Attempt: &gavelv1.Attempt{Epoch: d.epoch, Number: 1}, Host: "elsewhere",
	})
}

func (d *heldDrain) requireState(state gavelv1.HostState, outputs int32) *gavelv1.Host {
	d.t.Helper()
	host := testcluster.AwaitHost(d.t, d.client, d.name, func(h *gavelv1.Host) bool { return h != nil })
	require.Equal(d.t, state, host.GetState())
	stage, err := d.client.GetStage(testcluster.Context(d.t), &gavelv1.GetStageRequest{Job: d.name, Stage: "map"})
	require.NoError(d.t, err)
	require.Equal(d.t, outputs, stage.GetCommitted())
	return host
}

// requireFirstRules ends the drain: at level 1, it does not outlast the driver.
func (d *heldDrain) requireFirstRules() {
	require.LessOrEqual(d.t, d.acquire("first"), uint32(1))
	d.loseDriver()
	d.requireState(gavelv1.HostState_HOST_STATE_DECOMMISSIONED, 0)
}

// requireSecondRules ends the drain: at level 2, it waits for the next driver, which moves the output.
func (d *heldDrain) requireSecondRules() {
	d.loseDriver()
	waits := d.requireState(gavelv1.HostState_HOST_STATE_DECOMMISSIONING, 1).GetWaitingFor()
	require.Len(d.t, waits, 1, "the other jobs' releases still count")
	require.NotNil(d.t, waits[0].GetGraceDeadline())

	require.EqualValues(d.t, 2, d.acquire("standby"))
	moved, err := d.move(d.client)
	require.NoError(d.t, err)
	require.Equal(d.t, granted, moved.GetVerdict())
	_, err = d.client.ReleaseHost(testcluster.Context(d.t), &gavelv1.ReleaseHostRequest{Job: d.name, Epoch: d.epoch, Host: d.name, KeepOutputs: true})
	require.NoError(d.t, err)
	d.requireState(gavelv1.HostState_HOST_STATE_DECOMMISSIONED, 1)
}

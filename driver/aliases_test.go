package driver_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/testcluster"
)

const podAddress = "10.0.0.5"

// newPodFleet also returns a function that starts an agent whose alias is podAddress.
func newPodFleet(t *testing.T, executors ...string) (*fleet, func(pod string) *cluster.Agent) {
	node := testcluster.OpenAll(t, testcluster.Configs(t, 1))[0]
	f := fleetOf(t, node.Client(), acquire(t, node.Client(), "j", driver.Options{}), executors...)
	return f, func(pod string) *cluster.Agent {
		agent, err := cluster.OpenAgent(cluster.AgentConfig{Host: pod, Aliases: []string{podAddress}, Join: []string{node.Address()}})
		require.NoError(t, err)
		t.Cleanup(func() { _ = agent.Close() })
		f.await(pod, func(h *gavelv1.Host) bool { return slices.Contains(h.GetAliases(), podAddress) })
		return agent
	}
}

func TestExecutorKnownByAnAliasDrainsWithItsHostAndTheAddressCanBeReused(t *testing.T) {
	t.Parallel()
	f, startPod := newPodFleet(t, podAddress)
	first := startPod("pod-1")
	maps := f.shuffle(remote("map", 2), func(_ context.Context, task driver.Task) error {
		if task.Partition == 0 && task.StageAttempt == 0 {
			first.Decommission(time.Hour, "")
			f.await(podAddress, in(draining))
			assert.Equal(t, draining, f.settled("pod-1"), "it waits for the task")
			f.add("other")
		}
		return nil
	})
	f.run(remote("reduce", 1, maps), nil)
	require.Equal(t, []string{podAddress, "other"}, f.ran("map"))
	require.Equal(t, []string{"pod-1", "other"}, hostsOf(f.outputs()))
	require.Equal(t, draining, f.settled("pod-1"), "it waits for the output")
	require.NoError(t, first.Close())
	f.await("pod-1", in(gone))
	require.Equal(t, []string{"other"}, hostsOf(f.outputs()))
	require.Nil(t, f.Hosts().Place(t.Context(), executor(podAddress)))

	startPod("pod-2")
	require.Equal(t, "pod-2", f.Hosts().Place(t.Context(), executor(podAddress)).Host)
}

func TestNoticeForTheAliasItselfCountsToo(t *testing.T) {
	t.Parallel()
	f, startPod := newPodFleet(t)
	startPod("pod")
	running := f.Hosts().Place(t.Context(), executor(podAddress))
	f.notify(podAddress, 0)
	arrive(t, running.Context().Done())
	require.Nil(t, f.Hosts().Place(t.Context(), executor(podAddress)))
}

func TestOutputsFromBeforeAnAliasWasKnownGoWithItsHost(t *testing.T) {
	t.Parallel()
	f, startPod := newPodFleet(t, podAddress)
	maps := f.shuffle(remote("map", 2), func(_ context.Context, task driver.Task) error {
		if task.Partition == 1 {
			startPod("pod")
		}
		return nil
	})
	f.run(remote("reduce", 1, maps), nil)
	require.Equal(t, []string{"pod", "pod"}, hostsOf(f.outputs()))
}

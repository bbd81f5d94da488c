package main

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/testcluster"
	"github.com/gavel/gavel/internal/wire"
)

const (
	shortNotice    = 100 * time.Millisecond
	active         = gavelv1.HostState_HOST_STATE_ACTIVE
	draining       = gavelv1.HostState_HOST_STATE_DECOMMISSIONING
	decommissioned = gavelv1.HostState_HOST_STATE_DECOMMISSIONED
)

// beside runs a scenario twice with the same driver program: with agents, and without. Without agents, the driver can react
// only to failed fetches.
func beside(t *testing.T, scenario func(t *testing.T, agents bool)) {
	t.Parallel()
	for name, agents := range map[string]bool{"with agents": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, agents)
		})
	}
}

// startReducing returns once every worker has shuffle files, and the reduce tasks are under way.
func (r *rig) startReducing() *testcluster.Process {
	job := r.startDriver()
	r.awaitTasks(len(r.workers), isAny)
	r.hold(isReduce)
	r.awaitTasks(reducers, isReduce)
	return job
}

func awaitChanges(t *testing.T, job *testcluster.Process, count int) {
	testcluster.WaitFor(t, "the driver to hear", func() bool { return strings.Count(job.Stderr(), "a host has changed") >= count })
}

func TestThreeOfSixLeaveTogether(t *testing.T) {
	beside(t, func(t *testing.T, agents bool) {
		r := newRig(t, 6, agents, shortNotice)
		job := r.startReducing()
		r.hold(isAny) // Every task takes longer than the notice.
		r.leave(0, 1, 2)
		for i := 0; agents && i < 3; i++ {
			r.await(i, decommissioned)
		}
		if agents {
			r.awaitTasks(len(r.inputs)+reducers+1, isAny)
		}
		if rounds, failedFetches := r.finish(job); agents {
			require.Equal(t, []int{1, 0}, []int{rounds, failedFetches})
		} else {
			require.Equal(t, 3, rounds)
		}
	})
}

func TestDrainingWorkersFinishTheirTasksHandOverTheirFilesAndLeaveWithNothingRecomputed(t *testing.T) {
	t.Parallel()
	r := newRig(t, 6, true, time.Hour)
	job := r.startDriver()
	r.awaitTasks(6, isAny)
	for _, worker := range r.workers[:3] {
		worker.Signal(syscall.SIGTERM)
	}
	awaitChanges(t, job, 3)
	r.hold(func(t task) bool { return t.Partition == len(r.inputs)-1 }) // The job cannot end before the workers leave.
	for _, worker := range r.workers[:3] {
		require.Zero(t, worker.Wait())
	}
	require.Len(t, r.tasks(isCopy), 3)

	rounds, failedFetches := r.finish(job)
	require.Zero(t, rounds+failedFetches)
	require.Len(t, r.tasks(func(t task) bool { return t.worker < 3 }), 3)
	require.Len(t, r.tasks(isAny), len(r.inputs)+3+reducers)
}

func TestWorkerIsKilledDuringTheMapStage(t *testing.T) {
	beside(t, func(t *testing.T, agents bool) {
		r := newRig(t, 6, agents, shortNotice)
		job := r.startDriver()
		r.awaitTasks(6, isAny)
		r.hold(func(t task) bool { return t.Partition >= 18 })
		r.awaitTasks(18+6, isAny)
		lost := r.winnersOn(0)
		require.NotEmpty(t, lost)
		if r.workers[0].Kill(); agents {
			r.await(0, gavelv1.HostState_HOST_STATE_LOST)
		}

		rounds, failedFetches := r.finish(job)
		all := r.tasks(isAny)
		rebuiltFirst := slices.ContainsFunc(all[:slices.IndexFunc(all, isReduce)], func(t task) bool { return t.Partition == lost[0] && t.worker != 0 })
		require.Equal(t, agents, rebuiltFirst)
		require.Equal(t, agents, rounds == 0)
		require.Equal(t, agents, failedFetches == 0)
	})
}

func TestMostWorkersFreezeTogether(t *testing.T) {
	t.Parallel()
	r := newRig(t, 5, true, shortNotice)
	job := r.startReducing()
	for _, worker := range r.workers[:4] {
		worker.Signal(syscall.SIGSTOP)
	}
	job.WaitForText("most agents have fallen silent")
	for i := range 4 {
		r.await(i, gavelv1.HostState_HOST_STATE_LOST)
	}
	r.finish(job)
}

func TestTenPlannedDeparturesPassAndFourCountedFailuresDoNot(t *testing.T) {
	beside(t, func(t *testing.T, agents bool) {
		departures := map[bool]int{true: 10, false: 4}[agents]
		r := newRig(t, departures+reducers, agents, shortNotice)
		job := r.startReducing()
		for i := range departures {
			r.awaitTasks(1, func(t task) bool { return isReduce(t) && t.StageAttempt == i })
			require.NotEmpty(t, r.winnersOn(i))
			r.leave(i)
			r.hold(func(t task) bool { return isReduce(t) && t.StageAttempt > i })
		}
		if agents {
			rounds, _ := r.finish(job)
			require.Equal(t, 10, rounds)
			return
		}
		require.Equal(t, 1, job.Wait())
		require.Contains(t, job.Stderr(), "has had 4 attempts, of which 4 count")
		r.finish(r.startDriver()) // A new driver counts anew.
	})
}

func TestDeadlineAndBarsOutliveLeaderAndDriverAndAHostCanComeBack(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, 4, true, time.Hour), testcluster.Context(t)
	first := r.startDriver()
	r.awaitTasks(4, isAny)
	r.hold(func(t task) bool { return t.Partition >= 4 })
	r.awaitTasks(8, isAny)
	r.hold(func(t task) bool { return t.Partition >= 4 || isCopy(t) }) // So w0 keeps an output.
	_, err := r.client.DecommissionHost(ctx, &gavelv1.DecommissionHostRequest{Host: "w0"})
	require.NoError(t, err)
	for host, job := range map[string]string{"w1": "", "w2": "wordcount"} {
		_, err = r.client.ExcludeHost(ctx, &gavelv1.ExcludeHostRequest{Host: host, Job: job})
		require.NoError(t, err)
	}
	before, err := r.client.ListAllHosts(ctx, &gavelv1.ListHostsRequest{Job: "wordcount"})
	require.NoError(t, err)

	remote := wire.NewRemote(nil)
	defer remote.Close()
	testcluster.WaitFor(t, "a leader to kill", func() bool {
		status, _ := remote.Status(ctx, r.servers[0], nil)
		leader := slices.Index(r.servers, status.GetLeader())
		if leader >= 0 {
			r.nodes[leader].Kill()
		}
		return leader >= 0
	})
	first.Kill()
	second := r.startDriver()
	r.hold(func(t task) bool { return t.Partition >= 20 && t.worker == 3 || isCopy(t) })
	r.awaitTasks(1, func(t task) bool { return t.Partition == 20 })
	require.Empty(t, r.tasks(func(t task) bool { return t.Epoch > 1 && !isCopy(t) && (t.worker != 3 || t.Partition < 4) }))
	after, err := r.client.ListAllHosts(ctx, &gavelv1.ListHostsRequest{Job: "wordcount"})
	require.NoError(t, err)
	require.Equal(t, draining, after.GetHosts()[0].GetState())
	require.NotNil(t, after.GetHosts()[0].GetDeadline())
	for i, host := range after.GetHosts() {
		was := before.GetHosts()[i]
		require.Equal(t, i == 3, host.GetSchedulable())
		require.True(t, proto.Equal(&gavelv1.Host{Deadline: was.GetDeadline(), Exclusions: was.GetExclusions()},
			&gavelv1.Host{Deadline: host.GetDeadline(), Exclusions: host.GetExclusions()}), "%v became %v", was, host)
	}

	_, err = r.client.RecommissionHost(ctx, &gavelv1.RecommissionHostRequest{Host: "w0"})
	require.NoError(t, err)
	r.await(0, active)
	r.awaitTasks(1, func(t task) bool { return t.Epoch > 1 && t.worker == 0 })
	r.finish(second)
}

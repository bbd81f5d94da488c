package cluster_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/testcluster"
	"github.com/gavel/gavel/notice"
)

func startAwaitingRelease(t *testing.T, agent *cluster.Agent) <-chan error {
	ctx, released := testcluster.Context(t), make(chan error, 1)
	go func() { released <- agent.AwaitRelease(ctx) }()
	return released
}

func TestAwaitReleaseOutlastsAnOutageAndEndsWithItsAgent(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testcluster.Configs(t, 1))
	agents := f.agents(2)
	released, closed := startAwaitingRelease(t, agents[0]), startAwaitingRelease(t, agents[1])
	agents[0].Decommission(time.Hour, "")
	f.await("h0", "DECOMMISSIONING ALIVE 1")
	require.NoError(t, f.nodes[0].Close())
	require.NoError(t, agents[1].Close())
	require.ErrorIs(t, <-closed, cluster.ErrAgentClosed)
	require.ErrorIs(t, agents[1].AwaitRelease(t.Context()), cluster.ErrAgentClosed)

	testcluster.Open(t, f.configs[0])
	f.await("h0", "DECOMMISSIONING ALIVE 1")
	require.Empty(t, released)
	_, err := f.client.ReleaseHost(t.Context(), &gavelv1.ReleaseHostRequest{Job: "j", Epoch: 1, Host: "h0"})
	require.NoError(t, err)
	require.NoError(t, <-released)
}

func TestAwaitReleaseHeedsAnOperatorInASecuredCluster(t *testing.T) {
	t.Parallel()
	s := newSecured(t, 1).open()
	s.issue("an agent", credentials.RoleAgent, "")
	agent := testcluster.OpenAgent(t, cluster.AgentConfig{Host: "h", BootID: "boot", Join: s.configs[0].Join, Credentials: s.dir("an agent")})
	released := startAwaitingRelease(t, agent)
	_, err := s.nodes[0].Client().DecommissionHost(t.Context(), &gavelv1.DecommissionHostRequest{Host: "h", Timeout: durationpb.New(0)})
	require.NoError(t, err)
	require.NoError(t, <-released)
}

func TestAwaitReleaseIgnoresThatOfAnEarlierBoot(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testcluster.Configs(t, 1))
	before := f.open(cluster.AgentConfig{Host: "h", BootID: "first"})
	before.Decommission(0, "")
	f.await("h", "DECOMMISSIONED ALIVE 2")
	require.NoError(t, before.AwaitRelease(testcluster.Context(t)))

	var muted atomic.Bool
	muted.Store(true) // The servers record no agent that does not answer them.
	after := f.open(cluster.AgentConfig{Host: "h", BootID: "second", Bind: testcluster.Span(t, 1)}.WithMute(&muted))
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	require.ErrorIs(t, after.AwaitRelease(ctx), context.DeadlineExceeded)
	f.await("h", "DECOMMISSIONED ALIVE 2")

	released := startAwaitingRelease(t, after)
	muted.Store(false)
	f.await("h", "ACTIVE ALIVE 3")
	require.Empty(t, released)
	after.Decommission(0, "")
	require.NoError(t, <-released)
}

func TestAwaitReleaseIgnoresANoticeThatEndedWhileNoAgentRan(t *testing.T) {
	t.Parallel()
	f, answer := newFleet(t, testcluster.Configs(t, 1)), make(chan struct{})
	open := func(poll func(context.Context) (*notice.Notice, error)) *cluster.Agent {
		return f.open(cluster.AgentConfig{Host: "h", BootID: "same", Notices: []notice.Source{{Name: "file", Interval: time.Hour, Poll: poll}}})
	}
	first := open(func(context.Context) (*notice.Notice, error) { return &notice.Notice{ID: "1"}, nil })
	f.await("h", "DECOMMISSIONED ALIVE 2")
	require.NoError(t, first.Close())
	f.await("h", "DECOMMISSIONED STOPPED 2")

	second := open(func(ctx context.Context) (*notice.Notice, error) {
		select {
		case <-answer:
		case <-ctx.Done():
		}
		return nil, ctx.Err()
	})
	released := make(chan error, 1)
	go func() { released <- second.AwaitRelease(t.Context()) }()
	f.await("h", "DECOMMISSIONED ALIVE 2")
	close(answer)
	f.await("h", "ACTIVE ALIVE 2")
	require.Empty(t, released)
	second.Decommission(0, "")
	require.NoError(t, <-released)
}

package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/testcluster"
	"github.com/gavel/gavel/notice"
)

// fleet is three servers, and a job whose lease keeps drains waiting.
type fleet struct {
	t       testing.TB
	configs []cluster.Config
	nodes   []*cluster.Node
	client  *client.Client
}

func newFleet(t testing.TB, configs []cluster.Config) *fleet {
	f := &fleet{t: t, configs: configs, nodes: testcluster.OpenAll(t, configs), client: testcluster.Client(t, configs[0].Join...)}
	_, err := f.client.AcquireJob(testcluster.Context(t), &gavelv1.AcquireJobRequest{Job: "j", Driver: "d", Ttl: durationpb.New(time.Hour)})
	require.NoError(t, err)
	_, err = f.client.StartStage(testcluster.Context(t), &gavelv1.StartStageRequest{Job: "j", Epoch: 1, Stage: "map", Partitions: 100, Shuffle: true})
	require.NoError(t, err)
	return f
}

func smallFleet(t *testing.T) *fleet {
	t.Parallel()
	return newFleet(t, testcluster.Configs(t, 3))
}

func (f *fleet) open(config cluster.AgentConfig) *cluster.Agent {
	config.Join = f.configs[0].Join
	return testcluster.OpenAgent(f.t, config)
}

// agents returns once each is recorded, and its host has one shuffle output. The hosts are h0, h1 and so on.
func (f *fleet) agents(count int) (agents []*cluster.Agent) {
	for i := range count {
		agents = append(agents, f.open(cluster.AgentConfig{Host: fmt.Sprint("h", i)}))
	}
	for i, agent := range agents {
		f.await(agent.Host(), "ACTIVE ALIVE 1")
		_, err := f.client.Commit(testcluster.Context(f.t), &gavelv1.CommitRequest{
			Job: "j", Stage: "map", Partition: int32(i % 100), Attempt: &gavelv1.Attempt{Epoch: 1}, Host: agent.Host(),
		})
		require.NoError(f.t, err)
	}
	return agents
}

func summary(h *gavelv1.Host) string {
	return fmt.Sprint(strings.TrimPrefix(h.GetState().String(), "HOST_STATE_"), " ", strings.TrimPrefix(h.GetAgentState().String(), "AGENT_STATE_"), " ", h.GetGeneration())
}

// await watches for a host's state, its agent's, and its generation.
func (f *fleet) await(host, want string) *gavelv1.Host {
	f.t.Helper()
	return testcluster.AwaitHost(f.t, f.client, host, func(h *gavelv1.Host) bool { return summary(h) == want })
}

func (f *fleet) outputs() int32 {
	stage, err := f.client.GetStage(testcluster.Context(f.t), &gavelv1.GetStageRequest{Job: "j", Stage: "map"})
	require.NoError(f.t, err)
	return stage.GetCommitted()
}

func (f *fleet) alarms() []string {
	return f.nodes[testcluster.Leader(f.t, f.nodes)].Status().GetAlarms()
}

func TestAgentAnnouncesAndWithdrawsAlsoByGossipAlone(t *testing.T) {
	f := smallFleet(t)
	agent := f.agents(1)[0]
	for _, gossipOnly := range []bool{false, true} {
		agent.GossipOnly(gossipOnly)
		agent.Decommission(time.Hour, strings.Repeat("é", 400))
		host := f.await("h0", "DECOMMISSIONING ALIVE 1")
		require.Equal(t, "agent:worker", host.GetNotices()[0].GetSource())
		require.Contains(t, host.GetNotices()[0].GetReason(), "ééé")
		require.WithinDuration(t, time.Now().Add(time.Hour), host.GetDeadline().AsTime(), testcluster.Patience)
		agent.Recommission()
		f.await("h0", "ACTIVE ALIVE 1")
	}
	require.EqualValues(t, 1, f.outputs())

	agent.Decommission(500*time.Millisecond, "")
	f.await("h0", "DECOMMISSIONED ALIVE 2")
	require.Zero(t, f.outputs())
}

func TestWhatAnAgentsEndDoesToItsHost(t *testing.T) {
	f := smallFleet(t)
	agents := f.agents(6)
	for _, agent := range agents[2:4] {
		agent.Decommission(notice.Never, "")
		require.Nil(t, f.await(agent.Host(), "DECOMMISSIONING ALIVE 1").GetDeadline())
	}
	require.NoError(t, agents[0].Close())
	agents[1].Crash()
	require.NoError(t, agents[2].Close())
	agents[3].Crash()
	f.await("h1", "LOST DEAD 2")
	f.await("h2", "DECOMMISSIONED STOPPED 2")
	f.await("h3", "DECOMMISSIONED DEAD 2")
	f.await("h0", "ACTIVE STOPPED 1")
	require.EqualValues(t, 3, f.outputs())

	f.open(cluster.AgentConfig{Host: "H0."})
	f.open(cluster.AgentConfig{Host: "h1"})
	f.open(cluster.AgentConfig{Host: "h2"})
	f.await("h0", "ACTIVE ALIVE 1")
	f.await("h1", "ACTIVE ALIVE 2")
	f.await("h2", "DECOMMISSIONED ALIVE 2")
	require.EqualValues(t, 3, f.outputs())
}

func TestAgentThatOnlyTheLeaderCannotReachIsNotLost(t *testing.T) {
	f := smallFleet(t)
	witness := f.agents(4)[0]
	// Others reach the agent through a relay, at another loopback address.
	bind := netip.MustParseAddrPort(testcluster.Addresses(t, 1)[0])
	relay, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 2), Port: int(bind.Port())})
	if err != nil {
		t.Skip("there is no second loopback address: ", err)
	}
	defer relay.Close()
	var blocked atomic.Value
	go func() {
		for packet := make([]byte, 1<<16); ; {
			n, from, err := relay.ReadFromUDP(packet)
			if err != nil {
				return
			} else if from.String() != blocked.Load() {
				_, _ = relay.WriteToUDPAddrPort(packet[:n], bind)
			}
		}
	}()
	agent := f.open(cluster.AgentConfig{Host: "far", Bind: bind.String(), Advertise: "127.0.0.2"})
	f.await("far", "ACTIVE ALIVE 1")
	agent.GossipOnly(true)
	blocked.Store(f.nodes[testcluster.Leader(t, f.nodes)].Status().GetGossipAddress())

	// Two real deaths, one after the other, take longer than a false one would.
	witness.Crash()
	f.await("h0", "LOST DEAD 2")
	witness = f.open(cluster.AgentConfig{Host: "h0"})
	f.await("h0", "ACTIVE ALIVE 2")
	witness.Crash()
	f.await("h0", "LOST DEAD 3")
	f.await("far", "ACTIVE ALIVE 1")
}

func TestHostWithTwoAgentsHeedsBothAndOutlivesEither(t *testing.T) {
	f := smallFleet(t)
	first := f.agents(1)[0]
	path := filepath.Join(t.TempDir(), "drain")
	require.NoError(t, notice.WriteFile(path, time.Hour, ""))
	second := f.open(cluster.AgentConfig{Host: "h0", Notices: []notice.Source{notice.File(path)}})
	f.await("h0", "DECOMMISSIONING ALIVE 1")
	require.NoError(t, os.Remove(path))
	f.await("h0", "ACTIVE ALIVE 1")

	first.Decommission(time.Hour, "")
	f.await("h0", "DECOMMISSIONING ALIVE 1")
	first.Recommission()
	f.await("h0", "ACTIVE ALIVE 1")
	second.Crash()
	testcluster.WaitFor(t, "the first to take over", func() bool { return f.nodes[0].HasRecorded(first) })
	f.await("h0", "ACTIVE ALIVE 1")
	require.EqualValues(t, 1, f.outputs())
}

func TestRebootThatIsQuickerThanGossipStillLosesTheOutputs(t *testing.T) {
	f := smallFleet(t)
	before := f.open(cluster.AgentConfig{Host: "h0", BootID: "first"})
	before.Decommission(time.Hour, "")
	f.await("h0", "DECOMMISSIONING ALIVE 1")
	_, err := f.client.Commit(t.Context(), &gavelv1.CommitRequest{Job: "j", Stage: "map", Attempt: &gavelv1.Attempt{Epoch: 1}, Host: "h0"})
	require.NoError(t, err)

	after := f.open(cluster.AgentConfig{Host: "h0", BootID: "second"}) // The first still seems alive.
	require.Empty(t, f.await("h0", "ACTIVE ALIVE 2").GetNotices())
	require.Zero(t, f.outputs())
	require.NoError(t, before.Close())
	after.Decommission(time.Hour, "")
	f.await("h0", "DECOMMISSIONING ALIVE 2")
}

func TestNoticeGivenWithNoLeaderIsNotLostEvenIfItsAgentDies(t *testing.T) {
	f := smallFleet(t)
	agents := f.agents(2)
	survivor := testcluster.Leader(t, f.nodes)
	others := []int{(survivor + 1) % 3, (survivor + 2) % 3}
	for _, i := range others {
		require.NoError(t, f.nodes[i].Close())
	}
	waitForProblem(t, f.nodes[survivor], "no quorum*")
	for _, agent := range agents {
		agent.Decommission(time.Hour, "")
		testcluster.WaitFor(t, "the notice", func() bool { return f.nodes[survivor].HasHeardNotice(agent.Host()) })
	}
	agents[1].Crash()
	for _, i := range others {
		f.nodes[i] = testcluster.Open(t, f.configs[i])
	}
	f.await("h0", "DECOMMISSIONING ALIVE 1")
	f.await("h1", "DECOMMISSIONED DEAD 2")
}

func TestDeadlinesBarsAndAgentsOutliveEveryServer(t *testing.T) {
	f := smallFleet(t)
	agents := f.agents(4)
	agents[0].Decommission(time.Hour, "")
	draining := f.await("h0", "DECOMMISSIONING ALIVE 1")
	barred, err := f.client.ExcludeHost(t.Context(), &gavelv1.ExcludeHostRequest{Host: "h1", Job: "j"})
	require.NoError(t, err)
	for _, node := range f.nodes {
		require.NoError(t, node.Close())
	}
	agents[2].Crash()
	agents[3].Decommission(time.Hour, "")

	f.nodes = testcluster.OpenAll(t, f.configs)
	f.await("h2", "LOST DEAD 2")
	f.await("h3", "DECOMMISSIONING ALIVE 1")
	require.True(t, proto.Equal(draining, f.await("h0", "DECOMMISSIONING ALIVE 1")))
	require.True(t, proto.Equal(barred.GetHost().GetExclusions()[0], f.await("h1", "ACTIVE ALIVE 1").GetExclusions()[0]))
}

func TestSourcesAreKeptApartAndAnErrorWithdrawsNothing(t *testing.T) {
	f := smallFleet(t)
	var answer atomic.Value
	var polls atomic.Int32
	say := func(id string) {
		answer.Store(id)
		seen := polls.Load()
		testcluster.WaitFor(t, "a poll", func() bool { return polls.Load() > seen+1 })
	}
	answer.Store("none")
	path := filepath.Join(t.TempDir(), "drain")
	agent := f.open(cluster.AgentConfig{Host: "h", Notices: []notice.Source{notice.File(path), {
		Name: "cloud", Interval: time.Millisecond, Poll: func(context.Context) (*notice.Notice, error) {
			defer polls.Add(1)
			switch id := answer.Load().(string); id {
			case "none":
				return nil, nil
			case "error":
				return nil, errors.New("unclear")
			default:
				return &notice.Notice{ID: id, Timeout: time.Hour}, nil
			}
		},
	}}})
	sources := func(want ...string) {
		t.Helper()
		testcluster.AwaitHost(t, f.client, "h", func(h *gavelv1.Host) bool {
			return slices.EqualFunc(h.GetNotices(), want, func(n *gavelv1.Notice, name string) bool { return n.GetSource() == "agent:"+name })
		})
	}
	say("a")
	sources("cloud")
	say("error")
	agent.Decommission(time.Hour, "")
	sources("cloud", "worker")
	say("none")
	sources("worker")
	say("a") // The same notice may come back.
	sources("cloud", "worker")

	// What an operator withdrew stays withdrawn, though the agent still reports it. And a last notice is not missed.
	_, err := f.client.RecommissionHost(t.Context(), &gavelv1.RecommissionHostRequest{Host: "h"})
	require.NoError(t, err)
	require.NoError(t, notice.WriteFile(path, time.Hour, ""))
	require.NoError(t, agent.Close())
	f.await("h", "DECOMMISSIONED STOPPED 2")
	sources("file")
}

func TestAgentWaitsForAClusterFollowsItsSuccessorAndLeavesNothingBehind(t *testing.T) {
	others := goleak.IgnoreCurrent()
	configs := testcluster.Configs(t, 1)
	agent := testcluster.OpenAgent(t, cluster.AgentConfig{Host: strings.Repeat("h", 253), Join: configs[0].Join})
	agent.Decommission(time.Hour, strings.Repeat("why ", 100))
	for range 2 {
		configs[0].DataDir = t.TempDir()
		node := testcluster.Open(t, configs[0])
		testcluster.AwaitHost(t, node.Client(), agent.Host(), func(h *gavelv1.Host) bool { return len(h.GetNotices()) == 1 })
		require.NoError(t, node.Close())
	}
	require.NoError(t, agent.Close())
	require.NoError(t, agent.Close())
	goleak.VerifyNone(t, others)
}

func TestBadAgentsAreRefused(t *testing.T) {
	t.Parallel()
	join := testcluster.Addresses(t, 1)
	for want, config := range map[string]cluster.AgentConfig{
		"addresses to join":   {},
		"not HOST:PORT":       {Join: []string{"nowhere"}},
		"1 to 253 bytes":      {Join: join, Host: strings.Repeat("h", 254)},
		"needs a unique name": {Join: join, Notices: []notice.Source{notice.File("a"), notice.File("b")}},
		"needs a Poll":        {Join: join, Notices: []notice.Source{{Name: "empty"}}},
		"every interface, so give the host to advertise too; and it is beyond loopback": {Join: join, Bind: "0.0.0.0:0"},
		"one name or address": {Join: join, Aliases: []string{"a b"}},
		"there are 9 aliases": {Join: join, Aliases: []string{"fd00::1", "fd00::2", "fd00::3"}},
	} {
		_, err := cluster.OpenAgent(config)
		require.ErrorContains(t, err, want)
	}
}

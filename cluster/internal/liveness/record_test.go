package liveness

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/gossip"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

func TestSecondAgentsNoticeIsRelayedOnlyOnceItAnswers(t *testing.T) {
	earlier, err := proto.Marshal(&storedv1.AgentReport{
		Host: "h", Notices: []*storedv1.AgentNotice{{Source: "ec2", Id: 1}},
		Agent: &storedv1.Agent{Name: "agent/earlier", GossipAddress: "127.0.0.1:1", StartedUnixNanos: 1, Sequence: 1, State: agentAlive},
	})
	require.NoError(t, err)
	reports := NewReports()
	reports.Hear(earlier)
	recorded := map[string]fsm.RecordedAgent{"h": {Agent: &storedv1.Agent{Name: "agent/later", StartedUnixNanos: 2, State: agentAlive}}}
	var relayed map[string]uint64
	relay := func(answers bool) (news []*storedv1.AgentReport) {
		news, relayed = reports.newsOfSecondAgents(reports.list(recorded), recorded, relayed, func(gossip.Member) bool { return answers })
		return news
	}
	require.Empty(t, relay(false))
	require.Len(t, relay(true), 1)
	require.Empty(t, relay(true), "the state has it")
}

package cluster_test

import (
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
	"github.com/gavel/gavel/internal/testcluster"
)

// FuzzGossip gives a running leader each input as an agent's report, as a member's metadata, and in a packet. An input that names an
// address gets the test's own in its place, since the leader would ping it.
func FuzzGossip(f *testing.F) {
	node := testcluster.Open(f, cluster.Config{DataDir: f.TempDir(), Bind: "127.0.0.1:0"})
	status := node.Status()
	sink, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(f, err)
	defer sink.Close()
	report, err := proto.Marshal(&storedv1.AgentReport{
		Host: "h", Replaces: new("agent/0"), NoticesOnly: true,
		Agent:   &storedv1.Agent{Name: "agent/1", GossipAddress: "a", Boot: 1, StartedUnixNanos: 1, Sequence: 1, State: gavelv1.AgentState_AGENT_STATE_ALIVE},
		Notices: []*storedv1.AgentNotice{{Source: "ec2", Id: 1, TimeoutMillis: 5, Reason: "r"}, {Source: "file"}},
	})
	require.NoError(f, err)
	peer, err := proto.Marshal(&storedv1.Peer{Id: "p", Boot: 1, Version: "v", Seal: []byte("s")})
	require.NoError(f, err)
	for _, input := range testcluster.Mutants(2000, report, report, peer, []byte("qname nowhere asker nowhere"), []byte("aagent/1")) {
		f.Add(input)
	}

	f.Fuzz(func(t *testing.T, input []byte) {
		if parsed := (&storedv1.AgentReport{}); proto.Unmarshal(input, parsed) == nil && parsed.GetAgent().GetGossipAddress() != "" {
			parsed.Agent.GossipAddress = sink.LocalAddr().String()
			input, _ = proto.Marshal(parsed)
		} else if strings.ContainsRune(string(input), ':') {
			t.Skip("it may name an address")
		}
		node.HearGossip(input)
		conn, err := net.Dial("udp", status.GetGossipAddress())
		require.NoError(t, err)
		defer conn.Close()
		label := "gavel/" + status.GetClusterId()
		_, _ = conn.Write(slices.Concat([]byte{244, byte(len(label))}, []byte(label), []byte{8}, input)) // memberlist's "user message".
		require.False(t, isDone(node))
	})

	testcluster.OpenAgent(f, cluster.AgentConfig{Host: "real", Join: []string{node.Address()}}).Decommission(time.Hour, "")
	testcluster.AwaitHost(f, node.Client(), "real", func(h *gavelv1.Host) bool { return len(h.GetNotices()) > 0 })
	require.NoError(f, node.Close())
}

package cluster_test

import (
	"net"
	"slices"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/gossip"
	"github.com/gavel/gavel/internal/testcluster"
)

func openGossipPort(t *testing.T) *gossip.Port {
	port, err := gossip.Listen(&net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}, "127.0.0.1", hclog.NewNullLogger())
	require.NoError(t, err)
	t.Cleanup(port.Close)
	return port
}

func TestOversizeMetadataIsAnErrorAndNoPanic(t *testing.T) {
	t.Parallel()
	config := gossip.Config{Port: openGossipPort(t), Name: "a", Meta: make([]byte, gossip.MaxMetaBytes+1), Logger: hclog.NewNullLogger()}
	_, err := gossip.Enter(config)
	require.ErrorContains(t, err, "512 bytes")

	config.Meta = config.Meta[1:]
	pool, err := gossip.Enter(config)
	require.NoError(t, err)
	defer pool.Stop()
	require.ErrorContains(t, pool.Announce(make([]byte, gossip.MaxMetaBytes+1)), "512 bytes")
}

// The others keep running, so they remember the server at its old address.
func TestServerThatMovesIsFoundAtItsNewAddress(t *testing.T) {
	t.Parallel()
	configs := testcluster.Configs(t, 3)
	nodes := testcluster.OpenAll(t, configs)
	nodes[0].CloseGossipPort() // memberlist would free the name of a server that left.
	require.NoError(t, nodes[0].Close())
	configs[0].Bind = testcluster.Addresses(t, 1)[0]
	moved := testcluster.Open(t, configs[0])
	testcluster.WaitFor(t, "the new address", func() bool {
		return slices.ContainsFunc(nodes[1].Status().GetMembers(), func(m *gavelv1.Member) bool { return m.GetAlive() && m.GetAddress() == moved.Address() })
	})
	require.NoError(t, nodes[2].Close())
	openStage(t, moved.Client(), 1)
}

package transport_test

import (
	"errors"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/internal/wire"
	"github.com/gavel/gavel/transport"
)

// newPeers resolves every id to one address.
func newPeers(t *testing.T, clusterID, id, peerAddress string) *transport.Peers {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	peers := transport.NewPeers(transport.PeersConfig{
		Listener: listener, Dial: wire.DialFrom(nil), ID: id, ClusterID: clusterID, Resolve: func(string) string { return peerAddress },
	})
	t.Cleanup(func() { require.NoError(t, peers.Close()) })
	return peers
}

func TestMessagesForAnotherServerOrClusterAreNotDelivered(t *testing.T) {
	receiver := newPeers(t, "x", "b", "")
	send := func(clusterID, to string) ([]byte, error) {
		out, err := newPeers(t, clusterID, "a", receiver.Addr().String()).Dial(t.Context(), to)
		require.NoError(t, err)
		_, err = io.WriteString(out, "message")
		require.NoError(t, errors.Join(err, out.Close()))
		in, err := receiver.Accept()
		require.NoError(t, err)
		defer in.Close()
		return io.ReadAll(in)
	}
	for _, wrong := range [][2]string{{"y", "b"}, {"x", "c"}} {
		got, err := send(wrong[0], wrong[1])
		require.ErrorContains(t, err, "wants another server or cluster")
		require.Empty(t, got)
	}
	got, err := send("x", "b")
	require.NoError(t, err)
	require.Equal(t, "message", string(got))
}

package cluster_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/gossip"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
	"github.com/gavel/gavel/internal/testcluster"
	"github.com/gavel/gavel/internal/wire"
)

func TestAgentWithTheKeyIsHeard(t *testing.T) {
	t.Parallel()
	s := newSecured(t, 1).open()
	s.issue("agent", credentials.RoleAgent, "")
	testcluster.OpenAgent(t, cluster.AgentConfig{Host: "h", Join: s.configs[0].Join, Credentials: s.dir("agent")}).Decommission(time.Hour, "")
	testcluster.AwaitHost(t, s.nodes[0].Client(), "h", func(h *gavelv1.Host) bool { return len(h.GetNotices()) > 0 })

	_, err := cluster.OpenAgent(cluster.AgentConfig{Join: s.configs[0].Join, Credentials: s.dir(credentials.AdminDir)})
	require.ErrorContains(t, err, "an agent needs the file gossip.key")
	_, err = cluster.OpenAgent(cluster.AgentConfig{Join: s.configs[0].Join, Bind: "192.0.2.1:7602"})
	require.ErrorContains(t, err, "is beyond loopback")
}

func TestGossipKeyMakesNobodyAServer(t *testing.T) {
	t.Parallel()
	s := newSecured(t, 3).open()
	s.issue("agent", credentials.RoleAgent, "")
	self, other := s.nodes[0].Status(), s.nodes[1].Status()
	claim := func(id string, keys [][]byte) (name string) {
		meta, err := proto.Marshal(&storedv1.Peer{Id: id, Boot: 99, Level: 1, ApiAddress: "127.0.0.1:1", RaftAddress: "127.0.0.1:1", Seal: make([]byte, 32)})
		require.NoError(t, err)
		pool, err := gossip.Enter(gossip.Config{Port: openGossipPort(t), ClusterID: self.GetClusterId(), Name: id + ".99", Meta: meta, Keys: keys, Logger: hclog.NewNullLogger()})
		require.NoError(t, err)
		t.Cleanup(pool.Stop)
		pool.Meet(self.GetGossipAddress())
		return id + ".99"
	}
	keyless := claim("keyless", nil)
	for _, id := range []string{"newcomer", other.GetId()} {
		name := claim(id, s.store("agent").GossipKeys())
		testcluster.WaitFor(t, "the claim to arrive", func() bool { return s.nodes[0].HearsInGossip(name) })
	}
	require.False(t, s.nodes[0].HearsInGossip(keyless))
	require.Empty(t, s.nodes[0].KnownAddress("newcomer"))
	require.Equal(t, other.GetAddress(), s.nodes[0].KnownAddress(other.GetId()))

	s.configs[0].DataDir, s.configs[0].Bind, s.configs[0].Credentials = t.TempDir(), "127.0.0.1:0", s.dir("agent")
	_, err := cluster.Open(s.configs[0])
	require.ErrorContains(t, err, "a server needs the file server.crt")
}

// otherCertificate is one that the cluster's authority has signed for something that is not a server.
func (s *secured) otherCertificate() tls.Certificate {
	signer, err := tls.LoadX509KeyPair(s.dir("authority/ca.crt"), s.dir("authority/ca.key"))
	require.NoError(s.t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(s.t, err)
	template := &x509.Certificate{DNSNames: []string{"web.example"}, NotAfter: time.Now().Add(time.Hour)}
	signed, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	require.NoError(s.t, err)
	return tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: key}
}

// raftAnswers sends an empty request for a vote, which Raft answers with an error message.
func raftAnswers(t *testing.T, node *cluster.Node, config *tls.Config) bool {
	conn, err := net.Dial("tcp", node.RaftAddress())
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(testcluster.Patience)))
	if config != nil {
		conn = tls.Client(conn, config)
	}
	_, _ = fmt.Fprintf(conn, "gavel raft 1 %s %s\n\x01\x80", node.Status().GetClusterId(), node.Status().GetId())
	_, err = io.ReadFull(conn, make([]byte, 20))
	return err == nil
}

func TestOnlyAServersCertificateReachesRaftOrPassesForAServer(t *testing.T) {
	t.Parallel()
	s := newSecured(t, 1).open()
	node, otherSigned, otherCluster := s.nodes[0], s.store("admin").DialTLS(), s.store("admin").DialTLS()
	otherSigned.Certificates = []tls.Certificate{s.otherCertificate()}
	otherCluster.Certificates = newSecured(t, 1).store("server").DialTLS().Certificates

	require.True(t, raftAnswers(t, node, s.store("server").DialTLS()))
	for name, config := range map[string]*tls.Config{"no TLS": nil, "a token's holder": s.store("admin").DialTLS(), "no server's": otherSigned, "another cluster's": otherCluster} {
		require.False(t, raftAnswers(t, node, config), name)
	}

	conn, err := tls.Dial("tcp", node.Address(), otherSigned)
	require.NoError(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "GET /snapshot HTTP/1.0\r\n\r\n")
	reply, _ := io.ReadAll(conn)
	require.Contains(t, string(reply), "401 Unauthorized")
}

func TestClientWithWrongCredentialsIsToldWhy(t *testing.T) {
	t.Parallel()
	s := newSecured(t, 1).open()
	for want, store := range map[string]*credentials.Store{"without credentials": nil, "unknown authority": newSecured(t, 1).store("admin")} {
		remote := wire.NewRemote(store)
		_, err := remote.Status(testcluster.Context(t), s.nodes[0].Address(), nil)
		require.ErrorContains(t, err, want)
		remote.Close()
	}
	s.issue("reader", credentials.RoleRead, "")
	c, err := client.New(client.Config{Servers: s.configs[0].Join, Credentials: s.dir("reader")})
	require.NoError(t, err)
	defer c.Close()
	err = c.SaveSnapshot(context.Background(), s.dir("backup"))
	require.Equal(t, gavelv1.ErrorReason_ERROR_REASON_PERMISSION_DENIED, client.Reason(err))
	require.NoFileExists(t, s.dir("backup"))
}

func TestCertificateIsReloadedAndABadOneIsNot(t *testing.T) {
	t.Parallel()
	s := newSecured(t, 1).open()
	names := func() []string {
		conn, err := tls.Dial("tcp", s.nodes[0].Address(), s.store("admin").DialTLS())
		require.NoError(t, err)
		defer conn.Close()
		return conn.ConnectionState().PeerCertificates[0].DNSNames
	}
	awaitStale := func(value string) {
		testcluster.WaitFor(t, "a reload", func() bool {
			_, metrics := s.send(s.nodes[0], s.store("admin").Token(), "/metrics", nil)
			return strings.Contains(string(metrics), "\ngavel_credentials_stale "+value)
		})
	}
	require.NoError(t, os.Truncate(s.dir("server/server.key"), 40))
	awaitStale("1")
	require.NotContains(t, names(), "new.example")
	require.NoError(t, s.authority.IssueServer(s.dir("server"), []string{"new.example"}, time.Hour))
	awaitStale("0")
	require.Contains(t, names(), "new.example")
}

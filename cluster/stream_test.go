package cluster_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/protocol"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
	"github.com/gavel/gavel/internal/testcluster"
	"github.com/gavel/gavel/internal/wire"
	"github.com/gavel/gavel/transport"
)

func (l limited) openStream() (net.Conn, *bufio.Reader) {
	conn, err := net.Dial("tcp", l.node.Address())
	require.NoError(l.t, err)
	l.t.Cleanup(func() { _ = conn.Close() })
	fmt.Fprint(conn, "GET /internal/stream HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: gavel/1\r\n\r\n")
	replies := bufio.NewReader(conn)
	response, err := http.ReadResponse(replies, nil)
	require.NoError(l.t, err)
	require.NoError(l.t, response.Body.Close())
	require.Equal(l.t, http.StatusSwitchingProtocols, response.StatusCode)
	return conn, replies
}

// sendFrame spells out the protocol, which released clients rely on.
func (l limited) sendFrame(frame string) *storedv1.StreamReply {
	conn, replies := l.openStream()
	defer conn.Close()
	_, err := io.WriteString(conn, frame)
	require.NoError(l.t, err)
	size, err := wire.ReadFrameSize(replies)
	require.NoError(l.t, err)
	data, reply := make([]byte, size), &storedv1.StreamReply{}
	_, err = io.ReadFull(replies, data)
	require.NoError(l.t, err)
	require.NoError(l.t, proto.Unmarshal(data, reply))
	return reply
}

func (l limited) awaitInUse(resource, amount string) {
	testcluster.WaitFor(l.t, resource+" in use to be "+amount, func() bool {
		_, metrics := get(l.t, l.node, "/metrics")
		return strings.Contains(metrics, fmt.Sprintf("gavel_in_use{resource=%q} %s\n", resource, amount))
	})
}

func TestStreamAnswersFramesAndNamesWhatIsWrongWithThem(t *testing.T) {
	l := newLimited(t, func(*transport.Limits) {})
	reply := l.sendFrame("\x00\x00\x00\x0e" + "\x0a\x0c\x5a\x0a" + "\x0a\x01j\x12\x01s\x22\x02\x08\x01")
	require.Equal(t, gavelv1.Verdict_VERDICT_GRANTED, reply.GetResults()[0].GetCommit().GetVerdict())
	require.Equal(t, l.node.Status().GetClusterId(), reply.GetClusterId())
	require.Equal(t, l.node.Status().GetTerm(), reply.GetTerm())

	for frame, why := range map[string]string{
		"\x00\x00\x00\x0e\x0a\x0c\x5a\x0a\x0a\x01\xff\x12\x01s\x22\x02\x08\x01":      "job is not UTF-8",
		"\x00\x00\x00\x10\x0a\x0e\x5a\x0c\x0a\x01j\x12\x01s\x22\x02\x08\x01\x78\x01": "newer than this version",
	} {
		require.Contains(t, l.sendFrame(frame).GetResults()[0].GetError().GetMessage(), why)
	}
	for frame, why := range map[string]string{
		"\x00\x00\x00\x02\x0a\x7f":                            "cannot be read",
		"\x00\x00\x40\x00" + strings.Repeat("\x0a\x00", 8192): "more than 4096 calls",
		"\xff\xff\xff\xff" + strings.Repeat("x", 8<<20+1):     "past the limit",
	} {
		require.Contains(t, l.sendFrame(frame).GetError().GetMessage(), why)
	}
	status, _ := get(t, l.node, "/internal/stream")
	require.Equal(t, http.StatusBadRequest, status)
	l.awaitInUse("connections", "1")
}

func TestStreamIsHeldToTheLimitsOnlyWhileItCarriesABatch(t *testing.T) {
	l := newLimited(t, func(limits *transport.Limits) { limits.Bytes = 1 << 20 })
	stream := func(manifestBytes int) error {
		call := protocol.NewCall(&gavelv1.CommitRequest{Job: "j", Stage: "s", Partition: int32(min(manifestBytes, 1)), Attempt: &gavelv1.Attempt{Epoch: 1}, Manifest: make([]byte, manifestBytes)})
		_, _, err := l.remote.Stream(testcluster.Context(t), wire.Target{Address: l.node.Address()}, []*gavelv1.Call{call})
		return err
	}
	hog, _ := l.openStream()
	l.awaitInUse("requests", "1") // The scrape.
	fmt.Fprint(hog, "\x00\x10\x00\x00")
	l.awaitInUse("requests", "2")
	l.awaitRefusal("1048576 bytes", func() error { return stream(400 << 10) })
	require.NoError(t, stream(0))
	require.NoError(t, hog.Close())
	l.awaitInUse("bytes", "0")
	require.NoError(t, stream(400<<10))
}

func TestOpenStreamKeepsToItsRoleAndEndsWithItsToken(t *testing.T) {
	t.Parallel()
	s := newSecured(t, 1).open()
	s.issue("driver", credentials.RoleDriver, "etl/")
	remote, to := wire.NewRemote(s.store("driver")), wire.Target{Address: s.nodes[0].Address()}
	defer remote.Close()
	calls := []*gavelv1.Call{
		protocol.NewCall(&gavelv1.CommitRequest{Job: "etl/x", Stage: "s", Attempt: &gavelv1.Attempt{}}),
		protocol.NewCall(&gavelv1.CommitRequest{Job: "other", Stage: "s", Attempt: &gavelv1.Attempt{}}),
	}
	_, err := s.nodes[0].Client().ListJobs(testcluster.Context(t), &gavelv1.ListJobsRequest{})
	require.NoError(t, err)
	results, _, err := remote.Stream(testcluster.Context(t), to, calls)
	require.NoError(t, err)
	require.Equal(t, gavelv1.Verdict_VERDICT_CLOSED, results[0].GetCommit().GetVerdict())
	require.Equal(t, gavelv1.ErrorReason_ERROR_REASON_PERMISSION_DENIED, results[1].GetError().GetReason())

	_, _, err = remote.Stream(testcluster.Context(t), wire.Target{Address: to.Address, ClusterID: "another"}, calls)
	require.Equal(t, gavelv1.ErrorReason_ERROR_REASON_WRONG_CLUSTER, protocol.ReasonOf(err))
	_, _, err = remote.Stream(testcluster.Context(t), to, calls)
	require.NoError(t, err)

	grant, err := credentials.ReadGrant(s.dir("driver"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(s.dir("server/revoked"), fmt.Appendln(nil, grant.ID), 0o600))
	testcluster.WaitFor(t, "the revocation", func() bool {
		_, _, err = remote.Stream(testcluster.Context(t), to, calls)
		return err != nil
	})
	require.ErrorContains(t, err, "was revoked")
}

package cluster_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/internal/testcluster"
	"github.com/gavel/gavel/internal/wire"
	"github.com/gavel/gavel/transport"
)

// limited is a node with small limits, and single tries at it.
type limited struct {
	t      *testing.T
	node   *cluster.Node
	remote *wire.Remote
}

func newLimited(t *testing.T, lower func(*transport.Limits)) limited {
	t.Parallel()
	limits := transport.DefaultLimits()
	lower(&limits)
	l := limited{t: t, node: testcluster.Open(t, cluster.Config{DataDir: t.TempDir(), Bind: "127.0.0.1:0"}.WithLimits(limits)), remote: wire.NewRemote(nil)}
	t.Cleanup(l.remote.Close)
	openStage(t, l.node.Client(), 10)
	return l
}

func (l limited) try(ctx context.Context, request proto.Message) error {
	_, _, err := l.remote.Batch(ctx, wire.Target{Address: l.node.Address()}, []*gavelv1.Call{protocol.NewCall(request)})
	return err
}

func (l limited) renew() error {
	return l.try(testcluster.Context(l.t), &gavelv1.RenewJobRequest{Job: "j", Epoch: 1})
}

func (l limited) awaitRefusal(limit string, try func() error) {
	l.t.Helper()
	var err error
	testcluster.WaitFor(l.t, "a refusal", func() bool {
		err = try()
		return protocol.ReasonOf(err) == gavelv1.ErrorReason_ERROR_REASON_OVERLOADED
	})
	require.ErrorContains(l.t, err, "unavailable: this server is at its limit of "+limit+": retry")
}

// stall sends a request's head and no body.
func (l limited) stall(length int) net.Conn {
	conn, err := net.Dial("tcp", l.node.Address())
	require.NoError(l.t, err)
	l.t.Cleanup(func() { _ = conn.Close() })
	fmt.Fprintf(conn, "POST /gavel.v1.CoordinatorService/Commit HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: %d\r\nExpect: 100-continue\r\n\r\n", length)
	line, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(l.t, err)
	require.Contains(l.t, line, "100 Continue")
	return conn
}

func TestWatchersPastTheLimitAreRefusedAndStarveNoCall(t *testing.T) {
	l := newLimited(t, func(limits *transport.Limits) { limits.Watchers = 3 })
	watch := func(ctx context.Context, wait time.Duration) error {
		return l.try(ctx, &gavelv1.GetJobRequest{Job: "j", AfterRevision: 1 << 40, Wait: durationpb.New(wait)})
	}
	ctx, cancel := context.WithCancel(t.Context())
	var watchers sync.WaitGroup
	for range 3 {
		watchers.Go(func() { _ = watch(ctx, time.Hour) })
	}
	testcluster.WaitFor(t, "three watchers", func() bool {
		_, metrics := get(t, l.node, "/metrics")
		return strings.Contains(metrics, `gavel_in_use{resource="watchers"} 3`)
	})
	l.awaitRefusal("3 watchers", func() error { return watch(ctx, time.Hour) })
	require.NoError(t, l.renew())
	cancel()
	watchers.Wait()
	testcluster.WaitFor(t, "room again", func() bool { return watch(t.Context(), time.Millisecond) == nil })
}

func TestConnectionsAndRequestsPastTheirLimitsAreTold(t *testing.T) {
	for limit, lower := range map[string]func(*transport.Limits){
		"2 connections": func(limits *transport.Limits) { limits.Connections = 2 },
		"2 requests":    func(limits *transport.Limits) { limits.Requests = 2 },
	} {
		t.Run(limit, func(t *testing.T) {
			l := newLimited(t, lower)
			first, _ := l.stall(10), l.stall(10)
			l.awaitRefusal(limit, l.renew)
			status, _ := get(t, l.node, "/livez")
			require.Equal(t, http.StatusOK, status)
			require.NoError(t, first.Close())
			testcluster.WaitFor(t, "room again", func() bool { return l.renew() == nil })
		})
	}
}

func TestLargeRequestsAndRepliesShareABudgetThatSmallOnesEscape(t *testing.T) {
	l := newLimited(t, func(limits *transport.Limits) { limits.Bytes = 1 << 20 })
	large := &gavelv1.CommitRequest{Job: "j", Stage: "s", Attempt: &gavelv1.Attempt{Epoch: 1}, Manifest: make([]byte, 512<<10)}
	require.NoError(t, l.try(t.Context(), large))
	testcluster.WaitFor(t, "the bytes to be given back", func() bool {
		_, metrics := get(t, l.node, "/metrics")
		return strings.Contains(metrics, `gavel_in_use{resource="bytes"} 0`)
	})
	hog := l.stall(1 << 20)
	l.awaitRefusal("1048576 bytes", func() error { return l.try(t.Context(), large) })
	l.awaitRefusal("1048576 bytes", func() error { return l.try(t.Context(), &gavelv1.GetStageRequest{Job: "j", Stage: "s"}) })
	require.NoError(t, l.renew())

	// A body of unknown length is charged as it comes.
	response, err := http.Post("http://"+l.node.Address()+"/gavel.v1.CoordinatorService/GetJob", "application/json", io.MultiReader(strings.NewReader(strings.Repeat(" ", 100<<10))))
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, "ERROR_REASON_OVERLOADED", response.Header.Get("Gavel-Reason"))

	require.NoError(t, hog.Close())
	testcluster.WaitFor(t, "room again", func() bool { return l.try(t.Context(), large) == nil })
}

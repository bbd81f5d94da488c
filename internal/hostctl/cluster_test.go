package hostctl

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/testcluster"
)

// fixture is a server with a job whose lease keeps drains waiting.
type fixture struct {
	Cluster
	t   *testing.T
	ctx context.Context
	// writes has each batch that was more than a read, as it was sent.
	writes [][]*gavelv1.Call
	direct *client.Client
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t, ctx: testcluster.Context(t), direct: testcluster.Open(t, cluster.Config{DataDir: t.TempDir()}).Client()}
	f.Cluster = Cluster{Client: client.InProcess(f), Patience: testcluster.Patience}
	t.Cleanup(func() { _ = f.Client.Close() })
	_, err := f.direct.AcquireJob(f.ctx, &gavelv1.AcquireJobRequest{Job: "j", Driver: "d", Ttl: durationpb.New(time.Hour)})
	require.NoError(t, err)
	return f
}

func (f *fixture) ClusterID() string { return f.direct.ClusterID() }

func (f *fixture) Batch(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
	if !fsm.IsRead(calls[0]) {
		f.writes = append(f.writes, calls)
	}
	response, err := f.direct.Batch(ctx, &gavelv1.BatchRequest{Calls: calls})
	return response.GetResults(), err
}

func (f *fixture) hosts() *gavelv1.ListHostsResponse {
	list, err := f.List(f.ctx, "")
	require.NoError(f.t, err)
	return list
}

// notices gives each host with its notices' sources and timeouts, as in "a[operator 1h0m0s] b[]".
func (f *fixture) notices() string {
	var hosts []string
	for _, host := range f.hosts().GetHosts() {
		var notices []any
		for _, n := range host.GetNotices() {
			notices = append(notices, n.GetSource(), timeoutOf(n))
		}
		hosts = append(hosts, fmt.Sprint(host.GetHost(), notices))
	}
	return strings.Join(hosts, " ")
}

func (f *fixture) decommission(source string, timeout time.Duration, names ...string) {
	_, err := f.Decommission(f.ctx, names, &gavelv1.DecommissionHostRequest{Source: source, Timeout: durationpb.New(timeout)})
	require.NoError(f.t, err)
}

func numbered(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint("h", i))
	}
	return names
}

func TestManyHostsChangeInOneBatchOrNotAtAll(t *testing.T) {
	f := newFixture(t)
	_, err := f.Decommission(f.ctx, []string{"a", strings.Repeat("b", 513)}, &gavelv1.DecommissionHostRequest{})
	require.ErrorContains(t, err, "the limit is 512")
	_, err = f.Decommission(f.ctx, numbered(fsm.MaxBatchCalls+1), &gavelv1.DecommissionHostRequest{})
	require.ErrorContains(t, err, "one step takes up to 4096")
	require.Empty(t, f.writes)

	f.decommission("", time.Hour, numbered(fsm.MaxBatchCalls)...)
	require.Len(t, f.writes, 1)
	require.Len(t, f.hosts().GetHosts(), fsm.MaxBatchCalls)
}

func TestARefusalNamesItsHostAndSparesTheOthers(t *testing.T) {
	f := newFixture(t)
	for _, source := range numbered(fsm.MaxSources) {
		f.decommission(source, time.Hour, "full")
	}
	outcome, err := f.Decommission(f.ctx, []string{"full", "other"}, &gavelv1.DecommissionHostRequest{})
	require.ErrorContains(t, err, `host "full"`)
	require.Len(t, outcome.Hosts, 1)
	require.Equal(t, "other", outcome.Hosts[0].GetHost())
}

func TestWaitFailsIfAHostThatHadGoneIsBack(t *testing.T) {
	f := newFixture(t)
	f.decommission("", 0, "a")
	f.decommission("", time.Hour, "b")
	_, err := f.AwaitGone(f.ctx, []string{"a", "b"}, func([]*gavelv1.Host) {
		_, err := f.Recommission(f.ctx, []string{"a"}, "")
		require.NoError(t, err)
		f.decommission("", 0, "b")
	})
	require.ErrorContains(t, err, `host "a" is active again`)
}

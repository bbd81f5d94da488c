package hostctl

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/notice"
)

func sourceOf(read func() ([]notice.Leaving, error)) Source {
	return Source{Name: "s", read: func(context.Context, directory) (report, error) {
		leaving, err := read()
		return report{leaving: leaving, isBack: func(string) bool { return true }}, err
	}}
}

func listing(timeout time.Duration, names ...string) (leaving []notice.Leaving) {
	for _, name := range names {
		leaving = append(leaving, notice.Leaving{Host: name, Timeout: timeout})
	}
	return leaving
}

func (f *fixture) sync(leaving []notice.Leaving) Outcome {
	outcome, err := f.Sync(f.ctx, sourceOf(func() ([]notice.Leaving, error) { return leaving, nil }))
	require.NoError(f.t, err)
	return outcome
}

func TestSyncWritesOnlyWhatDiffersAndKeepsTheStart(t *testing.T) {
	f := newFixture(t)
	require.Equal(t, []string{"a"}, f.sync(listing(time.Hour, "a")).Unknown)
	start := f.hosts().GetHosts()[0].GetNotices()[0].GetStartedAt().AsTime()
	for _, timeout := range []time.Duration{time.Minute, notice.Never, 0} {
		f.writes = nil
		require.Len(t, f.sync(listing(timeout, "a")).Hosts, 1)
		require.Empty(t, f.sync(listing(timeout, "a")))
		require.Len(t, f.writes, 1)
		require.Equal(t, fmt.Sprintf("a[s %v]", timeout), f.notices())
		require.Equal(t, start, f.hosts().GetHosts()[0].GetNotices()[0].GetStartedAt().AsTime())
	}
}

func TestSyncWithdrawsOnlyItsOwnNotices(t *testing.T) {
	f := newFixture(t)
	f.decommission("operator", time.Minute, "a", "z")
	f.sync(listing(time.Hour, "a", "b", "c"))
	f.sync(listing(time.Hour, "c"))
	require.Equal(t, "a[operator 1m0s] b[] c[s 1h0m0s] z[operator 1m0s]", f.notices())
}

func TestLateCopiesOfASyncDoNothing(t *testing.T) {
	f := newFixture(t)
	f.sync(listing(time.Minute, "a"))
	f.sync(listing(time.Hour, "b"))
	f.sync(listing(time.Hour, "a"))
	require.Len(t, f.writes, 3)
	for _, calls := range f.writes[:2] {
		_, err := f.direct.Batch(f.ctx, &gavelv1.BatchRequest{Calls: calls})
		require.NoError(t, err)
		require.Equal(t, "a[s 1h0m0s] b[]", f.notices())
	}
}

func TestASlowSyncSparesANoticeThatIsNewerThanItsList(t *testing.T) {
	f := newFixture(t)
	_, err := f.Sync(f.ctx, sourceOf(func() ([]notice.Leaving, error) {
		f.sync(listing(time.Hour, "a")) // A second copy, which has seen the next version of the file.
		return nil, nil
	}))
	require.NoError(t, err)
	require.Equal(t, "a[s 1h0m0s]", f.notices())
}

func TestSyncTakesMoreHostsThanABatch(t *testing.T) {
	f := newFixture(t)
	require.Len(t, f.sync(listing(time.Hour, numbered(fsm.MaxBatchCalls+1)...)).Hosts, fsm.MaxBatchCalls+1)
	require.Len(t, f.sync(nil).Hosts, fsm.MaxBatchCalls+1)
	require.NotContains(t, f.notices(), "[s")
}

func TestOnlyHostsThatYARNReportsAsRunningComeBack(t *testing.T) {
	f := newFixture(t)
	f.decommission("yarn-url", time.Hour, "forgotten", "running", "unhealthy")
	manager := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"nodes":{"node":[{"nodeHostName":"Running.","state":"RUNNING"},{"nodeHostName":"unhealthy","state":"UNHEALTHY"},
			{"nodeHostName":"draining","state":"DECOMMISSIONING"},{"nodeHostName":"lost","state":"LOST"}]}}`)
	}))
	defer manager.Close()
	_, err := f.Sync(f.ctx, ResourceManager([]string{manager.URL}))
	require.NoError(t, err)
	require.Equal(t, "draining[yarn-url -1ns] forgotten[yarn-url 1h0m0s] lost[yarn-url 0s] running[] unhealthy[yarn-url 1h0m0s]", f.notices())
}

func TestANewResourceManagerEndsOnlyTheDrainsThatItsPredecessorBegan(t *testing.T) {
	f := newFixture(t)
	f.decommission("yarn-url", time.Hour, "draining", "unregistered")
	f.decommission("operator", time.Hour, "other")
	manager := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"nodes":{"node":[{"id":"draining:-1","nodeHostName":"draining","state":"DECOMMISSIONED"},
			{"id":"other:-1","nodeHostName":"other","state":"DECOMMISSIONED"},
			{"id":"readmitted:-1","nodeHostName":"readmitted","state":"DECOMMISSIONED"},
			{"id":"unregistered:-2","nodeHostName":"unregistered","state":"NEW"}]}}`)
	}))
	defer manager.Close()
	_, err := f.Sync(f.ctx, ResourceManager([]string{manager.URL}))
	require.NoError(t, err)
	require.Equal(t, "draining[yarn-url 0s] other[operator 1h0m0s] unregistered[yarn-url 1h0m0s]", f.notices())
}

func TestFollowLogsEachProblemOnceUntilItIsOver(t *testing.T) {
	f := newFixture(t)
	missing := errors.New("missing")
	results := []error{
		nil, nil, missing, missing,
		errors.New("read tcp 127.0.0.1:40001->127.0.0.1:8088: reset"), errors.New("read tcp 127.0.0.1:40002->127.0.0.1:8088: reset"),
		fmt.Errorf("%w; last try: a", client.ErrUnknown), fmt.Errorf("%w; last try: b", client.ErrUnknown),
		missing, nil, missing,
	}
	ctx, stop := context.WithCancel(f.ctx)
	defer stop()
	source := sourceOf(func() ([]notice.Leaving, error) {
		if len(results) == 0 {
			stop()
			return nil, ctx.Err()
		}
		err := results[0]
		if results = results[1:]; err != nil {
			return nil, err
		}
		return listing(time.Hour, "a"), nil
	})
	var log strings.Builder
	shown := 0
	f.Follow(ctx, source, time.Millisecond, hclog.New(&hclog.LoggerOptions{Output: &log}), func(Outcome) { shown++ })
	require.Regexp(t, `^.*in sync.*\n.*missing.*\n.*reset.*\n.*last try: a.*\n.*in sync.*\n.*missing.*\n$`, log.String())
	require.Equal(t, 1, shown)
	require.Len(t, f.writes, 1)
}

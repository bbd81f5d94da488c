package fsm_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

func hostNames(page *gavelv1.ListHostsResponse) (names []string) {
	for _, h := range page.GetHosts() {
		names = append(names, h.GetHost())
	}
	return names
}

func TestPagesOfHostsKeepTheFirstRevision(t *testing.T) {
	m := newMachine(t)
	for _, name := range []string{"d", "B", "e:1", "a", "c"} {
		m.must(&gavelv1.RecommissionHostRequest{Host: name})
	}
	first := m.must(&gavelv1.ListHostsRequest{PageSize: 2}).GetListHosts()
	require.Equal(t, []string{"a", "b"}, hostNames(first))

	m.must(&gavelv1.ExcludeHostRequest{Host: "a"}) // A change in a page that was already read.
	m.restart()
	second := m.must(&gavelv1.ListHostsRequest{PageSize: 2, PageToken: first.GetNextPageToken()}).GetListHosts()
	require.Equal(t, []string{"c", "d"}, hostNames(second))
	next := &gavelv1.ListHostsRequest{PageSize: 2, PageToken: second.GetNextPageToken(), Wait: durationpb.New(time.Minute)}
	require.Zero(t, fsm.Wait(protocol.NewCall(next)), "only a first page waits")
	last := m.must(next).GetListHosts()
	require.Equal(t, []string{"e:1"}, hostNames(last))
	require.Empty(t, last.GetNextPageToken())
	require.Equal(t, first.GetRevision(), last.GetRevision())

	watch := &gavelv1.ListHostsRequest{AfterRevision: last.GetRevision(), Wait: durationpb.New(time.Minute)}
	require.Equal(t, time.Minute, fsm.Wait(protocol.NewCall(watch)))
	require.False(t, m.Unchanged(protocol.NewCall(watch)))
	changes := m.must(watch).GetListHosts()
	require.Equal(t, []string{"a"}, hostNames(changes))
	watch.AfterRevision = changes.GetRevision()
	m.open(1)
	require.True(t, m.Unchanged(protocol.NewCall(watch)))
	watch.Job = "nobody"
	require.False(t, m.Unchanged(protocol.NewCall(watch)), "an error must not wait")
}

func TestPagesOfHostsAreBoundedInBytes(t *testing.T) {
	const hosts = 20
	m, long := newMachine(t), strings.Repeat("x", fsm.MaxNameBytes-3)
	for host := range hosts {
		for executor := range 100 {
			m.must(&gavelv1.ExcludeHostRequest{Host: fmt.Sprint(long, host), Executor: fmt.Sprint(long, executor), Reason: long})
		}
	}
	listed := 0
	for request := (&gavelv1.ListHostsRequest{}); listed == 0 || request.GetPageToken() != ""; {
		page := m.must(request).GetListHosts()
		require.Less(t, proto.Size(page), 1<<20)
		listed, request.PageToken = listed+len(page.GetHosts()), page.GetNextPageToken()
	}
	require.Equal(t, hosts, listed)
}

func TestReasonsAreListedAndANewOneWakesWatchers(t *testing.T) {
	m := newMachine(t)
	m.open(1)
	var revision uint64
	changed := func() *gavelv1.Host {
		m.restart()
		page := m.must(&gavelv1.ListHostsRequest{AfterRevision: revision}).GetListHosts()
		require.Len(t, page.GetHosts(), 1)
		revision = page.GetRevision()
		return page.GetHosts()[0]
	}
	for _, reason := range []string{"disk", "fan"} {
		m.must(&gavelv1.DecommissionHostRequest{Host: "h", Reason: reason})
		require.Equal(t, reason, changed().GetNotices()[0].GetReason())
		m.must(&gavelv1.ExcludeHostRequest{Host: "h", Reason: reason})
		require.Equal(t, reason, changed().GetExclusions()[1].GetReason())
	}
}

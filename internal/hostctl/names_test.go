package hostctl

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/notice"
)

func TestAliasStandsForItsHostUnlessAnotherReallyHasThatName(t *testing.T) {
	alive := gavelv1.AgentState_AGENT_STATE_ALIVE
	known := newDirectory(&gavelv1.ListHostsResponse{Hosts: []*gavelv1.Host{
		{Host: "pod", AgentState: alive, Aliases: []string{"unlisted", "mentioned", "synced", "watched", "draining", "barred", "fd00::1"}},
		{Host: "mentioned"},
		{Host: "synced", Notices: []*gavelv1.Notice{{Source: "sync"}}},
		{Host: "watched", AgentState: alive},
		{Host: "draining", Notices: []*gavelv1.Notice{{Source: "operator"}}},
		{Host: "barred", Exclusions: []*gavelv1.Exclusion{{Cause: gavelv1.ExclusionCause_EXCLUSION_CAUSE_OPERATOR}}},
	}}, "sync")
	for _, alias := range []string{"Unlisted.", "mentioned", "synced", "[FD00:0::0001]"} {
		require.Equal(t, "pod", known.resolve(alias), alias)
	}
	require.Len(t, known.matches["pod"], 4)
	for _, name := range []string{"watched", "draining", "barred"} {
		require.Equal(t, name, known.resolve(name))
		require.Contains(t, known.matches[name][0], `also an alias of host "pod"`)
	}
	require.Equal(t, listing(time.Minute, "pod"), known.resolveLeaving([]notice.Leaving{
		{Host: "pod", Timeout: notice.Never}, {Host: "synced", Timeout: time.Minute}, {Host: "unlisted", Timeout: time.Hour}, {Host: "mentioned", Timeout: notice.Never},
	}))
}

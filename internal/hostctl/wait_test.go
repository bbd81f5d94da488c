package hostctl

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

// listCounter counts the hosts that are listed, and may refuse what a server of the first release does.
type listCounter struct {
	*fixture
	firstRelease    bool
	listed, refused int
}

func (c *listCounter) Batch(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
	if r := calls[0].GetListHosts(); c.firstRelease && (r.GetOwnWaitOnly() || len(r.GetHosts()) > 0) {
		c.refused++
		return []*gavelv1.Result{protocol.NewResult(protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_BAD_REQUEST, "unknown field"))}, nil
	}
	results, err := c.fixture.Batch(ctx, calls)
	for _, result := range results {
		c.listed += len(result.GetListHosts().GetHosts())
	}
	return results, err
}

// awaitGone waits for the first of 1,000 draining hosts, and ends one more drain after each look.
func (c *listCounter) awaitGone(count int) {
	c.decommission("", time.Hour, numbered(1000)...)
	waiter := Cluster{Client: client.InProcess(c)}
	defer waiter.Client.Close()
	left, waits := numbered(count), 0
	gone, err := waiter.AwaitGone(c.ctx, left, func(shown []*gavelv1.Host) {
		for _, host := range shown {
			waits += len(host.GetWaitingFor())
		}
		if waits > 0 && len(left) > 0 {
			_, err := c.direct.DecommissionHost(c.ctx, &gavelv1.DecommissionHostRequest{Host: left[0], Source: "now", Timeout: durationpb.New(0)})
			require.NoError(c.t, err)
			left = left[1:]
		}
	})
	require.NoError(c.t, err)
	require.Len(c.t, gone, count)
}

func TestWaitInACrowdListsOnlyItsOwnHost(t *testing.T) {
	c := &listCounter{fixture: newFixture(t)}
	c.awaitGone(1)
	require.Less(t, c.listed, 10)
}

func TestWaitForManyHostsListsThemOnceAndThenTheirChanges(t *testing.T) {
	c := &listCounter{fixture: newFixture(t)}
	c.awaitGone(fsm.MaxNamedHosts + 1)
	require.Less(t, c.listed, 2000)
}

func TestWaitWorksWithServersOfTheFirstRelease(t *testing.T) {
	c := &listCounter{fixture: newFixture(t), firstRelease: true}
	c.awaitGone(3)
	require.Equal(t, 1, c.refused)
}

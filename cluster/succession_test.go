package cluster_test

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/testcluster"
)

// openPatient gives three nodes of which only the first has timers that ever run out, so it leads.
func openPatient(t *testing.T) ([]cluster.Config, []*cluster.Node) {
	t.Parallel()
	configs := testcluster.Configs(t, 3)
	nodes := testcluster.OpenAll(t, configs)
	for _, node := range nodes {
		node.Crash()
	}
	// Only a server with the longest log can be elected.
	longest := slices.MaxFunc(nodes, func(a, b *cluster.Node) int { return cmp.Compare(a.LastIndex(), b.LastIndex()) })
	first := slices.Index(nodes, longest)
	configs[0], configs[first] = configs[first], configs[0]
	for i := range configs[1:] {
		configs[1+i].ElectionTimeout = time.Hour
	}
	nodes = testcluster.OpenAll(t, configs)
	for _, node := range nodes {
		t.Cleanup(node.Crash) // Close would wait as long for a handover.
	}
	openStage(t, nodes[1].Client(), 10)
	return configs, nodes
}

func TestDeadLeaderIsReplacedWithoutATimeout(t *testing.T) {
	_, nodes := openPatient(t)
	requireVerdict(t, gavelv1.Verdict_VERDICT_GRANTED, nodes[0].Client(), 0, 0)
	nodes[0].Crash()
	requireVerdict(t, gavelv1.Verdict_VERDICT_OTHER_WON, nodes[1].Client(), 0, 1)
}

func TestOneFollowersFalseAlarmsDeposeNobody(t *testing.T) {
	configs, nodes := openPatient(t)
	testcluster.WaitFor(t, "a patient leader", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := nodes[1].Client().TransferLeader(ctx, &gavelv1.TransferLeaderRequest{Id: nodes[1].Status().GetId()})
		return err == nil
	})
	require.NoError(t, nodes[0].Close())
	requireVerdict(t, gavelv1.Verdict_VERDICT_GRANTED, nodes[1].Client(), 0, 0)
	term := nodes[1].Status().GetTerm()

	configs[0].ElectionTimeout = 20 * time.Millisecond // Less than the leader's silences.
	nervous := testcluster.Open(t, configs[0])
	testcluster.WaitFor(t, "it to miss the leader ten times", func() bool {
		_, metrics := get(t, nervous, "/metrics")
		return regexp.MustCompile(`gavel_leader_changes_total \d\d`).MatchString(metrics)
	})
	require.Equal(t, term, nodes[1].Status().GetTerm())
}

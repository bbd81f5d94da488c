package discovery

import (
	"testing"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

func blank(id string, expect int32, met ...string) *gavelv1.GetStatusResponse {
	status := &gavelv1.GetStatusResponse{Id: id, Expect: expect}
	for _, other := range met {
		status.Members = append(status.Members, &gavelv1.Member{Id: other})
	}
	return status
}

func TestNextStep(t *testing.T) {
	a, b, c := blank("a", 3, "a", "b", "c"), blank("b", 3, "a", "b", "c"), blank("c", 3, "a", "b", "c")
	member := &gavelv1.GetStatusResponse{Id: "c", ClusterId: "x"}

	require.Equal(t, step{found: []string{"a", "b", "c"}}, nextStep(a, survey{"a:1": a, "b:1": b, "c:1": c}))
	require.Equal(t, step{join: "x"}, nextStep(a, survey{"b:1": nil, "c:1": member}))
	for want, got := range map[string]step{
		"waiting for server a":            nextStep(b, survey{"a:1": a, "c:1": c}),
		"an answer from [d:1]":            nextStep(a, survey{"b:1": b, "c:1": c, "d:1": nil}),
		"gossip with c:1":                 nextStep(a, survey{"b:1": b, "c:1": blank("c", 3, "a", "b", "c", "d")}),
		"expects 3 servers and c:1":       nextStep(a, survey{"b:1": b, "c:1": blank("c", 5, "a", "b", "c")}),
		"found 2 of the 3":                nextStep(blank("a", 3, "a", "b"), survey{"b:1": blank("b", 3, "a", "b")}),
		"unless told how many":            nextStep(blank("a", 0, "a"), survey{"a:1": blank("a", 0, "a")}),
		"b:1 and c:1 are of different cl": nextStep(a, survey{"b:1": {ClusterId: "y"}, "c:1": member}),
	} {
		require.Contains(t, got.wait, want)
	}
}

package history_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/jepsen/internal/history"
)

func TestOutageEdges(t *testing.T) {
	const ms = time.Millisecond
	failed := func(start, end time.Duration) history.Op { return history.Op{Start: start * ms, End: end * ms} }
	answered := func(start, end time.Duration) history.Op {
		return history.Op{Start: start * ms, End: end * ms, Result: &gavelv1.Result{}}
	}
	unsent := func(at time.Duration) history.Op { return history.Op{Start: at * ms, End: at * ms, NeverSent: true} }
	type ops = []history.Op
	type spans = [][2]int64
	for name, test := range map[string]struct {
		ops  ops
		want spans
	}{
		"no ops":                        {},
		"just too short":                {ops: ops{answered(100, 349)}},
		"just long enough":              {ops{answered(100, 350)}, spans{{100, 350}}},
		"idle clients":                  {ops: ops{answered(0, 5), answered(900, 905), answered(9000, 9005)}},
		"idle before the first try":     {ops{answered(0, 5), failed(600, 800), answered(800, 900)}, spans{{600, 900}}},
		"one stuck among the answered":  {ops: ops{failed(0, 600), answered(0, 200), answered(200, 400), answered(400, 600)}},
		"starts at the last answer":     {ops{failed(0, 600), answered(90, 100), answered(600, 700)}, spans{{100, 700}}},
		"one answer parts two":          {ops{failed(0, 900), answered(390, 400)}, spans{{0, 400}, {400, 900}}},
		"pauses between retries count":  {ops{unsent(100), unsent(500), unsent(1500), answered(1900, 1905)}, spans{{100, 1905}}},
		"the clients gave up":           {ops{failed(0, 300), answered(1301, 1305)}, spans{{0, 300}}},
		"a long wait is not a pause":    {ops{failed(0, 5000), answered(4000, 4005)}, spans{{0, 4005}, {4005, 5000}}},
		"never answered again":          {ops{answered(0, 5), failed(10, 200), failed(210, 400)}, spans{{10, 400}}},
		"an answer as the last op ends": {ops: ops{answered(0, 100), failed(0, 100), answered(800, 805)}},
		"recorded out of order":         {ops{answered(2000, 2300), answered(0, 300)}, spans{{0, 300}, {2000, 2300}}},
	} {
		t.Run(name, func(t *testing.T) {
			var got spans
			for _, outage := range (&history.History{Ops: test.ops}).Outages() {
				got = append(got, [2]int64{outage.Start.Milliseconds(), outage.End.Milliseconds()})
			}
			require.Equal(t, test.want, got)
		})
	}
}

func TestAnOutageNamesTheFaultsAtItsStart(t *testing.T) {
	const ms = time.Millisecond
	h := &history.History{
		Ops: []history.Op{{Start: 1000 * ms, End: 3000 * ms}},
		Faults: []history.Fault{
			{Kind: "undone before", Start: 0, End: 999 * ms},
			{Kind: "under way", Start: 500 * ms, End: 1200 * ms},
			{Kind: "hit the op in flight", Start: 1003 * ms, End: 1004 * ms},
			{Kind: "came later", Start: 1200 * ms, End: 4000 * ms},
		},
	}
	require.Equal(t, []history.Outage{{Start: 1000 * ms, End: 3000 * ms, Faults: h.Faults[1:3]}}, h.Outages())
}

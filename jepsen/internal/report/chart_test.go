package report

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/jepsen/internal/history"
)

// A millisecond is one unit across, and a decade is 45 units up.
var unitAxes = newAxes(time.Second, time.Second+plotWidth*ms, time.Second)

func TestLatencyIsOnALogAxis(t *testing.T) {
	require.Equal(t, latencyPaths{
		Answered: "M1 91v0M1 136v0M31 1v0", Unknown: "M301 46v0", NeverSent: "M601 178v0",
		Median: "M5 135M35 0", P99: "M5 90M35 0",
	}, newLatencyPaths(unitAxes, []sample{
		{999 * ms, ms, unknown}, // In the row before.
		{1000 * ms, ms, answered},
		{1001 * ms, ms, answered},
		{1002 * ms, 10 * ms, answered},
		{1030 * ms, time.Second, answered},
		{1300 * ms, 100 * ms, unknown},
		{1600 * ms, 0, neverSent},
		{unitAxes.to, ms, unknown}, // In the row after.
	}))
}

func TestFaultsAndTheirLabelsDoNotCollide(t *testing.T) {
	var lanes []int
	bars := faultBars(unitAxes, []history.Fault{
		{Kind: "in the row before", Start: 0, End: 900 * ms},
		{Kind: "a", Start: 500 * ms, End: 1300 * ms},
		{Kind: "brief, long label", Start: 1100 * ms, End: 1101 * ms},
		{Kind: "under that label", Start: 1150 * ms, End: 1200 * ms},
		{Kind: "room again", Start: 1400 * ms, End: 2000 * ms},
		{Kind: "label moved left", Start: 2010 * ms, End: 9000 * ms},
	})
	for _, bar := range bars {
		lanes = append(lanes, (bar.Y-lanesTop)/laneHeight)
	}
	require.Equal(t, []int{0, 1, 2, 0, 1}, lanes)
	require.Equal(t, span{0, 300}, bars[0].span)
	require.Equal(t, span{1010, 10}, bars[4].span)
}

func TestLongRunsWrapInABoundedNumberOfRows(t *testing.T) {
	for length, rows := range map[time.Duration]int{35 * time.Second: 0, 30*time.Minute + time.Second: 31, 24 * time.Hour: 39} {
		require.Len(t, newTimeline(nil, nil, nil, 0, length).Rows, rows, length)
	}
}

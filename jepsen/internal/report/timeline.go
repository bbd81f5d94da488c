package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/gavel/gavel/jepsen/internal/history"
)

const (
	// maxSingleChart is the longest run whose faults have room for labels in one chart.
	maxSingleChart = 90 * time.Second
	// maxRows bounds the page's size: a longer run gets more minutes to a row.
	maxRows = 40
)

// timeline is the whole run in one chart and, if that is too dense to label, again in rows.
type timeline struct {
	Whole     chart
	Rows      []chart
	RowLength time.Duration
}

// newTimeline needs the faults in order of their start.
func newTimeline(ops []history.Op, faults []history.Fault, outages []history.Outage, healed, length time.Duration) timeline {
	samples := make([]sample, len(ops))
	slowest := time.Duration(0)
	for i, op := range ops {
		samples[i] = sample{op.Start, op.End - op.Start, outcomeOf(op)}
		slowest = max(slowest, samples[i].latency)
	}
	slices.SortFunc(samples, func(a, b sample) int { return cmp.Compare(a.start, b.start) })
	// All charts share the latency axis, so that rows can be compared.
	whole := newAxes(0, length.Truncate(time.Second)+time.Second, slowest)
	if length <= maxSingleChart {
		return timeline{Whole: newChart(whole, samples, faults, outages, healed)}
	}
	t := timeline{
		Whole:     newChart(whole, samples, nil, outages, healed),
		RowLength: (length/(maxRows*time.Minute) + 1) * time.Minute,
	}
	for from := time.Duration(0); from <= length; from += t.RowLength {
		row := newChart(newAxes(from, from+t.RowLength, slowest), samples, faults, outages, healed)
		row.Extent = whole.span(from, from+t.RowLength)
		t.Rows = append(t.Rows, row)
	}
	return t
}

// RowOf is the index of the row that shows a moment.
func (t timeline) RowOf(at time.Duration) int {
	return int(at / t.RowLength)
}

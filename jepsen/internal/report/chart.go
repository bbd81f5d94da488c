package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/gavel/gavel/jepsen/internal/history"
)

const (
	// lanesTop leaves room under the plot for the time axis.
	lanesTop   = plotHeight + 26
	laneHeight = 17
	// runeWidth is a little more than the width of a character in the labels' monospace font, which only the browser can measure.
	runeWidth     = 6.2
	labelPadding  = 3
	maxLabelRunes = 24
)

// chart is a plot of latency with the outages above it and the faults in lanes below.
type chart struct {
	From                    string
	PlotWidth, PlotHeight   int
	Height                  int
	TimeTicks, LatencyTicks []tick
	Latency                 latencyPaths
	Faults                  []faultBar
	Outages                 []outageBar
	Healed                  *tick
	// Extent is where a row lies in the chart of the whole run.
	Extent span
}

type faultBar struct {
	history.Fault
	span
	Y, LabelX int
	Label     string
}

type outageBar struct {
	history.Outage
	span
}

func newChart(a axes, samples []sample, faults []history.Fault, outages []history.Outage, healed time.Duration) chart {
	c := chart{
		From: formatSecond(a.from), PlotWidth: plotWidth, PlotHeight: plotHeight, Height: lanesTop,
		TimeTicks: a.timeTicks(), LatencyTicks: a.latencyTicks(), Latency: newLatencyPaths(a, samples), Faults: faultBars(a, faults),
	}
	for _, bar := range c.Faults {
		c.Height = max(c.Height, bar.Y+laneHeight)
	}
	for _, outage := range outages {
		if a.shows(outage.Start, outage.End) {
			c.Outages = append(c.Outages, outageBar{outage, a.span(outage.Start, outage.End)})
		}
	}
	if healed > 0 && a.shows(healed, healed) {
		c.Healed = &tick{a.x(healed), "healed"}
	}
	return c
}

// faultBars gives each fault the first lane with room for both its bar and its label.
func faultBars(a axes, faults []history.Fault) []faultBar {
	var (
		bars     []faultBar
		laneEnds []int
	)
	for _, f := range faults {
		if !a.shows(f.Start, f.End) {
			continue
		}
		bar := faultBar{Fault: f, span: a.span(f.Start, f.End), Label: shorten(f.Kind, maxLabelRunes)}
		labelWidth := int(runeWidth*float64(len([]rune(bar.Label)))) + 2*labelPadding
		left := min(bar.X, plotWidth-labelWidth)
		lane := slices.IndexFunc(laneEnds, func(end int) bool { return end < left })
		if lane < 0 {
			lane, laneEnds = len(laneEnds), append(laneEnds, 0)
		}
		laneEnds[lane] = max(bar.X+bar.Width, left+labelWidth)
		bar.Y, bar.LabelX = lanesTop+lane*laneHeight, left+labelPadding
		bars = append(bars, bar)
	}
	return bars
}

// ViewBox adds the margins: latencies on the left, outages on top, and half a time label on the right.
func (c chart) ViewBox() string {
	return fmt.Sprintf("-52 -26 %d %d", plotWidth+52+24, c.Height+26)
}

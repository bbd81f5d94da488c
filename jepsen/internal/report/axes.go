package report

import (
	"fmt"
	"math"
	"time"
)

// The plot's size, in the SVG's units.
const (
	plotWidth  = 1020
	plotHeight = 180
)

const (
	minLatency   = 100 * time.Microsecond
	maxTimeTicks = 16
)

// axes place the times in [from, to) from left to right, and latencies on a log scale up to ceiling.
type axes struct {
	from, to, ceiling time.Duration
}

type tick struct {
	At    int
	Label string
}

// span is a horizontal extent.
type span struct{ X, Width int }

func newAxes(from, to, slowest time.Duration) axes {
	a := axes{from: from, to: to, ceiling: time.Second}
	for a.ceiling < slowest {
		a.ceiling *= 10
	}
	return a
}

func (a axes) x(at time.Duration) int {
	return int(plotWidth * (min(max(at, a.from), a.to) - a.from) / (a.to - a.from))
}

func (a axes) y(latency time.Duration) int {
	decades := func(d time.Duration) float64 { return math.Log10(float64(max(d, minLatency)) / float64(minLatency)) }
	return int(math.Round(plotHeight * (1 - decades(latency)/decades(a.ceiling))))
}

func (a axes) shows(start, end time.Duration) bool {
	return start < a.to && end >= a.from
}

// span is never too narrow to see.
func (a axes) span(start, end time.Duration) span {
	return span{a.x(start), max(1, a.x(end)-a.x(start))}
}

func (a axes) latencyTicks() []tick {
	var ticks []tick
	for d := minLatency; d <= a.ceiling; d *= 10 {
		label := fmt.Sprintf("%g s", d.Seconds())
		if d < time.Second {
			label = fmt.Sprintf("%g ms", float64(d)/float64(time.Millisecond))
		}
		ticks = append(ticks, tick{a.y(d), label})
	}
	return ticks
}

func (a axes) timeTicks() []tick {
	var step time.Duration
	for _, seconds := range []time.Duration{1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 4 * 3600} {
		if step = seconds * time.Second; step*maxTimeTicks >= a.to-a.from {
			break
		}
	}
	var ticks []tick
	for at := a.from; at <= a.to; at += step {
		ticks = append(ticks, tick{a.x(at), formatSecond(at)})
	}
	return ticks
}

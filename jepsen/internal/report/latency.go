package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// dotSize is the side of a cell in the grid that ops are drawn on. Ops in one cell share a dot, so that a chart's
	// size follows its area and not the number of ops, and yet no outlier is averaged away.
	dotSize = 3
	// bucketWidth is how much of the plot one point of a percentile's line covers.
	bucketWidth = 10
)

type sample struct {
	start, latency time.Duration
	outcome        outcome
}

// latencyPaths are SVG path data.
type latencyPaths struct {
	Answered, Unknown, NeverSent string
	Median, P99                  string
}

// newLatencyPaths needs the samples in order of their start.
func newLatencyPaths(a axes, samples []sample) latencyPaths {
	index := func(at time.Duration) int {
		i, _ := slices.BinarySearchFunc(samples, at, func(s sample, at time.Duration) int { return cmp.Compare(s.start, at) })
		return i
	}
	var (
		grids   [outcomes]grid
		buckets [plotWidth / bucketWidth][]time.Duration
	)
	for _, s := range samples[index(a.from):index(a.to)] {
		x := a.x(s.start)
		grids[s.outcome][x/dotSize][min(a.y(s.latency), plotHeight-1)/dotSize] = true
		if s.outcome == answered {
			buckets[x/bucketWidth] = append(buckets[x/bucketWidth], s.latency)
		}
	}
	for _, bucket := range buckets {
		slices.Sort(bucket)
	}
	return latencyPaths{
		Answered: grids[answered].path(), Unknown: grids[unknown].path(), NeverSent: grids[neverSent].path(),
		Median: percentilePath(a, buckets[:], 50), P99: percentilePath(a, buckets[:], 99),
	}
}

type grid [plotWidth / dotSize][plotHeight / dotSize]bool

// path has one stroke for each vertical run of cells. The stroke's round ends make a run of one a dot.
func (g *grid) path() string {
	var path strings.Builder
	for x, column := range g {
		for y := 0; y < len(column); y++ {
			if !column[y] {
				continue
			}
			top := y
			for y+1 < len(column) && column[y+1] {
				y++
			}
			fmt.Fprintf(&path, "M%d %dv%d", x*dotSize+1, top*dotSize+1, (y-top)*dotSize)
		}
	}
	return path.String()
}

// percentilePath breaks where nothing was answered, as a line there would hide an outage.
func percentilePath(a axes, sortedBuckets [][]time.Duration, percent int) string {
	var path strings.Builder
	command := 'M'
	for i, bucket := range sortedBuckets {
		if len(bucket) == 0 {
			command = 'M'
			continue
		}
		fmt.Fprintf(&path, "%c%d %d", command, i*bucketWidth+bucketWidth/2, a.y(percentile(bucket, percent)))
		command = 'L'
	}
	return path.String()
}

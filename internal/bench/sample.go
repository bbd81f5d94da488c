package bench

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// Call is one answered commit. Ended counts from the start of its sample.
type Call struct {
	Ended, Took time.Duration
}

// Sample is the calls of one period of work, in the order in which they ended.
type Sample struct {
	Started time.Time
	Elapsed time.Duration
	Calls   []Call
}

func newSample(started time.Time, calls []Call) Sample {
	s := Sample{Started: started, Elapsed: time.Since(started), Calls: calls}
	slices.SortFunc(s.Calls, func(a, b Call) int { return cmp.Compare(a.Ended, b.Ended) })
	return s
}

// Add appends another sample, as if it began when this one ended.
func (s *Sample) Add(next Sample) {
	for _, call := range next.Calls {
		s.Calls = append(s.Calls, Call{Ended: s.Elapsed + call.Ended, Took: call.Took})
	}
	s.Elapsed += next.Elapsed
}

// LongestGap is the longest time between two answers.
func (s Sample) LongestGap() (gap time.Duration) {
	for i := 1; i < len(s.Calls); i++ {
		gap = max(gap, s.Calls[i].Ended-s.Calls[i-1].Ended)
	}
	return gap
}

// Figures sum up a sample.
type Figures struct {
	Decisions          int     `json:"decisions"`
	DecisionsPerSecond float64 `json:"decisionsPerSecond"`
	P50Millis          float64 `json:"p50Millis"`
	P99Millis          float64 `json:"p99Millis"`
}

// Figures are zero for a sample with no calls.
func (s Sample) Figures() Figures {
	if len(s.Calls) == 0 {
		return Figures{}
	}
	took := make([]time.Duration, len(s.Calls))
	for i, call := range s.Calls {
		took[i] = call.Took
	}
	slices.Sort(took)
	percentile := func(p int) float64 { return Millis(took[(len(took)*p+99)/100-1]) }
	return Figures{
		Decisions: len(took), DecisionsPerSecond: math.Round(float64(len(took)) / s.Elapsed.Seconds()),
		P50Millis: percentile(50), P99Millis: percentile(99),
	}
}

// Millis rounds to a microsecond.
func Millis(d time.Duration) float64 {
	return float64(d.Microseconds()) / 1000
}

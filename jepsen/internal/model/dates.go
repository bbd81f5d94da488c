package model

import (
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// date is in nanoseconds since 1970, by a leader's clock.
type date int64

const (
	never date = math.MaxInt64
	// forever stands for every negative timeout.
	forever time.Duration = -1
)

func (d date) plus(length time.Duration) date {
	if length == forever || d > never-date(length) {
		return never
	}
	return d + date(length)
}

func (d date) timestamp() *timestamppb.Timestamp {
	if d == never {
		return nil
	}
	return timestamppb.New(time.Unix(0, int64(d)))
}

// span is what is known of a date: that it is one of these two, or between them.
type span struct{ from, to date }

var anyDate = span{0, never}

func (s span) plus(length time.Duration) span {
	return span{s.from.plus(length), s.to.plus(length)}
}

// narrow learns the date from a reply, which shows it plus a timeout. It takes the nearest date in the span, so that a
// wrong one does not match.
func (s span) narrow(shown *timestamppb.Timestamp, timeout time.Duration) span {
	if shown == nil || timeout == forever {
		return s
	}
	at := min(max(date(shown.AsTime().Add(-timeout).UnixNano()), s.from), s.to)
	return span{at, at}
}

// timer is the life of a notice or an exclusion.
type timer struct {
	start   span
	timeout time.Duration
}

func (t timer) deadline() span {
	return t.start.plus(t.timeout)
}

func timeoutOr(given *durationpb.Duration, unset time.Duration) time.Duration {
	if given == nil {
		return unset
	}
	return max(given.AsDuration(), forever)
}

package model

import (
	"iter"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/jepsen/internal/history"
)

// call is one interpretation of an input. A rule may depend on a date that no reply shows, so there can be several.
type call struct {
	*input
	// seen is nil if the outcome is unknown.
	seen proto.Message
	// now is the date of the call's log entry. It narrows if the reply shows it.
	now span
	// guesses has a bit for each time that [call.reached] cannot tell, and guessed counts those times.
	guesses, guessed int
}

// readings gives a call for each combination of guesses. Each must be applied before the next is taken.
func readings(in *input, seen proto.Message) iter.Seq[*call] {
	return func(yield func(*call) bool) {
		for guesses, combinations := 0, 1; guesses < combinations; guesses++ {
			c := &call{input: in, seen: seen, now: in.dates, guesses: guesses}
			if !yield(c) {
				return
			}
			combinations = max(combinations, 1<<c.guessed)
		}
	}
}

// reached tells whether the call's date is at or past another.
func (c *call) reached(other span) bool {
	switch {
	case other.from == never || c.now.to < other.from:
		return false
	case other.to <= c.now.from:
		return true
	}
	c.guessed++
	return c.guesses>>(c.guessed-1)&1 == 1
}

// shownHost gives nil if the reply lacks the host.
func (c *call) shownHost(name string) *gavelv1.Host {
	return find(history.Hosts(c.seen), func(h *gavelv1.Host) bool { return h.GetHost() == name })
}

func shownNotice(h *gavelv1.Host, source string) *gavelv1.Notice {
	return find(h.GetNotices(), func(n *gavelv1.Notice) bool { return n.GetSource() == source })
}

func shownExclusion(h *gavelv1.Host, cause gavelv1.ExclusionCause, executor string) *gavelv1.Exclusion {
	return find(h.GetExclusions(), func(e *gavelv1.Exclusion) bool { return e.GetCause() == cause && e.GetExecutor() == executor })
}

func find[T any](list []*T, wanted func(*T) bool) *T {
	for _, item := range list {
		if wanted(item) {
			return item
		}
	}
	return nil
}

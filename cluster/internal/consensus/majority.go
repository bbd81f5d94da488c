package consensus

import (
	"context"
	"errors"
	"slices"
	"sync"
)

var errElected = errors.New("a majority has voted")

// voteCount lets no server lead without a majority of the voters that it asked. The library works out how many votes it needs before
// its pre-vote. A snapshot or entries can add voters during the pre-vote, and it then keeps the old number.
type voteCount struct {
	mu      sync.Mutex
	term    uint64
	granted []string
	// election ends with errElected, or when a later one begins.
	election context.Context
	end      context.CancelCauseFunc
}

// awaitMajority adds votes, and tells whether the election is won.
func (c *voteCount) awaitMajority(life context.Context, term uint64, voters []string, from ...string) bool {
	c.mu.Lock()
	if term < c.term {
		c.mu.Unlock()
		return false
	} else if term > c.term {
		if c.end != nil {
			c.end(nil)
		}
		c.term, c.granted = term, nil
		c.election, c.end = context.WithCancelCause(life)
	}
	c.granted = append(c.granted, from...)
	missing := slices.DeleteFunc(slices.Clone(voters), func(id string) bool { return slices.Contains(c.granted, id) })
	if 2*len(missing) < len(voters) {
		c.end(errElected)
	}
	election := c.election
	c.mu.Unlock()
	<-election.Done()
	return errors.Is(context.Cause(election), errElected)
}

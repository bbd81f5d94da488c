package workload

import "math/rand/v2"

// dice makes a round's choices. The seed fixes the throws, but not which racing client gets each.
type dice struct{ *rand.Rand }

func (d dice) percent(chance int) bool {
	return d.IntN(100) < chance
}

func oneOf[T any](d dice, choices ...T) T {
	return choices[d.IntN(len(choices))]
}

// roll is one throw, which a switch walks through with [roll.within].
type roll int

func (d dice) roll() *roll {
	r := roll(d.IntN(100))
	return &r
}

// within tells whether the throw falls in the next so many percent.
func (r *roll) within(percent roll) bool {
	*r -= percent
	return *r < 0
}

package testcluster

import (
	"math/rand/v2"
	"slices"
)

// Mutants are seeded variations of some inputs, so that a fuzz test also explores a little without -fuzz.
func Mutants(count int, inputs ...[]byte) (mutants [][]byte) {
	dice := rand.New(rand.NewPCG(1, 2))
	for i := range count {
		data := slices.Clone(inputs[i%len(inputs)])
		for edits := 1 + dice.IntN(3); edits > 0 && len(data) > 0; edits-- {
			switch at, other := dice.IntN(len(data)), inputs[dice.IntN(len(inputs))]; dice.IntN(8) {
			case 0:
				data = data[:at]
			case 1:
				data = append(data, other...) // In protobuf, that merges the two.
			case 2: // If it is a number, it becomes a negative or a huge one.
				data = slices.Replace(data, at, at+1, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1)
			case 3, 4:
				data[at] = byte(dice.IntN(5))
			default:
				data[at] ^= 1 << dice.IntN(8)
			}
		}
		mutants = append(mutants, data)
	}
	return append(mutants, inputs...)
}

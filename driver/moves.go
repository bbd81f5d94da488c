package driver

import (
	"slices"
	"sync"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// moves tells a job's readers where outputs have moved, and tells the mover when no reader needs an old place any more.
type moves struct {
	mu  sync.Mutex
	log []move
	// lastFrom is the length of the log after the last move off each host.
	lastFrom map[string]int
	// readers counts the attempts that are still fetching, by the length of the log when they were given their inputs.
	readers map[int]int
}

type move struct {
	stage string
	copy  *gavelv1.Slot
}

func (m *moves) add(from, stage string, copied *gavelv1.Slot) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.lastFrom == nil {
		m.lastFrom = map[string]int{}
	}
	m.log = append(m.log, move{stage: stage, copy: copied})
	m.lastFrom[from] = len(m.log)
}

// read gives an attempt the round's inputs, at the places where they are now. The attempt calls done once it has fetched them.
func (m *moves) read(r *round) (inputs [][]*gavelv1.Slot, done func()) {
	if len(r.sources) == 0 {
		return nil, func() {}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	seen := len(m.log)
	if r.movesSeen < seen {
		r.inputs, r.movesSeen = withMoves(r.inputs, r.sources, m.log[r.movesSeen:]), seen
	}
	if m.readers == nil {
		m.readers = map[int]int{}
	}
	m.readers[seen]++
	return r.inputs, sync.OnceFunc(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.readers[seen]--; m.readers[seen] == 0 {
			delete(m.readers, seen)
		}
	})
}

// withMoves returns a copy of the inputs with the moves applied. Running tasks still use the original.
func withMoves(inputs [][]*gavelv1.Slot, sources []*Shuffle, log []move) (moved [][]*gavelv1.Slot) {
	for i, source := range sources {
		slots := slices.Clone(inputs[i])
		for _, m := range log {
			// Compare fencing tokens, since the round may have begun after the move, with an output that was rebuilt since.
			if p := int(m.copy.GetPartition()); m.stage == source.stage.Name && p < len(slots) && slots[p].GetFencingToken() < m.copy.GetFencingToken() {
				slots[p] = m.copy
			}
		}
		moved = append(moved, slots)
	}
	return moved
}

// stillRead tells whether some attempt may yet fetch an output that has moved off this host.
func (m *moves) stillRead(host string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for seen := range m.readers {
		if seen < m.lastFrom[host] {
			return true
		}
	}
	return false
}

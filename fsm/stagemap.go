package fsm

import (
	"cmp"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const (
	defaultMapCells = 1024
	maxMapCells     = 4096
)

// getStageMap looks at single slots only in the pages that do not lie wholly within one cell, so a huge stage holds up no commit.
func (s *State) getStageMap(r *gavelv1.GetStageMapRequest) (*gavelv1.GetStageMapResponse, *gavelv1.Error) {
	_, st, err := s.findStage(r.GetJob(), r.GetStage())
	if err != nil {
		return nil, err
	}
	end := min(cmp.Or(r.GetEnd(), st.partitions), st.partitions)
	start := min(r.GetStart(), end)
	size := max(1, divideUp(end-start, min(cmp.Or(r.GetMaxCells(), defaultMapCells), maxMapCells)))
	var counts [slotStates][]int32
	for state := range counts {
		counts[state] = make([]int32, divideUp(end-start, size))
	}
	m := &gavelv1.GetStageMapResponse{Summary: st.summarize(), Start: start, End: end, CellSize: size, Held: counts[held], Committed: counts[committed]}
	st.slots.pages.Ascend(start/pagePartitions, func(number int32, p *page) bool {
		first, last := number*pagePartitions, (number+1)*pagePartitions-1
		if cell := (first - start) / size; first >= start && last < end && cell == (last-start)/size {
			m.Held[cell] += p.count[held]
			m.Committed[cell] += p.count[committed]
			return true
		}
		for i := range p.slots {
			if sl := st.slots.unpack(p, &p.slots[i]); sl.partition >= start && sl.partition < end && sl.state != free {
				if counts[sl.state][(sl.partition-start)/size]++; size == 1 {
					described := sl.describe()
					described.Manifest = nil
					m.Slots = append(m.Slots, described)
				}
			}
		}
		return last < end
	})
	return m, nil
}

func divideUp(a, b int32) int32 {
	return (a + b - 1) / b
}

package fsm

import (
	"iter"
	"slices"
	"sort"

	"github.com/tidwall/btree"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

type slotState uint8

const (
	free slotState = iota
	held
	committed
	slotStates
)

// slot is one partition's decision. A slot that was freed stays stored, so that a watcher learns of it.
type slot struct {
	partition    int32
	state        slotState
	attempt      attempt
	fencingToken uint64
	revision     uint64
	host         string
	manifest     []byte
}

func (sl *slot) belongsTo(a attempt) bool {
	return sl.state != free && sl.attempt == a
}

func (sl *slot) describe() *gavelv1.Slot {
	if sl.state == free {
		return &gavelv1.Slot{Partition: sl.partition}
	}
	return &gavelv1.Slot{
		Partition: sl.partition, Committed: sl.state == committed, Attempt: sl.attempt.describe(),
		FencingToken: sl.fencingToken, Host: sl.host, Manifest: sl.manifest,
	}
}

func slotOf(m *gavelv1.Slot, revision uint64) slot {
	sl := slot{partition: m.GetPartition(), revision: revision}
	if m.GetAttempt() != nil {
		sl.state = held
		if m.GetCommitted() {
			sl.state = committed
		}
		sl.attempt, sl.fencingToken, sl.host, sl.manifest = attemptOf(m.GetAttempt()), m.GetFencingToken(), m.GetHost(), m.GetManifest()
	}
	return sl
}

// pagePartitions is how much a write may have to copy after a snapshot, and how much a watcher skips at a time.
const pagePartitions = 256

// page holds the slots in use among pagePartitions neighbours, in order.
type page struct {
	number int32
	slots  []slot
	count  [slotStates]int32
	// revision is the highest of its slots'.
	revision uint64
	// generation is the table's when this page was made. A page of an earlier one is shared with a snapshot.
	generation uint64
}

func (p *page) find(partition int32) (index int, found bool) {
	index = len(p.slots)
	if index > 0 && p.slots[index-1].partition >= partition { // Partitions mostly arrive in order.
		index = sort.Search(index, func(i int) bool { return p.slots[i].partition >= partition })
	}
	return index, index < len(p.slots) && p.slots[index].partition == partition
}

// slotTable is a stage's slots. It takes memory only for those in use, and copies a page only when it must.
type slotTable struct {
	pages      btree.Map[int32, *page]
	generation uint64
	// recent is the page last written, which the next commit most likely wants.
	recent *page
	count  [slotStates]int32
	bytes  int64
}

func (t *slotTable) page(number int32) (*page, bool) {
	if t.recent != nil && t.recent.number == number {
		return t.recent, true
	}
	return t.pages.Get(number)
}

func (t *slotTable) get(partition int32) slot {
	if p, ok := t.page(partition / pagePartitions); ok {
		if i, found := p.find(partition); found {
			return p.slots[i]
		}
	}
	return slot{partition: partition}
}

func (t *slotTable) put(sl slot) {
	p := t.writablePage(sl.partition / pagePartitions)
	t.recent = p
	if i, found := p.find(sl.partition); found {
		t.count[p.slots[i].state]--
		p.count[p.slots[i].state]--
		t.bytes -= p.slots[i].size()
		p.slots[i] = sl
	} else if i == len(p.slots) {
		p.slots = append(p.slots, sl)
	} else {
		p.slots = slices.Insert(p.slots, i, sl)
	}
	t.count[sl.state]++
	p.count[sl.state]++
	t.bytes += sl.size()
	p.revision = max(p.revision, sl.revision)
}

func (t *slotTable) writablePage(number int32) *page {
	p, ok := t.page(number)
	switch {
	case ok && p.generation == t.generation:
		return p
	case ok:
		p = &page{number: number, slots: slices.Clone(p.slots), count: p.count, revision: p.revision, generation: t.generation}
	default:
		p = &page{number: number, generation: t.generation}
		// In a stage that fills densely, growing each page step by step would be most of the cost of a commit.
		if previous, ok := t.pages.Get(number - 1); ok && len(previous.slots) > pagePartitions/2 {
			p.slots = make([]slot, 0, pagePartitions)
		}
	}
	t.pages.Set(number, p)
	return p
}

// changedAfter yields the stored slots from a partition on, in order, whose revision is past the given one.
func (t *slotTable) changedAfter(revision uint64, from int32) iter.Seq[*slot] {
	return func(yield func(*slot) bool) {
		t.pages.Ascend(from/pagePartitions, func(_ int32, p *page) bool {
			if p.revision <= revision {
				return true
			}
			for i := range p.slots {
				if sl := &p.slots[i]; sl.partition >= from && sl.revision > revision && !yield(sl) {
					return false
				}
			}
			return true
		})
	}
}

func (t *slotTable) all() iter.Seq[*slot] {
	return t.changedAfter(0, 0)
}

// emptied returns a table in which every slot is free, as of the given revision.
func (t *slotTable) emptied(revision uint64) slotTable {
	var next slotTable
	for sl := range t.all() {
		if sl.state == free {
			next.put(*sl)
		} else {
			next.put(slot{partition: sl.partition, revision: revision})
		}
	}
	return next
}

// freeze returns a copy that later changes do not reach, without copying any slot.
func (t *slotTable) freeze() slotTable {
	frozen := *t
	frozen.pages = *t.pages.Copy()
	t.generation++
	return frozen
}

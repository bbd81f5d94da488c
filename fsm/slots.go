package fsm

import (
	"iter"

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
	return sl.describeIn(&slotMessage{})
}

// slotMessage is all that a slot's description needs, as one allocation that can be used again.
type slotMessage struct {
	slot    gavelv1.Slot
	attempt gavelv1.Attempt
}

func (sl *slot) describeIn(m *slotMessage) *gavelv1.Slot {
	if sl.state == free {
		m.slot = gavelv1.Slot{Partition: sl.partition}
		return &m.slot
	}
	m.attempt = gavelv1.Attempt{Epoch: sl.attempt.epoch, StageAttempt: sl.attempt.stageAttempt, Number: sl.attempt.number}
	m.slot = gavelv1.Slot{
		Partition: sl.partition, Committed: sl.state == committed, Attempt: &m.attempt,
		FencingToken: sl.fencingToken, Host: sl.host, Manifest: sl.manifest,
	}
	return &m.slot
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

// slotTable is a stage's slots. It takes memory only for those in use, and copies a page only when it must.
type slotTable struct {
	pages      btree.Map[int32, *page]
	generation uint64
	// recent is the page last written, which the next commit most likely wants.
	recent *page
	hosts  hostNumbers
	count  [slotStates]int32
	bytes  int64
}

// hostNumbers stores each host of a stage once. A frozen copy shares it, and reads only the names that existed when it was frozen.
type hostNumbers struct {
	names  []string
	byName map[string]uint32
}

func (h *hostNumbers) numberOf(name string) uint32 {
	if name == "" {
		return 0
	} else if h.byName == nil {
		h.byName = map[string]uint32{}
	}
	number, known := h.byName[name]
	if !known {
		h.names = append(h.names, name)
		number = uint32(len(h.names))
		h.byName[name] = number
	}
	return number
}

func (h *hostNumbers) nameOf(number uint32) string {
	if number == 0 {
		return ""
	}
	return h.names[number-1]
}

func (t *slotTable) page(number int32) (*page, bool) {
	if t.recent != nil && t.recent.number == number {
		return t.recent, true
	}
	return t.pages.Get(number)
}

func (t *slotTable) unpack(p *page, packed *packedSlot) slot {
	return slot{
		partition: p.partitionOf(packed), state: packed.state, attempt: packed.attempt, fencingToken: packed.fencingToken,
		revision: packed.revision, host: t.hosts.nameOf(packed.host), manifest: p.manifestOf(packed),
	}
}

func (t *slotTable) get(partition int32) slot {
	if p, ok := t.page(partition / pagePartitions); ok {
		if i, found := p.find(partition); found {
			return t.unpack(p, &p.slots[i])
		}
	}
	return slot{partition: partition}
}

// put stores a copy of the manifest, and returns the slot with that copy.
func (t *slotTable) put(sl slot) slot {
	p := t.writablePage(sl.partition / pagePartitions)
	t.recent = p
	i, found := p.find(sl.partition)
	if found {
		former := t.unpack(p, &p.slots[i])
		t.count[former.state]--
		t.bytes -= former.size()
	}
	t.count[sl.state]++
	t.bytes += sl.size()
	p.put(i, found, packedSlot{
		place: uint8(sl.partition % pagePartitions), state: sl.state, attempt: sl.attempt, fencingToken: sl.fencingToken,
		revision: sl.revision, host: t.hosts.numberOf(sl.host),
	}, sl.manifest)
	sl.manifest = p.manifestOf(&p.slots[i])
	return sl
}

func (t *slotTable) writablePage(number int32) *page {
	p, ok := t.page(number)
	switch {
	case ok && p.generation == t.generation:
		return p
	case ok:
		p = p.clone()
	default:
		previous, _ := t.pages.Get(number - 1)
		p = newPage(number, previous)
	}
	p.generation = t.generation
	t.pages.Set(number, p)
	return p
}

// changedAfter yields the stored slots from a partition on, in order, whose revision is past the given one.
// Each slot is valid only until the next is yielded.
func (t *slotTable) changedAfter(revision uint64, from int32) iter.Seq[*slot] {
	return func(yield func(*slot) bool) {
		var sl slot
		t.pages.Ascend(from/pagePartitions, func(_ int32, p *page) bool {
			if p.revision <= revision {
				return true
			}
			for i := range p.slots {
				if packed := &p.slots[i]; p.partitionOf(packed) >= from && packed.revision > revision {
					if sl = t.unpack(p, packed); !yield(&sl) {
						return false
					}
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

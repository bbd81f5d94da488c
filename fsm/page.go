package fsm

import (
	"bytes"
	"maps"
	"slices"
	"sort"
)

const (
	// pagePartitions is how many slots a write may have to copy after a snapshot, and how many a watcher skips at a time.
	pagePartitions = 256
	// A longer manifest is stored by itself, so that a page is always quick to copy.
	shortManifestBytes = 1 << 10
)

// packedSlot takes 48 bytes. It has no pointer, so the garbage collector need not look at millions of them.
type packedSlot struct {
	attempt                    attempt
	fencingToken, revision     uint64
	host                       uint32
	manifestAt, manifestLength uint32
	place                      uint8
	state                      slotState
}

// page holds the slots in use among pagePartitions consecutive partitions, in order.
type page struct {
	number int32
	slots  []packedSlot
	// short is the short manifests, end to end. No byte of it is ever overwritten, since replies and snapshots share it.
	short []byte
	// unused is how much of short belongs to no slot any more.
	unused int
	// long is the other manifests, by place.
	long  map[uint8][]byte
	count [slotStates]int32
	// revision is the highest revision of the page's slots.
	revision uint64
	// generation is the table's generation when this page was made. A page of an earlier generation is shared with a snapshot.
	generation uint64
}

// newPage sizes a page after the previous one, which may be nil. In a stage that fills densely, growing a page step by
// step would be most of the cost of a commit.
func newPage(number int32, previous *page) *page {
	p := &page{number: number}
	if previous != nil && len(previous.slots) > pagePartitions/2 {
		p.slots = make([]packedSlot, 0, pagePartitions)
		p.short = make([]byte, 0, (len(previous.short)-previous.unused)*pagePartitions/len(previous.slots))
	}
	return p
}

func (p *page) clone() *page {
	copied := *p
	copied.slots, copied.long = slices.Clone(p.slots), maps.Clone(p.long)
	return &copied
}

func (p *page) partitionOf(sl *packedSlot) int32 {
	return p.number*pagePartitions + int32(sl.place)
}

func (p *page) find(partition int32) (index int, found bool) {
	index = len(p.slots)
	if index > 0 && p.partitionOf(&p.slots[index-1]) >= partition { // Partitions mostly arrive in order.
		index = sort.Search(index, func(i int) bool { return p.partitionOf(&p.slots[i]) >= partition })
	}
	return index, index < len(p.slots) && p.partitionOf(&p.slots[index]) == partition
}

func (p *page) manifestOf(sl *packedSlot) []byte {
	switch {
	case sl.manifestLength == 0:
		return nil
	case sl.manifestLength > shortManifestBytes:
		return p.long[sl.place]
	}
	return slices.Clip(p.short[sl.manifestAt : sl.manifestAt+sl.manifestLength])
}

// put stores a slot. index and found are the results of find.
func (p *page) put(index int, found bool, sl packedSlot, manifest []byte) {
	if found {
		p.vacate(&p.slots[index])
	}
	if sl.manifestLength = uint32(len(manifest)); len(manifest) <= shortManifestBytes {
		sl.manifestAt, p.short = uint32(len(p.short)), append(p.short, manifest...)
	} else if p.long == nil {
		p.long = map[uint8][]byte{sl.place: bytes.Clone(manifest)}
	} else {
		p.long[sl.place] = bytes.Clone(manifest)
	}
	if found {
		p.slots[index] = sl
	} else {
		p.slots = slices.Insert(p.slots, index, sl)
	}
	p.count[sl.state]++
	p.revision = max(p.revision, sl.revision)

	hasSlack := cap(p.slots) > pagePartitions || cap(p.short) > len(p.short)-p.unused+pagePartitions
	if p.count[committed] == pagePartitions && hasSlack || p.unused > len(p.short)/2 {
		p.repack()
	}
}

func (p *page) vacate(sl *packedSlot) {
	p.count[sl.state]--
	if delete(p.long, sl.place); sl.manifestLength <= shortManifestBytes {
		p.unused += int(sl.manifestLength)
	}
}

// repack gives up all spare room.
func (p *page) repack() {
	slots, short := make([]packedSlot, len(p.slots)), make([]byte, 0, len(p.short)-p.unused)
	for i, sl := range p.slots {
		if slots[i] = sl; sl.manifestLength <= shortManifestBytes {
			slots[i].manifestAt, short = uint32(len(short)), append(short, p.manifestOf(&sl)...)
		}
	}
	p.slots, p.short, p.unused = slots, short, 0
}

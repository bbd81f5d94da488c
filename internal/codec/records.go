package codec

import gavelv1 "github.com/gavel/gavel/api/gavel/v1"

const (
	recordSlotTag     = 4<<3 | delimited
	storedSlotTag     = 1<<3 | delimited
	storedRevisionTag = 2<<3 | varint
)

// AppendSlotRecord encodes a snapshot's Record that holds a slot.
func AppendSlotRecord(to []byte, slot *gavelv1.Slot, revision uint64) []byte {
	to, start := begin(to, recordSlotTag)
	to = appendSlot(to, storedSlotTag, slot)
	return end(appendNumber(to, storedRevisionTag, revision), start)
}

// SlotDecoder reads what [AppendSlotRecord] wrote, without allocating.
type SlotDecoder struct {
	slot    gavelv1.Slot
	attempt gavelv1.Attempt
	host    string
}

// Peek gives a slot that is valid until the next Peek, and whose manifest points into the record. For any other record
// it gives nil.
func (d *SlotDecoder) Peek(record []byte) (_ *gavelv1.Slot, revision uint64) {
	tag, _, data, size := nextField(record)
	if tag != recordSlotTag || size != len(record) {
		return nil, 0
	}
	d.slot, d.attempt = gavelv1.Slot{}, gavelv1.Attempt{}
	for len(data) > 0 {
		tag, number, content, size := nextField(data)
		if tag == storedRevisionTag {
			revision = number
		} else if tag != storedSlotTag || !decodeSlot(content, &d.slot, &d.attempt, &d.host) {
			return nil, 0
		}
		data = data[size:]
	}
	return &d.slot, revision
}

package fsm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/codec"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// Format is the version of the log entries and snapshots that this build writes.
const Format = 1

type (
	// Entry is one step of the log: many calls, and what the leader has seen of time.
	Entry = storedv1.Entry
	// Lease names one renewal of a job's lease.
	Lease = storedv1.Lease
	// Aging reports time that passed on the leader's monotonic clock.
	Aging = storedv1.Aging
)

// An encoded entry is the format in one byte, the CRC-32 of the rest, and an Entry.
const entryHeaderBytes = 1 + crc32.Size

// EncodeEntry gives the bytes that go in the log. It accepts only valid calls. Apply does not check them again, so a
// later release may change a limit and still replay an old log.
func EncodeEntry(entry *Entry) ([]byte, error) {
	for _, call := range entry.GetCalls() {
		if err := Validate(call); err != nil {
			return nil, err
		}
	}
	for _, report := range entry.GetAgents() {
		if err := ValidateAgentReport(report); err != nil {
			return nil, err
		}
	}
	data, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(make([]byte, entryHeaderBytes), withoutCalls(entry))
	if err == nil {
		data, err = codec.AppendCalls(data, codec.EntryTag, entry.GetCalls())
	}
	if err != nil {
		return nil, fmt.Errorf("encoding a log entry: %w", err)
	}
	data[0] = Format
	binary.BigEndian.PutUint32(data[1:], crc32.ChecksumIEEE(data[entryHeaderBytes:]))
	return data, nil
}

func withoutCalls(entry *Entry) *Entry {
	rest := &Entry{}
	for field, value := range entry.ProtoReflect().Range {
		if field.Name() != "calls" {
			rest.ProtoReflect().Set(field, value)
		}
	}
	return rest
}

// typicalCallBytes only sizes an allocation.
const typicalCallBytes = 128

// splitEntry undoes EncodeEntry, but leaves the calls encoded, for decodeCall.
func splitEntry(data []byte) (entry *Entry, calls [][]byte, err error) {
	if len(data) < entryHeaderBytes {
		return nil, nil, errors.New("the log entry is damaged: it is too short")
	}
	if err := checkFormat("log entry", data[0]); err != nil {
		return nil, nil, err
	}
	body := data[entryHeaderBytes:]
	if binary.BigEndian.Uint32(data[1:]) != crc32.ChecksumIEEE(body) {
		return nil, nil, errors.New("the log entry is damaged: its checksum is wrong")
	}
	calls = make([][]byte, 0, min(len(body)/typicalCallBytes, MaxBatchCalls))
	others, err := codec.Split(body, codec.EntryTag, func(call []byte) error {
		calls = append(calls, call)
		return nil
	})
	if err != nil {
		return nil, nil, fmt.Errorf("the log entry is damaged: %w", err)
	}
	entry = &Entry{}
	if err := unmarshalStored(others, entry); err != nil {
		return nil, nil, fmt.Errorf("the log entry cannot be read: %w", err)
	}
	return entry, calls, nil
}

// decodeCall gives a call that is valid until the decoder is next used.
func decodeCall(decoder *codec.CallDecoder, data []byte) (*gavelv1.Call, error) {
	if call := decoder.Peek(data); call != nil {
		return call, nil
	}
	call := &gavelv1.Call{}
	return call, unmarshalStored(data, call)
}

func checkFormat(what string, format byte) error {
	if format != Format {
		return fmt.Errorf("the %s has format %d, and this version of Gavel reads format %d: %w", what, format, Format, ErrNewer)
	}
	return nil
}

// EntryDate is the leader's clock in an encoded entry, or zero if that cannot be read.
func EntryDate(data []byte) (unixNanos int64) {
	entry, _, _ := splitEntry(data)
	return entry.GetUnixNanos()
}

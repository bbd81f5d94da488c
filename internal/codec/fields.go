// Package codec copies, encodes and decodes calls, results and slots. Commits are nearly all of the traffic, the log
// and the snapshots, and package proto takes several times as long over a commit as deciding it does. So commits have
// their own code here, which writes the same bytes as package proto. All other messages go to package proto.
package codec

import (
	"errors"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// A tag is a field's number in the schema, then its wire type.
const (
	varint    = uint64(protowire.VarintType)
	delimited = uint64(protowire.BytesType)

	// BatchTag marks each call of a BatchRequest, and each result of a StreamReply.
	BatchTag = 1<<3 | delimited
	// EntryTag marks each call of a log entry.
	EntryTag = 3<<3 | delimited
)

// nextField reads a varint field's number or a delimited field's content. For anything else it gives tag 0 and size -1.
func nextField(data []byte) (tag, number uint64, content []byte, size int) {
	tag, tagSize := protowire.ConsumeVarint(data)
	if size = -1; tagSize > 0 {
		switch tag & 7 {
		case varint:
			number, size = protowire.ConsumeVarint(data[tagSize:])
		case delimited:
			content, size = protowire.ConsumeBytes(data[tagSize:])
		}
	}
	if size < 0 {
		return 0, 0, nil, -1
	}
	return tag, number, content, tagSize + size
}

// Split passes each element of a message's repeated field to a function, and returns the other fields.
func Split(message []byte, repeated uint64, use func(content []byte) error) (others []byte, _ error) {
	for len(message) > 0 {
		tag, _, content, size := nextField(message)
		if tag == repeated {
			if err := use(content); err != nil {
				return nil, err
			}
		} else if _, _, size = protowire.ConsumeField(message); size < 0 {
			return nil, errors.New("a field is cut short")
		} else {
			others = append(others, message[:size]...)
		}
		message = message[size:]
	}
	return others, nil
}

func appendNumber[N ~int32 | uint64](to []byte, tag uint64, number N) []byte {
	if number == 0 {
		return to
	}
	return protowire.AppendVarint(append(to, byte(tag)), uint64(number))
}

func appendText[T string | []byte](to []byte, tag uint64, text T) []byte {
	if len(text) == 0 {
		return to
	}
	return append(protowire.AppendVarint(append(to, byte(tag)), uint64(len(text))), text...)
}

// begin opens a nested message. Append the message's fields, and then call end with the start that begin returned.
func begin(to []byte, tag uint64) (_ []byte, start int) {
	return append(to, byte(tag), 0), len(to) + 2
}

func end(to []byte, start int) []byte {
	var room [10]byte
	length := protowire.AppendVarint(room[:0], uint64(len(to)-start))
	return slices.Replace(to, start-1, start, length...)
}

func appendMessage(to []byte, tag uint64, message proto.Message) ([]byte, error) {
	to = protowire.AppendVarint(append(to, byte(tag)), uint64(proto.Size(message)))
	return proto.MarshalOptions{Deterministic: true}.MarshalAppend(to, message)
}

// HasUnknown tells whether a message itself has a field that this version lacks.
func HasUnknown(m proto.Message) bool {
	return len(m.ProtoReflect().GetUnknown()) > 0
}

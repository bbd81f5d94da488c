package transport

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// body is the request or response of any method, which lets one handler serve the whole schema.
type body struct {
	message proto.Message
	// err is why a request could not be read. The handler reports it, so that it gets a typed reason.
	err error
}

type binaryCodec struct{}

func (binaryCodec) Name() string { return "proto" }

func (binaryCodec) Marshal(from any) ([]byte, error) {
	if b, ok := from.(*body); ok {
		from = b.message
	}
	return proto.Marshal(from.(proto.Message)) // gRPC's error details come this way too.
}

func (binaryCodec) Unmarshal(data []byte, into any) error {
	b := into.(*body)
	b.err = proto.Unmarshal(data, b.message)
	return nil
}

type jsonCodec struct{ name string }

func (c jsonCodec) Name() string { return c.name }

// Marshal writes zeros too: a reader should find "acquired": false, and partition 0.
func (jsonCodec) Marshal(from any) ([]byte, error) {
	return protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(from.(*body).message)
}

// Unmarshal refuses unknown fields. Ignored, a misspelt "partition" would commit partition 0.
func (jsonCodec) Unmarshal(data []byte, into any) error {
	b := into.(*body)
	if data = bytes.TrimPrefix(data, []byte("\uFEFF")); len(data) > 0 {
		b.err = protojson.Unmarshal(data, b.message)
	}
	return nil
}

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

// turns bounds how many large requests are being decoded.
type turns chan struct{}

func (t turns) await(size int) (done func()) {
	if size < largeRequestBytes {
		return func() {}
	}
	t <- struct{}{}
	return func() { <-t }
}

type binaryCodec struct{ large turns }

func (binaryCodec) Name() string { return "proto" }

func (binaryCodec) Marshal(from any) ([]byte, error) {
	if b, ok := from.(*body); ok {
		from = b.message
	}
	return proto.Marshal(from.(proto.Message)) // gRPC's error details come this way too.
}

func (c binaryCodec) Unmarshal(data []byte, into any) error {
	defer c.large.await(len(data))()
	b := into.(*body)
	b.err = proto.Unmarshal(data, b.message)
	return nil
}

type jsonCodec struct {
	name  string
	large turns
}

func (c jsonCodec) Name() string { return c.name }

// Marshal writes zeros too: a reader should find "acquired": false, and partition 0.
func (jsonCodec) Marshal(from any) ([]byte, error) {
	return protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(from.(*body).message)
}

// Unmarshal refuses unknown fields. If they were ignored, a misspelt "partition" would commit partition 0.
func (c jsonCodec) Unmarshal(data []byte, into any) error {
	defer c.large.await(len(data))()
	b := into.(*body)
	if data = bytes.TrimPrefix(data, []byte("\uFEFF")); len(data) > 0 {
		b.err = protojson.Unmarshal(data, b.message)
	}
	return nil
}

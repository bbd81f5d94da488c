// Package protocol holds what the client, the listeners and the state machine must agree on about messages. It has no
// network code.
package protocol

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// NewCall wraps the request of any method but Batch.
func NewCall(request proto.Message) *gavelv1.Call {
	call := &gavelv1.Call{}
	wrap(call, request)
	return call
}

// NewResult wraps the response of any method but Batch, or a *gavelv1.Error.
func NewResult(response proto.Message) *gavelv1.Result {
	result := &gavelv1.Result{}
	wrap(result, response)
	return result
}

// Unwrap returns what a Call or a Result holds, or nil if it holds nothing known.
func Unwrap(envelope proto.Message) proto.Message {
	message := envelope.ProtoReflect()
	field := message.WhichOneof(message.Descriptor().Oneofs().Get(0))
	if field == nil {
		return nil
	}
	return message.Get(field).Message().Interface()
}

// wrap finds the field by its type, so that a new method needs only a line in the schema.
func wrap(envelope, content proto.Message) {
	outer, inner := envelope.ProtoReflect(), content.ProtoReflect()
	fields, want := outer.Descriptor().Fields(), inner.Descriptor()
	for i := range fields.Len() {
		if field := fields.Get(i); field.Message() == want {
			outer.Set(field, protoreflect.ValueOfMessage(inner))
			return
		}
	}
}

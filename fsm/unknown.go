package fsm

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/codec"
)

// ErrNewer is wrapped by the error for data that a later version wrote. Its text ends that error's message.
var ErrNewer = errors.New("upgrade it")

var errUnknownField = fmt.Errorf("it has a field that this version of Gavel lacks: %w", ErrNewer)

// unmarshalStored reads what Gavel wrote. A replica that skipped a newer version's field would quietly diverge.
func unmarshalStored(data []byte, into proto.Message) error {
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, into); err != nil {
		return err
	}
	if proto.Size(into) != len(data) {
		return errUnknownField
	}
	return nil
}

// checkKnown refuses a newer client's field. Ignoring the field would be unsafe, since it could be a condition that the
// caller relies on.
func checkKnown(call *gavelv1.Call) *gavelv1.Error {
	var found bool
	if r := call.GetCommit(); r != nil { // Too frequent for a walk by reflection.
		found = codec.HasUnknown(call) || codec.HasUnknown(r) || codec.HasUnknown(r.GetAttempt())
	} else {
		found = hasUnknownWithin(call)
	}
	if found {
		return badRequest("the call is, or has a field that is, newer than this version of Gavel")
	}
	return nil
}

func hasUnknownWithin(root proto.Message) bool {
	return protorange.Range(root.ProtoReflect(), func(path protopath.Values) error {
		if m, ok := path.Index(-1).Value.Interface().(protoreflect.Message); ok && len(m.GetUnknown()) > 0 {
			return errUnknownField
		}
		return nil
	}) != nil
}

package history

import (
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

// Writes tells whether the call is of a kind that can change the state.
func (op Op) Writes() bool {
	switch op.Call.GetRequest().(type) {
	case *gavelv1.Call_AttendJob, *gavelv1.Call_GetJob, *gavelv1.Call_ListJobs, *gavelv1.Call_GetStage, *gavelv1.Call_ListStages, *gavelv1.Call_ListHosts:
		return false
	default:
		return true
	}
}

// Slots returns the slots that a response shows.
func Slots(response proto.Message) []*gavelv1.Slot {
	if r, ok := response.(interface{ GetSlot() *gavelv1.Slot }); ok && r.GetSlot() != nil {
		return []*gavelv1.Slot{r.GetSlot()}
	}
	r, _ := response.(*gavelv1.GetStageResponse)
	return r.GetSlots()
}

// Hosts returns the hosts that a response shows.
func Hosts(response proto.Message) []*gavelv1.Host {
	if r, ok := response.(interface{ GetHost() *gavelv1.Host }); ok {
		return []*gavelv1.Host{r.GetHost()}
	}
	r, _ := response.(*gavelv1.ListHostsResponse)
	return r.GetHosts()
}

// String is one line, for people.
func (op Op) String() string {
	return fmt.Sprintf("%s (through s%d, %v to %v)", Describe(protocol.Unwrap(op.Call), protocol.Unwrap(op.Result)),
		op.Server+1, op.Start.Round(time.Microsecond), op.End.Round(time.Microsecond))
}

// Describe puts a request and its reply, which may be nil, in few words. It leaves out the job.
func Describe(request, reply proto.Message) string {
	outcome := "unknown"
	if reply != nil {
		outcome = "{" + fields(reply.ProtoReflect()) + "}"
	}
	method := strings.TrimSuffix(string(request.ProtoReflect().Descriptor().Name()), "Request")
	return fmt.Sprintf("%s(%s) → %s", method, fields(request.ProtoReflect()), outcome)
}

func fields(message protoreflect.Message) string {
	var words []string
	for all, i := message.Descriptor().Fields(), 0; i < all.Len(); i++ {
		switch field := all.Get(i); {
		case field.IsList():
			for list, j := message.Get(field).List(), 0; j < list.Len(); j++ {
				words = append(words, word(field, list.Get(j)))
			}
		case field.Name() == "partition", message.Has(field) && field.Name() != "job":
			words = append(words, word(field, message.Get(field)))
		}
	}
	return strings.Join(words, " ")
}

func word(field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	switch v := value.Interface().(type) {
	case bool:
		return field.JSONName()
	case []byte:
		return fmt.Sprintf("%s=%q", field.JSONName(), v)
	case protoreflect.EnumNumber:
		if known := field.Enum().Values().ByNumber(v); known != nil {
			return string(known.Name())
		}
	case protoreflect.Message:
		switch m := v.Interface().(type) {
		case *gavelv1.Attempt:
			return fmt.Sprintf("attempt=%d.%d.%d", m.GetEpoch(), m.GetStageAttempt(), m.GetNumber())
		case *timestamppb.Timestamp:
			return fmt.Sprintf("%s=%s", field.JSONName(), m.AsTime().Format(time.RFC3339Nano))
		case *durationpb.Duration:
			return fmt.Sprintf("%s=%v", field.JSONName(), m.AsDuration())
		}
		return "{" + fields(v) + "}"
	}
	return fmt.Sprintf("%s=%v", field.JSONName(), value)
}

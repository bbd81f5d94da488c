package client

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

// maxWatchTry is short, since a watch that is sent to a frozen server reports nothing until it times out.
const maxWatchTry = 3 * time.Second

// watchInTurns makes a long watch out of short ones.
func (c *Client) watchInTurns(ctx context.Context, call *gavelv1.Call) (*gavelv1.Result, error) {
	for left := fsm.Wait(call); ; left -= maxWatchTry {
		turn := proto.CloneOf(call)
		request := protocol.Unwrap(turn).ProtoReflect()
		request.Set(request.Descriptor().Fields().ByName("wait"), protoreflect.ValueOfMessage(durationpb.New(min(left, maxWatchTry)).ProtoReflect()))
		result, err := c.repeat(ctx, turn)
		if err != nil || left <= maxWatchTry || showsChange(call, result) {
			return result, err
		}
	}
}

func showsChange(call *gavelv1.Call, result *gavelv1.Result) bool {
	watch, byRevision := protocol.Unwrap(call).(interface{ GetAfterRevision() uint64 })
	response, hasRevision := protocol.Unwrap(result).(interface{ GetRevision() uint64 })
	return byRevision && (!hasRevision || response.GetRevision() > watch.GetAfterRevision())
}

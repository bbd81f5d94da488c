package driver_test

import (
	"context"
	"reflect"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

// intercept returns a client that shows each call to a function, and then passes it on to another client. Its watches never
// return, so its driver learns of a takeover only from its own calls, like a driver that has just woken from a pause.
func intercept(t *testing.T, through *client.Client, before func(*gavelv1.Call)) *client.Client {
	c := client.InProcess(interceptor{through, before})
	t.Cleanup(func() { _ = c.Close() })
	return c
}

type interceptor struct {
	*client.Client
	before func(*gavelv1.Call)
}

func (i interceptor) Batch(ctx context.Context, calls []*gavelv1.Call) (results []*gavelv1.Result, _ error) {
	for _, call := range calls {
		if fsm.Wait(call) > 0 {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		i.before(call)
		request := protocol.Unwrap(call)
		method := reflect.ValueOf(i.Client).MethodByName(strings.TrimSuffix(string(proto.MessageName(request).Name()), "Request"))
		out := method.Call([]reflect.Value{reflect.ValueOf(ctx), reflect.ValueOf(request)})
		if err, _ := out[1].Interface().(error); err == nil {
			results = append(results, protocol.NewResult(out[0].Interface().(proto.Message)))
		} else if refusal := protocol.Refusal(err); refusal != nil {
			results = append(results, protocol.NewResult(refusal))
		} else {
			return nil, err
		}
	}
	return results, nil
}

// onStep is a logger that calls a function, on the driver's own goroutine, at each step of publishing.
type onStep struct {
	hclog.Logger
	do func(step string)
}

func (l onStep) Debug(message string, _ ...any) {
	if step, ok := strings.CutPrefix(message, "publishing: "); ok {
		l.do(step)
	}
}

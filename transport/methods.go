package transport

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/internal/wire"
)

// mountMethods accepts no compressed request, which could expand far beyond the bytes that were counted for it.
func (a *API) mountMethods(mux *http.ServeMux) error {
	var names []string
	options := connect.WithHandlerOptions(
		connect.WithCodec(binaryCodec{a.large}), connect.WithCodec(jsonCodec{"json", a.large}), connect.WithCodec(jsonCodec{"json; charset=utf-8", a.large}),
		connect.WithReadMaxBytes(fsm.MaxRequestBytes), connect.WithCompression("gzip", nil, nil),
	)
	for _, file := range []protoreflect.FileDescriptor{gavelv1.File_gavel_v1_coordinator_proto, gavelv1.File_gavel_v1_cluster_proto} {
		service := file.Services().Get(0)
		names = append(names, string(service.FullName()))
		for i := range service.Methods().Len() {
			if err := a.mount(mux, service.Methods().Get(i), options); err != nil {
				return err
			}
		}
	}
	mux.HandleFunc("GET "+wire.StreamPath, a.serveStream)
	small := connect.WithReadMaxBytes(freeBytes)
	reflector := grpcreflect.NewStaticReflector(names...)
	path, handler := grpcreflect.NewHandlerV1(reflector, small)
	mux.Handle(path, a.guard(handler))
	path, handler = grpcreflect.NewHandlerV1Alpha(reflector, small)
	mux.Handle(path, a.guard(handler))
	path, handler = grpchealth.NewHandler(health{node: a.node, services: names}, small)
	mux.Handle(path, a.public(handler))
	return nil
}

func (a *API) mount(mux *http.ServeMux, method protoreflect.MethodDescriptor, options connect.HandlerOption) error {
	input, err := protoregistry.GlobalTypes.FindMessageByName(method.Input().FullName())
	if err != nil {
		return fmt.Errorf("serving %s: %w", method.FullName(), err)
	}
	path := fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name())
	mux.Handle(path, a.guard(connect.NewUnaryHandler(path, a.serve, options, connect.WithSchema(method),
		connect.WithRequestInitializer(func(_ connect.Spec, request any) error {
			request.(*body).message = input.New().Interface()
			return nil
		}),
	)))
	return nil
}

func (a *API) serve(ctx context.Context, request *connect.Request[body]) (*connect.Response[body], error) {
	e := exchangeOf(ctx)
	message, err := a.answer(ctx, e.caller, request.Msg)
	_ = e.response.SetWriteDeadline(time.Now().Add(wire.StallTimeout))
	if err == nil {
		// Until it is encoded, a reply shares most of its memory with the state.
		if full := e.body.share.cover(e.body.read + int64(proto.Size(message))); full != nil {
			err = full
		}
	}
	if err != nil {
		failure := wire.ToConnect(err)
		a.identify(failure.Meta())
		return nil, failure
	}
	response := connect.NewResponse(&body{message: message})
	a.identify(response.Header())
	return response, nil
}

func (a *API) answer(ctx context.Context, from caller, received *body) (proto.Message, error) {
	if received.err != nil {
		return nil, errUnreadable(received.err)
	}
	switch request := received.message.(type) {
	case *gavelv1.GetStatusRequest:
		if err := from.check(request); err != nil {
			return nil, err
		}
		return a.node.Status(request)
	case *gavelv1.ListMembersRequest, *gavelv1.RemoveMemberRequest, *gavelv1.TransferLeaderRequest:
		if err := from.check(request); err != nil {
			return nil, err
		}
		return a.manage(ctx, from, request)
	case *gavelv1.BatchRequest:
		results, err := a.batch(ctx, from, request.GetCalls())
		return &gavelv1.BatchResponse{Results: results}, err
	}
	results, err := a.batch(ctx, from, []*gavelv1.Call{protocol.NewCall(received.message)})
	if err != nil {
		return nil, err
	}
	if failure := results[0].GetError(); failure != nil {
		return nil, failure
	}
	return protocol.Unwrap(results[0]), nil
}

func errUnreadable(cause error) error {
	return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_BAD_REQUEST, "the request cannot be read: %.500v", cause)
}

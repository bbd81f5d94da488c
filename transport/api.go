package transport

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"connectrpc.com/grpcreflect"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/wire"
)

// NewAPI returns a server for every method of the schema, as gRPC and as JSON on one port, with reflection.
func NewAPI(router *Router, logger hclog.Logger) (*http.Server, error) {
	mux := http.NewServeMux()
	var names []string
	for _, file := range []protoreflect.FileDescriptor{gavelv1.File_gavel_v1_coordinator_proto, gavelv1.File_gavel_v1_cluster_proto} {
		service := file.Services().Get(0)
		names = append(names, string(service.FullName()))
		for i := range service.Methods().Len() {
			if err := router.mount(mux, service.Methods().Get(i)); err != nil {
				return nil, err
			}
		}
	}
	reflector := grpcreflect.NewStaticReflector(names...)
	mux.Handle(grpcreflect.NewHandlerV1(reflector, connect.WithReadMaxBytes(fsm.MaxRequestBytes)))
	mux.Handle(grpcreflect.NewHandlerV1Alpha(reflector, connect.WithReadMaxBytes(fsm.MaxRequestBytes)))

	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{
		Handler:           mux,
		Protocols:         protocols,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       5 * time.Minute,
		ErrorLog:          logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	}, nil
}

func (r *Router) mount(mux *http.ServeMux, method protoreflect.MethodDescriptor) error {
	input, err := protoregistry.GlobalTypes.FindMessageByName(method.Input().FullName())
	if err != nil {
		return fmt.Errorf("serving %s: %w", method.FullName(), err)
	}
	path := fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name())
	mux.Handle(path, connect.NewUnaryHandler(path, r.serve,
		connect.WithSchema(method),
		connect.WithRequestInitializer(func(_ connect.Spec, request any) error {
			request.(*body).message = input.New().Interface()
			return nil
		}),
		connect.WithCodec(binaryCodec{}),
		connect.WithCodec(jsonCodec{name: "json"}),
		connect.WithCodec(jsonCodec{name: "json; charset=utf-8"}),
		connect.WithReadMaxBytes(fsm.MaxRequestBytes),
		connect.WithCompressMinBytes(64<<10),
	))
	return nil
}

func (r *Router) serve(ctx context.Context, request *connect.Request[body]) (*connect.Response[body], error) {
	message, err := r.answer(ctx, request.Msg, request.Header())
	if err != nil {
		failure := wire.ToConnect(err)
		r.identify(failure.Meta())
		return nil, failure
	}
	response := connect.NewResponse(&body{message: message})
	r.identify(response.Header())
	return response, nil
}

func (r *Router) identify(header http.Header) {
	header.Set(wire.ClusterHeader, r.node.ClusterID())
	if leader := r.node.Leader().Address; leader != "" {
		header.Set(wire.LeaderHeader, leader)
	}
}

func (r *Router) answer(ctx context.Context, received *body, header http.Header) (proto.Message, error) {
	if received.err != nil {
		return nil, wire.Errorf(gavelv1.ErrorReason_ERROR_REASON_BAD_REQUEST, "the request cannot be read: %.500v", received.err)
	}
	// Epochs and tokens of two clusters collide, so an answer from the wrong one could grant a partition twice.
	if wanted, own := header.Get(wire.ClusterHeader), r.node.ClusterID(); wanted != "" && wanted != own {
		return nil, wire.Errorf(gavelv1.ErrorReason_ERROR_REASON_WRONG_CLUSTER, "this server is of cluster %q, not of cluster %.64q", own, wanted)
	}
	request, forwarded := received.message, header.Get(wire.ForwardedHeader) != ""
	switch request := request.(type) {
	case *gavelv1.GetStatusRequest:
		return r.status(request)
	case *gavelv1.BatchRequest:
		results, err := r.batch(ctx, request.GetCalls(), forwarded)
		return &gavelv1.BatchResponse{Results: results}, err
	}
	results, err := r.batch(ctx, []*gavelv1.Call{wire.NewCall(request)}, forwarded)
	if err != nil {
		return nil, err
	}
	if failure := results[0].GetError(); failure != nil {
		return nil, failure
	}
	return wire.Unwrap(results[0]), nil
}

func (r *Router) status(request *gavelv1.GetStatusRequest) (status *gavelv1.GetStatusResponse, err error) {
	if status = r.node.Status(); request.GetHashState() {
		status.HashedIndex, status.StateHash, err = r.node.HashState()
	}
	return status, err
}

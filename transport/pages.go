package transport

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/gavel/gavel/internal/console"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/wire"
)

const maxScrapes = 8

// mountPages serves what is not a method of the schema.
func (a *API) mountPages(mux *http.ServeMux, profiler http.Handler) {
	mux.Handle("/", a.public(console.Handler()))
	mux.Handle("GET /livez", a.public(probe(func() error { return nil })))
	mux.Handle("GET /readyz", a.public(probe(a.node.Ready)))
	mux.Handle("GET /metrics", a.only("read the metrics", promhttp.HandlerFor(a.config.Metrics, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}), credentials.RoleRead))
	mux.Handle("GET "+wire.SnapshotPath, a.only("save a snapshot", http.HandlerFunc(a.serveSnapshot)))
	if profiler != nil {
		mux.Handle("/debug/pprof/", a.only("profile", profiler))
	}
}

// public is for pages that say nothing of the state. No limit applies to them, so that a busy server is not taken for a
// dead one. They keep no connection open, so that a caller without a token cannot use up the connections.
func (a *API) public(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.ProtoMajor == 1 {
			w.Header().Set("Connection", "close")
		}
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(wire.StallTimeout))
		next.ServeHTTP(w, request)
	})
}

// only restricts a page to administrators and the given roles.
func (a *API) only(what string, next http.Handler, roles ...credentials.Role) http.Handler {
	return a.guard(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if err := exchangeOf(request.Context()).require(what, roles...); err != nil {
			a.turnAway(w, request, err)
			return
		}
		next.ServeHTTP(w, request)
	}))
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}

// health is /readyz as gRPC's health service.
type health struct {
	node     Node
	services []string
}

func (h health) Check(_ context.Context, request *grpchealth.CheckRequest) (*grpchealth.CheckResponse, error) {
	switch {
	case request.Service != "" && !slices.Contains(h.services, request.Service):
		return nil, connect.NewError(connect.CodeNotFound, fmt.Errorf("there is no service %.100q", request.Service))
	case h.node.Ready() != nil:
		return &grpchealth.CheckResponse{Status: grpchealth.StatusNotServing}, nil
	}
	return &grpchealth.CheckResponse{Status: grpchealth.StatusServing}, nil
}

func (a *API) serveSnapshot(w http.ResponseWriter, request *http.Request) {
	e, begun := exchangeOf(request.Context()), false
	err := a.snapshot(request.Context(), e.caller, wire.Watched{Writer: w, Before: func() {
		if !begun {
			begun = true
			a.identify(w.Header())
			w.Header().Set("Content-Type", "application/octet-stream")
		}
		_ = e.response.SetWriteDeadline(time.Now().Add(wire.StallTimeout))
	}})
	if err != nil && begun {
		panic(http.ErrAbortHandler) // It breaks the connection, so that a part never passes for the whole.
	} else if err != nil {
		a.turnAway(w, request, err)
	}
}

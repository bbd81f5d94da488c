package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"strconv"

	"connectrpc.com/connect"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/semaphore"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/internal/wire"
)

// APIConfig describes what is served beside the router's calls.
type APIConfig struct {
	Router *Router
	// Profiler is nil, or is served to administrators under /debug/pprof/.
	Profiler http.Handler
	Logger   hclog.Logger
}

// API serves every method of the schema as gRPC and as JSON, and the pages for operators, on one port.
type API struct {
	*Router
	server                       *http.Server
	connections, requests, bytes *allowance
	large                        turns
	errors                       *connect.ErrorWriter

	// The HTTP server forgets a connection that becomes a stream, so streams counts those. Drain cancels taking, and Close
	// cancels open.
	streams          *semaphore.Weighted
	taking, open     context.Context
	stopTaking, shut context.CancelFunc
}

// NewAPI returns an API that is not yet serving.
func NewAPI(config APIConfig) (*API, error) {
	r := config.Router
	a := &API{
		Router: r, errors: connect.NewErrorWriter(), connections: r.metrics.newAllowance("connections", r.config.Limits.Connections),
		requests: r.metrics.newAllowance("requests", r.config.Limits.Requests), bytes: r.metrics.newAllowance("bytes", r.config.Limits.Bytes),
		large: make(turns, largeDecodings), streams: semaphore.NewWeighted(math.MaxInt64),
	}
	a.open, a.shut = context.WithCancel(context.Background())
	a.taking, a.stopTaking = context.WithCancel(a.open)
	mux := http.NewServeMux()
	if err := a.mountMethods(mux); err != nil {
		return nil, err
	}
	a.mountPages(mux, config.Profiler)

	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	a.server = &http.Server{
		Handler: mux, Protocols: protocols, ConnContext: a.admitConnection, ConnState: a.noteConnection, MaxHeaderBytes: 16 << 10,
		ReadHeaderTimeout: wire.HandshakeTimeout, ReadTimeout: wire.StallTimeout, IdleTimeout: wire.IdleTimeout,
		HTTP2: &http.HTTP2Config{WriteByteTimeout: wire.StallTimeout},
		// Log at debug level, since each probe of the port is reported as a failed handshake.
		ErrorLog: config.Logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	return a, nil
}

// Serve returns nil once the API is closed.
func (a *API) Serve(listener net.Listener) error {
	listener = netutil.LimitListener(listener, int(a.connections.limit)+spareConnections)
	if store := a.config.Credentials; store != nil {
		listener = tls.NewListener(listener, store.ListenTLS(tls.VerifyClientCertIfGiven, "h2", "http/1.1"))
	}
	if err := a.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Drain takes no more requests, and waits for those under way until the context ends.
func (a *API) Drain(ctx context.Context) {
	a.stopTaking()
	_ = a.server.Shutdown(ctx) // It times out if a watch is still open.
	_ = a.streams.Acquire(ctx, math.MaxInt64)
}

// Close cuts off every caller, who then does not know the outcome, and asks another server.
func (a *API) Close() {
	a.shut()
	_ = a.server.Close()
}

type (
	spareKey    struct{}
	exchangeKey struct{}
)

func (a *API) admitConnection(ctx context.Context, _ net.Conn) context.Context {
	return context.WithValue(ctx, spareKey{}, a.connections.used.Add(1) > a.connections.limit)
}

func (a *API) noteConnection(_ net.Conn, state http.ConnState) {
	if state == http.StateClosed {
		a.connections.give(1)
	}
}

// exchange is a request that was let in.
type exchange struct {
	caller
	body     meteredBody
	response *http.ResponseController
}

func exchangeOf(ctx context.Context) *exchange {
	return ctx.Value(exchangeKey{}).(*exchange)
}

// admit makes the checks that need no body.
func (a *API) admit(request *http.Request) (caller, *gavelv1.Error) {
	from, err := authenticate(a.config.Credentials, request)
	if err != nil {
		a.metrics.unauthenticated.Inc()
		return from, err
	} else if request.Context().Value(spareKey{}).(bool) {
		return from, a.connections.refuse()
	}
	return from, a.checkCluster(from, request.Header)
}

// guard lets a request in, before its body is read.
func (a *API) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		from, err := a.admit(request)
		if err != nil {
			w.Header().Set("Connection", "close")
			a.turnAway(w, request, err)
			return
		}
		if err := a.requests.take(1); err != nil {
			a.turnAway(w, request, err)
			return
		}
		defer a.requests.give(1)
		share := &share{of: a.bytes}
		defer func() { a.bytes.give(share.bytes) }()
		if err := share.cover(min(request.ContentLength, fsm.MaxRequestBytes)); err != nil {
			a.turnAway(w, request, err)
			return
		}
		e := &exchange{caller: from, body: meteredBody{ReadCloser: request.Body, share: share}, response: http.NewResponseController(w)}
		request = request.WithContext(context.WithValue(request.Context(), exchangeKey{}, e))
		request.Body = &e.body
		next.ServeHTTP(w, request)
	})
}

// checkCluster matters because two clusters' epochs collide, so an answer from the wrong one could grant a partition twice.
// A cluster that was rebuilt answers its predecessor's clients, whose drivers then learn that they are fenced.
func (a *API) checkCluster(from caller, header http.Header) *gavelv1.Error {
	wanted, own := header.Get(wire.ClusterHeader), a.node.ClusterID()
	if wanted == "" || wanted == own || !from.forwarded && protocol.Replaces(own, wanted) {
		return nil
	}
	return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_WRONG_CLUSTER, "this server is of cluster %q, not of cluster %.64q", own, wanted)
}

func (a *API) turnAway(w http.ResponseWriter, request *http.Request, err error) {
	if request.ProtoMajor == 1 { // A caller that is still sending would get a reset instead of the reason.
		_, _ = io.CopyN(io.Discard, request.Body, fsm.MaxRequestBytes)
	}
	failure := wire.ToConnect(err)
	if failure.Code() != connect.CodeUnauthenticated {
		a.identify(failure.Meta())
	}
	_ = a.errors.Write(w, request, failure)
}

func (a *API) identify(header http.Header) {
	header.Set(wire.ClusterHeader, a.node.ClusterID())
	leader := a.node.Leader()
	if header.Set(wire.TermHeader, strconv.FormatUint(leader.Term, 10)); leader.Address != "" {
		header.Set(wire.LeaderHeader, leader.Address)
	}
}

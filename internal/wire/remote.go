package wire

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"connectrpc.com/connect"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/api/gavel/v1/gavelv1connect"
)

const (
	// ClusterHeader names the server's cluster in a response. In a request it names the only cluster that may answer.
	ClusterHeader = "Gavel-Cluster"
	// LeaderHeader gives the leader's API address in a response from any other server.
	LeaderHeader = "Gavel-Leader"
	// ReasonHeader gives an error's reason to callers that cannot decode its detail.
	ReasonHeader = "Gavel-Reason"
	// ForwardedHeader marks a request that has had its one hop.
	ForwardedHeader = "Gavel-Forwarded"

	// DefaultAddress is where the API listens, and where clients look, unless told otherwise.
	DefaultAddress = "127.0.0.1:7600"
)

// Remote makes single tries at servers' APIs, over connections that it keeps.
type Remote struct {
	http *http.Client
}

// NewRemote returns a Remote that dials directly, whatever proxy the environment names.
func NewRemote() *Remote {
	return NewRemoteFrom(nil)
}

// NewRemoteFrom is NewRemote for a server. See [DialFrom].
func NewRemoteFrom(own net.IP) *Remote {
	return &Remote{http: &http.Client{
		// HTTP/1.1 drops the connection of a request that timed out, so the next try never queues behind a dead peer.
		Transport:     &http.Transport{DialContext: DialFrom(own), MaxIdleConnsPerHost: 256, IdleConnTimeout: time.Minute},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Close drops the idle connections. Those in use end with their contexts.
func (r *Remote) Close() {
	r.http.CloseIdleConnections()
}

// Reply is a server's answer to a batch.
type Reply struct {
	Results   []*gavelv1.Result
	ClusterID string
	// Leader is empty if the server that answered leads.
	Leader string
}

// Batch sends calls to one server. Unless clusterID is empty, a server of another cluster refuses them.
func (r *Remote) Batch(ctx context.Context, address, clusterID string, forwarded bool, calls []*gavelv1.Call) (Reply, error) {
	request := connect.NewRequest(&gavelv1.BatchRequest{Calls: calls})
	if clusterID != "" {
		request.Header().Set(ClusterHeader, clusterID)
	}
	if forwarded {
		request.Header().Set(ForwardedHeader, "true")
	}
	response, err := post[gavelv1.BatchResponse](ctx, r, address, gavelv1connect.CoordinatorServiceBatchProcedure, request)
	if err != nil {
		return Reply{}, err
	}
	results := response.Msg.GetResults()
	if len(results) != len(calls) {
		return Reply{}, fmt.Errorf("%s: %d results for %d calls", address, len(results), len(calls))
	}
	return Reply{Results: results, ClusterID: response.Header().Get(ClusterHeader), Leader: response.Header().Get(LeaderHeader)}, nil
}

// Status asks one server for its own view.
func (r *Remote) Status(ctx context.Context, address string) (*gavelv1.GetStatusResponse, error) {
	return r.status(ctx, address, &gavelv1.GetStatusRequest{})
}

// HashedStatus is Status with the state's hash.
func (r *Remote) HashedStatus(ctx context.Context, address string) (*gavelv1.GetStatusResponse, error) {
	return r.status(ctx, address, &gavelv1.GetStatusRequest{HashState: true})
}

func (r *Remote) status(ctx context.Context, address string, request *gavelv1.GetStatusRequest) (*gavelv1.GetStatusResponse, error) {
	response, err := post[gavelv1.GetStatusResponse](ctx, r, address, gavelv1connect.ClusterServiceGetStatusProcedure, connect.NewRequest(request))
	if err != nil {
		return nil, err
	}
	return response.Msg, nil
}

func post[Response, Request any](ctx context.Context, r *Remote, address, procedure string, request *connect.Request[Request]) (*connect.Response[Response], error) {
	method := connect.NewClient[Request, Response](r.http, "http://"+address+procedure, connect.WithAcceptCompression("gzip", nil, nil))
	response, err := method.CallUnary(ctx, request)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", address, fromConnect(err))
	}
	return response, nil
}

// SplitAddress checks that address is HOST:PORT, and returns the two.
func SplitAddress(address string) (host string, port uint16, err error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil || host == "" {
		return "", 0, fmt.Errorf("address %q is not HOST:PORT", address)
	}
	number, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return "", 0, fmt.Errorf("address %q is not HOST:PORT: the port must be a number up to 65535", address)
	}
	return host, uint16(number), nil
}

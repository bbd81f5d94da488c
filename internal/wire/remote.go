// Package wire carries calls between a client and a server, or between two servers.
package wire

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/api/gavel/v1/gavelv1connect"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/protocol"
)

const (
	// ClusterHeader names the server's cluster in a response. In a request it names the only cluster that may answer,
	// apart from one that was rebuilt in its place.
	ClusterHeader = "Gavel-Cluster"
	// LeaderHeader gives the leader's API address in a response from any other server.
	LeaderHeader = "Gavel-Leader"
	// TermHeader rises with each new leader.
	TermHeader = "Gavel-Term"
	// ReasonHeader gives an error's reason to callers that cannot decode its detail.
	ReasonHeader = "Gavel-Reason"
	// ForwardedHeader marks a request that a server has forwarded. It is never forwarded again.
	ForwardedHeader = "Gavel-Forwarded"

	// SnapshotPath gives a backup to a GET.
	SnapshotPath = "/snapshot"
	// StallTimeout bounds a pause in the middle of a request or a reply.
	StallTimeout = 30 * time.Second

	// DefaultAddress is where the API listens, and where clients look, unless told otherwise.
	DefaultAddress = "127.0.0.1:7600"
)

// Remote sends requests to servers' APIs, over connections that it keeps. It does not retry.
type Remote struct {
	http        *http.Client
	scheme      string
	credentials *credentials.Store
	streams     streams
}

// NewRemote returns a Remote that dials directly, whatever proxy the environment names. With nil it uses no TLS.
func NewRemote(store *credentials.Store) *Remote {
	return NewRemoteVia(DialFrom(nil), store)
}

// NewRemoteVia is NewRemote over the caller's own connections.
func NewRemoteVia(dial DialFunc, store *credentials.Store) *Remote {
	dial = dial.Secured(store)
	r := &Remote{scheme: "http://", credentials: store, http: &http.Client{
		// HTTP/1.1 drops the connection of a request that timed out, so the next try never queues behind a dead peer.
		Transport:     &http.Transport{DialContext: dial, DialTLSContext: dial, MaxIdleConnsPerHost: 256, IdleConnTimeout: IdleTimeout / 2},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if store != nil {
		r.scheme = "https://"
	}
	return r
}

// Close drops the idle connections. Those in use end with their contexts.
func (r *Remote) Close() {
	r.http.CloseIdleConnections()
	r.streams.close()
}

// Target is where a request goes.
type Target struct {
	Address string
	// ClusterID, unless empty, makes a server of another cluster refuse.
	ClusterID string
	Forwarded bool
}

func (r *Remote) introduce(header http.Header, to Target) {
	if token := r.credentials.Token(); token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	if to.ClusterID != "" {
		header.Set(ClusterHeader, to.ClusterID)
	}
	if to.Forwarded {
		header.Set(ForwardedHeader, "true")
	}
}

// Origin is what a server says of itself with each answer.
type Origin struct {
	ClusterID string
	// Leader is empty if the server that answered leads.
	Leader string
	Term   uint64
}

func originOf(header http.Header) Origin {
	term, _ := strconv.ParseUint(header.Get(TermHeader), 10, 64)
	return Origin{ClusterID: header.Get(ClusterHeader), Leader: header.Get(LeaderHeader), Term: term}
}

// Batch sends calls to one server.
func (r *Remote) Batch(ctx context.Context, to Target, calls []*gavelv1.Call) ([]*gavelv1.Result, Origin, error) {
	response, origin, err := post[gavelv1.BatchResponse](ctx, r, to, gavelv1connect.CoordinatorServiceBatchProcedure, &gavelv1.BatchRequest{Calls: calls})
	if err == nil && len(response.GetResults()) != len(calls) {
		return nil, origin, fmt.Errorf("%s: %d results for %d calls", to.Address, len(response.GetResults()), len(calls))
	}
	return response.GetResults(), origin, err
}

// Manage sends one server the request of ListMembers, RemoveMember or TransferLeader.
func (r *Remote) Manage(ctx context.Context, to Target, request proto.Message) (proto.Message, Origin, error) {
	switch request := request.(type) {
	case *gavelv1.ListMembersRequest:
		return post[gavelv1.ListMembersResponse](ctx, r, to, gavelv1connect.ClusterServiceListMembersProcedure, request)
	case *gavelv1.RemoveMemberRequest:
		return post[gavelv1.RemoveMemberResponse](ctx, r, to, gavelv1connect.ClusterServiceRemoveMemberProcedure, request)
	case *gavelv1.TransferLeaderRequest:
		return post[gavelv1.TransferLeaderResponse](ctx, r, to, gavelv1connect.ClusterServiceTransferLeaderProcedure, request)
	}
	return nil, Origin{}, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_BAD_REQUEST, "%T is not about members", request)
}

// Status asks one server for its own view. The request may be nil.
func (r *Remote) Status(ctx context.Context, address string, request *gavelv1.GetStatusRequest) (*gavelv1.GetStatusResponse, error) {
	response, _, err := post[gavelv1.GetStatusResponse](ctx, r, Target{Address: address}, gavelv1connect.ClusterServiceGetStatusProcedure, request)
	return response, err
}

func post[Response, Request any](ctx context.Context, r *Remote, to Target, procedure string, message *Request) (*Response, Origin, error) {
	request := connect.NewRequest(message)
	r.introduce(request.Header(), to)
	method := connect.NewClient[Request, Response](r.http, r.scheme+to.Address+procedure, connect.WithAcceptCompression("gzip", nil, nil))
	response, err := method.CallUnary(ctx, request)
	if err != nil {
		return nil, Origin{}, fmt.Errorf("%s: %w", to.Address, fromConnect(err))
	}
	return response.Msg, originOf(response.Header()), nil
}

// Snapshot copies the leader's state through one server. It gives up if nothing arrives for StallTimeout, but has no
// limit on the whole copy.
func (r *Remote) Snapshot(ctx context.Context, to Target, into io.Writer) (Origin, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(StallTimeout, func() { cancel(fmt.Errorf("nothing came for %v", StallTimeout)) })
	defer silence.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.scheme+to.Address+SnapshotPath, nil)
	if err != nil {
		return Origin{}, err
	}
	r.introduce(request.Header, to)
	response, err := r.http.Do(request)
	if err != nil {
		return Origin{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return Origin{}, fmt.Errorf("%s: %w", to.Address, fromHTTP(response))
	}
	_, err = io.Copy(Watched{Writer: into, Before: func() { silence.Reset(StallTimeout) }}, response.Body)
	return originOf(response.Header), err
}

// Watched is a Writer that calls Before ahead of each write.
type Watched struct {
	io.Writer
	Before func()
}

func (w Watched) Write(data []byte) (int, error) {
	w.Before()
	return w.Writer.Write(data)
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

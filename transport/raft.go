package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/singleflight"

	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/wire"
)

const (
	rpcTimeout  = 10 * time.Second
	dialTimeout = 2 * time.Second
	// stallTimeout bounds a silence within a request.
	stallTimeout = 2 * time.Second
	// After each failed call to a follower, Raft waits twice as long, up to ten seconds. Redialling within one call
	// keeps that count low, so a follower that returns is caught up at once.
	redialFor      = 30 * time.Second
	redialInterval = 50 * time.Millisecond
	// A server needs a few for each other one.
	maxRaftConnections = 1024
	idleConnections    = 2
)

// RaftConfig describes one server's end of Raft's connections. A server's Raft address is its id, so that the log
// names no host and any address may change.
type RaftConfig struct {
	// Listener is closed with the transport.
	Listener      net.Listener
	ID, ClusterID string
	// Resolve gives the HOST:PORT of the server with an id, or "" if it is not known yet.
	Resolve func(id string) string
	// Progress gives Raft's applied index and term, or zeros until it runs.
	Progress func() (applied, term uint64)
	// AwaitStored returns once this server's log is on its disk up to an index.
	AwaitStored func(index uint64) error
	// Supports answers [Raft.AskSupport].
	Supports func(Claim) bool
	// Stalled tells whether this server's disk hangs, or cannot be trusted.
	Stalled func() bool
	// Credentials, unless nil, make every connection mutual TLS.
	Credentials *credentials.Store
	Logger      hclog.Logger
}

// Raft is hashicorp/raft's TCP transport, with guards against the library's bugs. Embedding the concrete type keeps pre-vote.
type Raft struct {
	*raft.NetworkTransport
	stream    *stream
	inbox     chan raft.RPC
	consuming sync.Once
	followers followers
	// leaderCommit is the last commit index that a leader has named.
	leaderCommit atomic.Uint64
}

// NewRaft starts accepting connections.
func NewRaft(config RaftConfig) *Raft {
	ctx, cancel := context.WithCancel(context.Background())
	config.Listener = netutil.LimitListener(config.Listener, maxRaftConnections)
	r := &Raft{stream: &stream{RaftConfig: config, ctx: ctx, cancel: cancel}, inbox: make(chan raft.RPC)}
	r.NetworkTransport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream:  r.stream,
		Logger:  config.Logger,
		Timeout: rpcTimeout,
		MaxPool: idleConnections,
		// The leader proposes one entry at a time, so a pipeline would have nothing to overlap.
		MaxRPCsInFlight:         1,
		MsgpackUseNewTimeFormat: true,
	})
	return r
}

// SetHeartbeatHandler ignores the handler, which sends heartbeats through Raft's main loop like any other message.
// The fast path changes the term while that loop is using it, and replicas can then commit different values
// (hashicorp/raft#695). It also panics on a heartbeat that arrives after shutdown (#717).
func (*Raft) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntries sends nothing while the disk hangs. Raft's heartbeats need no disk, so a leader that can commit nothing
// would keep the others from replacing it. It holds back a follower's answer until this server has the entries too,
// since Raft counts it at once.
func (r *Raft) AppendEntries(id raft.ServerID, to raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	if r.stream.Stalled() {
		return errors.New("this server's disk does not answer, so it lets another lead")
	}
	sent := time.Now()
	err := r.NetworkTransport.AppendEntries(id, to, request, response)
	if count := len(request.Entries); err == nil && count > 0 {
		err = r.stream.AwaitStored(request.Entries[count-1].Index)
	}
	if err == nil {
		r.followers.note(id, sent, request, response)
	}
	return err
}

// LeaderCommit is the last commit index that a leader has named to this server, or zero.
func (r *Raft) LeaderCommit() uint64 {
	return r.leaderCommit.Load()
}

// stream is Raft's stream layer. Closing it closes every connection, which Raft's own transport leaves open.
type stream struct {
	RaftConfig
	ctx     context.Context
	cancel  context.CancelFunc
	redials singleflight.Group
}

// greeting opens each connection and names whom the dialler means. A reused address reaches someone else, who hangs up.
func (s *stream) greeting(id string) string {
	return fmt.Sprintf("gavel raft 1 %s %s\n", s.ClusterID, id)
}

func (s *stream) Dial(id raft.ServerAddress, _ time.Duration) (own net.Conn, _ error) {
	// Each round of an election dials anew. All who wait for one server share one loop.
	_, err, _ := s.redials.Do(string(id), func() (any, error) {
		conn, err := backoff.Retry(s.ctx, func() (net.Conn, error) { return s.dial(s.ctx, string(id)) },
			backoff.WithBackOff(backoff.NewConstantBackOff(redialInterval)), backoff.WithMaxElapsedTime(redialFor))
		own = conn
		return nil, err
	})
	if own != nil || err != nil {
		return own, err
	}
	return s.dial(s.ctx, string(id))
}

func (s *stream) dial(ctx context.Context, id string) (net.Conn, error) {
	address := s.Resolve(id)
	if address == "" {
		return nil, fmt.Errorf("the address of server %s is not known", id)
	}
	conn, err := wire.DialFrom(s.Listener.Addr().(*net.TCPAddr).IP).Secured(s.Credentials).Within(ctx, dialTimeout, address)
	if err != nil {
		return nil, err
	}
	if _, err := io.WriteString(conn, s.greeting(id)); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return s.adopt(conn), nil
}

func (s *stream) Accept() (net.Conn, error) {
	conn, err := s.Listener.Accept()
	if err != nil {
		return nil, err
	}
	conn = s.adopt(conn)
	if s.Credentials != nil {
		conn = tls.Server(conn, s.Credentials.ListenTLS(tls.RequireAndVerifyClientCert))
	}
	return &acceptedConn{Conn: conn, expect: s.greeting(s.ID)}, nil
}

func (s *stream) adopt(conn net.Conn) net.Conn {
	return &streamConn{Conn: conn, forget: context.AfterFunc(s.ctx, func() { _ = conn.Close() })}
}

func (s *stream) Close() error {
	s.cancel()
	return s.Listener.Close()
}

func (s *stream) Addr() net.Addr {
	return idAddr(s.ID)
}

type idAddr string

func (idAddr) Network() string  { return "gavel" }
func (a idAddr) String() string { return string(a) }

type streamConn struct {
	net.Conn
	forget func() bool
}

func (c *streamConn) Close() error {
	c.forget()
	return c.Conn.Close()
}

// acceptedConn carries requests one at a time, each followed by its response.
type acceptedConn struct {
	net.Conn
	// expect is the greeting, until it has been read.
	expect    string
	inRequest bool
}

// Read gives up on a request that stalls. Raft's main loop reads a snapshot straight from the connection, so a leader
// that froze while sending one would keep this server from ever voting for another.
func (c *acceptedConn) Read(into []byte) (int, error) {
	if c.expect != "" {
		if err := c.readGreeting(); err != nil {
			_ = c.Close()
			return 0, err
		}
		c.expect = ""
	}
	var deadline time.Time
	if c.inRequest {
		deadline = time.Now().Add(stallTimeout)
	}
	if err := c.SetReadDeadline(deadline); err != nil {
		return 0, err
	}
	n, err := c.Conn.Read(into)
	if c.inRequest = true; err != nil {
		_ = c.Close() // Raft reads on after an error.
	}
	return n, err
}

func (c *acceptedConn) readGreeting() error {
	if err := c.SetReadDeadline(time.Now().Add(wire.HandshakeTimeout)); err != nil {
		return err
	}
	got := make([]byte, len(c.expect))
	if _, err := io.ReadFull(c.Conn, got); err != nil {
		return err
	}
	if secured, ok := c.Conn.(*tls.Conn); ok && !credentials.IsServer(new(secured.ConnectionState())) {
		return fmt.Errorf("%s has a certificate that is not for %s", c.RemoteAddr(), credentials.ServerName)
	} else if string(got) != c.expect {
		return fmt.Errorf("%s wants another server or cluster: it sent %q", c.RemoteAddr(), got)
	}
	return nil
}

func (c *acceptedConn) Write(response []byte) (int, error) {
	c.inRequest = false
	return c.Conn.Write(response)
}

package transport

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/net/netutil"

	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/wire"
)

// A server needs a few connections for each other one.
const maxPeerConnections = 1024

// PeersConfig describes one server's end of the connections that carry Raft.
type PeersConfig struct {
	// Listener is closed with the Peers.
	Listener      net.Listener
	Dial          wire.DialFunc
	ID, ClusterID string
	// Resolve gives the HOST:PORT of the server with an id, or "" if it is not known yet.
	Resolve func(id string) string
	// Credentials, unless nil, make every connection mutual TLS.
	Credentials *credentials.Store
}

// Peers connects the servers of one cluster by their ids, so that any address may change.
type Peers struct {
	net.Listener
	config PeersConfig
}

// NewPeers takes over the listener.
func NewPeers(config PeersConfig) *Peers {
	return &Peers{Listener: netutil.LimitListener(config.Listener, maxPeerConnections), config: config}
}

// greeting opens each connection and names the server that the dialler wants. If another server has taken over the
// address, it hangs up.
func (p *Peers) greeting(id string) string {
	return fmt.Sprintf("gavel raft 1 %s %s\n", p.config.ClusterID, id)
}

// Dial makes one try.
func (p *Peers) Dial(ctx context.Context, id string) (net.Conn, error) {
	address := p.config.Resolve(id)
	if address == "" {
		return nil, fmt.Errorf("the address of server %s is not known", id)
	}
	conn, err := p.config.Dial.Secured(p.config.Credentials)(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	if _, err := io.WriteString(conn, p.greeting(id)); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// Accept gives a connection whose first Read checks who has dialled.
func (p *Peers) Accept() (net.Conn, error) {
	conn, err := p.Listener.Accept()
	if err != nil {
		return nil, err
	}
	if p.config.Credentials != nil {
		conn = tls.Server(conn, p.config.Credentials.ListenTLS(tls.RequireAndVerifyClientCert))
	}
	return &greetedConn{Conn: conn, expect: p.greeting(p.config.ID)}, nil
}

type greetedConn struct {
	net.Conn
	// expect is the greeting, until it has been read.
	expect string
}

func (c *greetedConn) Read(into []byte) (int, error) {
	if c.expect != "" {
		if err := c.readGreeting(); err != nil {
			_ = c.Close()
			return 0, err
		}
		c.expect = ""
	}
	return c.Conn.Read(into)
}

func (c *greetedConn) readGreeting() error {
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
	return c.SetReadDeadline(time.Time{})
}

package wire

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/protocol"
)

// HandshakeTimeout bounds the opening of a connection that was accepted.
const HandshakeTimeout = 10 * time.Second

// DialFunc is net.Dialer's DialContext.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// DialFrom keeps a server's own address as the source of its calls within loopback, so that a proxy or a firewall
// can tell the servers of one machine apart. Any other call's source is the system's choice.
func DialFrom(own net.IP) DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		var dialer net.Dialer
		if to, _ := netip.ParseAddrPort(address); to.Addr().Is4() && to.Addr().IsLoopback() && own.To4() != nil && own.IsLoopback() && !own.Equal(net.IPv4(127, 0, 0, 1)) {
			dialer.LocalAddr = &net.TCPAddr{IP: own}
		}
		return dialer.DialContext(ctx, network, address)
	}
}

// Within dials TCP, and gives up after a time.
func (dial DialFunc) Within(ctx context.Context, timeout time.Duration, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return dial(ctx, "tcp", address)
}

// Secured adds a TLS handshake, if there are credentials.
func (dial DialFunc) Secured(store *credentials.Store) DialFunc {
	if store == nil {
		return dial
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(ctx, HandshakeTimeout)
		defer cancel()
		secured := tls.Client(conn, store.DialTLS())
		if err := secured.HandshakeContext(ctx); err != nil {
			_ = conn.Close()
			return nil, &net.OpError{Op: "dial", Net: "tls", Err: err}
		}
		return secured, nil
	}
}

// CloseWith gives a connection that is closed when the context ends.
func CloseWith(ctx context.Context, conn net.Conn) net.Conn {
	return boundConn{Conn: conn, unbind: context.AfterFunc(ctx, func() { _ = conn.Close() })}
}

type boundConn struct {
	net.Conn
	unbind func() bool
}

func (c boundConn) Close() error {
	c.unbind()
	return c.Conn.Close()
}

// Broke tells whether a try failed after it had a connection, with no reason from the server.
func Broke(err error) bool {
	return err != nil && protocol.ReasonOf(err) == 0 && !NeverSent(err)
}

// NeverSent tells whether a try failed for want of a connection, so that it can have no effect.
func NeverSent(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial"
}

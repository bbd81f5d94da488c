package wire

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"
)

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

// NeverSent tells whether a try failed for want of a connection, so that it can have no effect.
func NeverSent(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial"
}

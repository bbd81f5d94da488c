package consensus

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/raft"
	"golang.org/x/sync/singleflight"

	"github.com/gavel/gavel/internal/wire"
)

const (
	dialTimeout = 2 * time.Second
	// stallTimeout bounds a pause between the bytes of one request.
	stallTimeout = 2 * time.Second
	// After each failed call to a follower, the library waits twice as long, up to ten seconds. Redialling within one
	// call keeps that count low, so a follower that returns is caught up at once.
	redialFor      = 30 * time.Second
	redialInterval = 50 * time.Millisecond
)

// Network connects the servers of one cluster. It may delay or break a connection, but must not change its bytes, or
// let another server answer for the one that was dialled.
type Network interface {
	Accept() (net.Conn, error)
	Dial(ctx context.Context, id string) (net.Conn, error)
	// Close ends Accept.
	Close() error
}

// connections is the library's stream layer. It closes every connection when the server stops, which the library does not do.
type connections struct {
	Network
	id      string
	life    context.Context
	redials singleflight.Group
}

func (c *connections) Dial(id raft.ServerAddress, _ time.Duration) (own net.Conn, _ error) {
	// Each round of an election dials anew. All callers that wait for one server share one retry loop.
	_, err, _ := c.redials.Do(string(id), func() (any, error) {
		conn, err := backoff.Retry(c.life, func() (net.Conn, error) { return dialOnce(c.life, c.Network, string(id)) },
			backoff.WithBackOff(backoff.NewConstantBackOff(redialInterval)), backoff.WithMaxElapsedTime(redialFor))
		own = conn
		return nil, err
	})
	if own != nil || err != nil {
		return own, err
	}
	return dialOnce(c.life, c.Network, string(id))
}

// dialOnce gives a connection that ends with the context.
func dialOnce(ctx context.Context, network Network, id string) (net.Conn, error) {
	dialling, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := network.Dial(dialling, id)
	if err != nil {
		return nil, err
	}
	return wire.CloseWith(ctx, conn), nil
}

func (c *connections) Accept() (net.Conn, error) {
	conn, err := c.Network.Accept()
	if err != nil {
		return nil, err
	}
	return &acceptedConn{Conn: wire.CloseWith(c.life, conn)}, nil
}

func (c *connections) Addr() net.Addr {
	return &net.UnixAddr{Name: c.id} // The library reads only its text.
}

// acceptedConn carries requests one at a time, each followed by its response.
type acceptedConn struct {
	net.Conn
	inRequest bool
}

// Read gives up on a request that stalls. The library's main loop reads a snapshot straight from the connection, so a leader that
// froze while sending one would keep this server from ever voting for another.
func (c *acceptedConn) Read(into []byte) (int, error) {
	var deadline time.Time
	if c.inRequest {
		deadline = time.Now().Add(stallTimeout)
	}
	if err := c.SetReadDeadline(deadline); err != nil {
		return 0, err
	}
	n, err := c.Conn.Read(into)
	if c.inRequest = true; err != nil {
		_ = c.Close() // The library reads on after an error.
	}
	return n, err
}

func (c *acceptedConn) Write(response []byte) (int, error) {
	c.inRequest = false
	return c.Conn.Write(response)
}

// awaitDeath keeps an idle connection to a server. It returns true once a new one is refused, which shows that the process has ended
// while its machine is still up.
func awaitDeath(ctx context.Context, network Network, id string) bool {
	pauses := &backoff.ExponentialBackOff{InitialInterval: time.Millisecond, MaxInterval: time.Second, Multiplier: 2}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		conn, err := dialOnce(ctx, network, id)
		if errors.Is(err, syscall.ECONNREFUSED) {
			return struct{}{}, nil
		} else if err == nil {
			defer conn.Close()
			_, _ = conn.Read(make([]byte, 1))
		}
		return struct{}{}, errors.New("it may still live")
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0))
	return err == nil
}

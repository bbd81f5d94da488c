package workload

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gavel/gavel/internal/wire"
)

// driverLink is all of one driver's connections. It takes one fault.
type driverLink struct {
	env Env
	// addresses are those that the driver's client was given.
	addresses []string

	life context.Context
	// cut closes every connection, and refuses new ones.
	cut context.CancelFunc
	// struck is closed when the fault begins, woken when it ends, and open when every connection works again.
	struck, woken, open chan struct{}

	mu           sync.Mutex
	fault        driverFault
	requestsLeft int
}

func newDriverLink(env Env) *driverLink {
	l := &driverLink{env: env, addresses: env.Addresses(), struck: make(chan struct{}), woken: make(chan struct{}), open: make(chan struct{})}
	l.life, l.cut = context.WithCancel(context.Background())
	return l
}

// arm begins a fault, at once or at its request.
func (l *driverLink) arm(fault driverFault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fault, l.requestsLeft = fault, fault.request; fault.request > 0 {
		return
	}
	if close(l.struck); fault.dies {
		l.cut()
	}
}

// countRequest begins the fault if this request is the one that it was waiting for.
func (l *driverLink) countRequest(operation string) (fault driverFault, hit bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.requestsLeft == 0 || !l.fault.counts(operation) {
		return fault, false
	}
	if l.requestsLeft--; l.requestsLeft == 0 {
		close(l.struck)
	}
	return l.fault, l.requestsLeft == 0
}

func (l *driverLink) wake(newsDelay time.Duration) {
	close(l.woken)
	select {
	case <-time.After(newsDelay):
	case <-l.life.Done():
	}
	close(l.open)
}

// await waits for a channel if the fault has begun. It ignores deadlines and Close, as a frozen process does, so a reply
// that was held is still delivered after its try has timed out.
func (l *driverLink) await(end <-chan struct{}) error {
	select {
	case <-l.struck:
	default:
		return nil
	}
	select {
	case <-end:
		return nil
	case <-l.life.Done():
		return net.ErrClosed
	}
}

// dial follows a server that has moved, as a name in DNS would.
func (l *driverLink) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if err := l.await(l.open); err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	if i, now := slices.Index(l.addresses, address), l.env.Addresses(); i >= 0 && !slices.Contains(now, address) {
		address = now[i%len(now)]
	}
	conn, err := l.env.Dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &driverConn{Conn: wire.CloseWith(l.life, conn), link: l}, nil
}

type driverConn struct {
	net.Conn
	link *driverLink
	// hit is set if the fault began with a request on this connection.
	hit atomic.Bool
}

func (c *driverConn) await() error {
	if c.hit.Load() {
		return c.link.await(c.link.woken)
	}
	return c.link.await(c.link.open)
}

func (c *driverConn) Write(data []byte) (int, error) {
	fault, hit := c.link.countRequest(gavelCall)
	if hit {
		c.hit.Store(true)
	}
	if hit && fault.delivered {
		if fault.dies {
			defer c.link.cut()
		}
		return c.Conn.Write(data)
	}
	if hit && fault.dies {
		c.link.cut()
	}
	if err := c.await(); err != nil {
		return 0, err
	}
	return c.Conn.Write(data)
}

func (c *driverConn) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	if cut := c.await(); cut != nil {
		return 0, cut
	}
	return n, err
}

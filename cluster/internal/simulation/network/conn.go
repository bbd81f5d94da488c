package network

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"os"
	"time"
)

// conn is one end of a connection. Writes never wait. The network's lock guards it.
type conn struct {
	process  *Process
	out      Link
	peer     *conn
	accepted bool
	tap      Tap

	incoming []segment
	// err ends every read and write.
	err                         error
	readDeadline, writeDeadline time.Time
	// wake tells the reader to look again.
	wake chan struct{}
}

// segment is one write. One with no data is the end of the stream.
type segment struct {
	data    []byte
	arrival time.Time
}

func newConn(p *Process, out Link) *conn {
	c := &conn{process: p, out: out, wake: make(chan struct{}, 1)}
	p.network.conns[c] = true
	return c
}

func (c *conn) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *conn) Read(into []byte) (int, error) {
	n := c.process.network
	n.mu.Lock()
	defer n.mu.Unlock()
	for {
		now, until := time.Now(), c.readDeadline
		var healed chan struct{}
		switch {
		case c.err != nil:
			return 0, c.err
		case !until.IsZero() && !now.Before(until):
			return 0, os.ErrDeadlineExceeded
		case len(c.incoming) == 0:
		case n.condition(c.peer.out).Cut:
			healed = n.healed
		case c.incoming[0].arrival.After(now):
			if until.IsZero() || c.incoming[0].arrival.Before(until) {
				until = c.incoming[0].arrival
			}
		case len(c.incoming[0].data) == 0:
			return 0, io.EOF
		default:
			count := copy(into, c.incoming[0].data)
			if c.incoming[0].data = c.incoming[0].data[count:]; len(c.incoming[0].data) == 0 {
				c.incoming = c.incoming[1:]
			}
			return count, nil
		}
		var timeout <-chan time.Time
		if !until.IsZero() {
			timeout = time.After(until.Sub(now))
		}
		n.mu.Unlock()
		select {
		case <-c.wake:
		case <-healed:
		case <-timeout:
		}
		n.mu.Lock()
	}
}

func (c *conn) Write(data []byte) (int, error) {
	n := c.process.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if c.err != nil || len(data) == 0 {
		return 0, c.err
	} else if !c.writeDeadline.IsZero() && !time.Now().Before(c.writeDeadline) {
		return 0, os.ErrDeadlineExceeded
	} else if c.tap != nil {
		c.tap(c.accepted, data)
	}
	c.send(bytes.Clone(data))
	return len(data), nil
}

func (c *conn) send(data []byte) {
	if c.peer.err == nil {
		c.peer.incoming = append(c.peer.incoming, segment{data, time.Now().Add(c.process.network.condition(c.out).latency())})
		c.peer.signal()
	}
}

func (c *conn) Close() error {
	c.process.network.mu.Lock()
	defer c.process.network.mu.Unlock()
	c.closeLocked()
	return nil
}

func (c *conn) closeLocked() {
	if c.err == nil {
		c.send(nil)
		c.fail(net.ErrClosed)
	}
}

func (c *conn) fail(err error) {
	c.err, c.incoming = err, nil
	delete(c.process.network.conns, c)
	c.signal()
}

func (c *conn) SetDeadline(t time.Time) error {
	_ = c.SetWriteDeadline(t)
	return c.SetReadDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.process.network.mu.Lock()
	defer c.process.network.mu.Unlock()
	c.readDeadline = t
	c.signal()
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.process.network.mu.Lock()
	defer c.process.network.mu.Unlock()
	c.writeDeadline = t
	return nil
}

func (c *conn) LocalAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(c.out.From, c.out.Port))
}

func (c *conn) RemoteAddr() net.Addr {
	return c.peer.LocalAddr()
}

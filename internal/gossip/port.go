package gossip

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"

	"github.com/gavel/gavel/internal/wire"
)

// Port is a TCP and a UDP socket with the same port number. It stays open from one pool to the next.
type Port struct {
	// Address is where others reach it.
	Address *net.TCPAddr

	sockets  memberlist.Transport
	dial     wire.DialFunc
	lastSent atomic.Pointer[time.Time]
}

// NewPort takes over sockets that others reach at an address.
func NewPort(sockets memberlist.Transport, address *net.TCPAddr, dial wire.DialFunc) *Port {
	return &Port{Address: address, sockets: sockets, dial: dial}
}

// Listen binds local, and tells others to use the host advertise.
func Listen(local *net.TCPAddr, advertise string, logger hclog.Logger) (_ *Port, err error) {
	var sockets *memberlist.NetTransport
	for tries := 1; sockets == nil; tries++ {
		sockets, err = memberlist.NewNetTransport(&memberlist.NetTransportConfig{BindAddrs: []string{local.IP.String()}, BindPort: local.Port, Logger: quiet(logger)})
		if err != nil && (local.Port != 0 || tries == 10) { // A free TCP port may be taken for UDP.
			return nil, err
		}
	}
	address, err := net.ResolveTCPAddr("tcp", net.JoinHostPort(advertise, strconv.Itoa(sockets.GetAutoBindPort())))
	p := NewPort(sockets, address, wire.DialFrom(local.IP))
	if err != nil {
		p.Close()
		return nil, errors.Join(fmt.Errorf("cannot advertise %q: it must be a host, with no port", advertise), err)
	}
	return p, nil
}

// Close must be called only after the last pool has been left.
func (p *Port) Close() {
	// Shutdown waits for its readers, and they wait for someone to take what they last read.
	closed := make(chan error)
	go func() { closed <- p.sockets.Shutdown() }()
	for {
		select {
		case <-closed:
			if last := p.lastSent.Load(); last != nil {
				// Nothing interrupts memberlist's wait for the answer to its last probe.
				time.Sleep(time.Until(last.Add(probeInterval)))
			}
			return
		case <-p.sockets.PacketCh():
		case conn := <-p.sockets.StreamCh():
			_ = conn.Close()
		}
	}
}

// poolTransport is one pool's use of a port. It closes its connections when the pool stops, which memberlist's own
// transport does not do.
type poolTransport struct {
	memberlist.Transport
	port *Port
	life context.Context
	end  context.CancelFunc
}

func (p *Port) borrow() *poolTransport {
	t := &poolTransport{Transport: p.sockets, port: p}
	t.life, t.end = context.WithCancel(context.Background())
	return t
}

func (t *poolTransport) WriteTo(packet []byte, address string) (time.Time, error) {
	if t.life.Err() != nil {
		return time.Time{}, net.ErrClosed
	}
	t.port.lastSent.Store(new(time.Now()))
	return t.Transport.WriteTo(packet, address)
}

func (t *poolTransport) DialTimeout(address string, timeout time.Duration) (net.Conn, error) {
	conn, err := t.port.dial.Within(t.life, timeout, address)
	if err != nil {
		return nil, err
	}
	return wire.CloseWith(t.life, conn), nil
}

func (t *poolTransport) Shutdown() error {
	t.end()
	return nil
}

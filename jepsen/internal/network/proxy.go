package network

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/bits"
	"net"
	"net/netip"
	"sync"
	"time"
)

// Proxy is one server's advertised ports, for as long as its process lives. So a dead server refuses connections.
type Proxy struct {
	network *Network
	server  int
	place   Place

	life    context.Context
	end     context.CancelFunc
	sockets []io.Closer
	workers sync.WaitGroup
}

func portOf(api netip.AddrPort, traffic Traffic) netip.AddrPort {
	return netip.AddrPortFrom(api.Addr(), api.Port()+uint16(bits.TrailingZeros8(uint8(traffic))))
}

// Place notes where a server is, before it sends anything from there.
func (n *Network) Place(server int, place Place) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.places[server] = place
	return n.program()
}

// Serve opens a server's advertised ports.
func (n *Network) Serve(server int) (*Proxy, error) {
	n.mu.Lock()
	p := &Proxy{network: n, server: server, place: n.places[server]}
	n.mu.Unlock()
	p.life, p.end = context.WithCancel(context.Background())
	for _, traffic := range []Traffic{API, Raft, Gossip} {
		listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(portOf(p.place.Advertised, traffic)))
		if err != nil {
			p.Close()
			return nil, err
		}
		p.sockets = append(p.sockets, listener)
		p.workers.Go(func() { p.accept(listener, traffic) })
	}
	packets, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(portOf(p.place.Advertised, Gossip)))
	if err != nil {
		p.Close()
		return nil, err
	}
	p.sockets = append(p.sockets, packets)
	p.workers.Go(func() { p.relay(packets) })
	return p, nil
}

// Close breaks every connection to the server.
func (p *Proxy) Close() {
	for _, socket := range p.sockets {
		_ = socket.Close()
	}
	p.end()
	p.workers.Wait()
}

func (p *Proxy) accept(listener *net.TCPListener, traffic Traffic) {
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err == nil {
			p.workers.Go(func() { p.connect(conn, traffic) })
		}
	}
}

func (p *Proxy) connect(caller *net.TCPConn, traffic Traffic) {
	defer caller.Close()
	from := p.network.whoIs(caller.RemoteAddr().(*net.TCPAddr).AddrPort().Addr())
	there, back := link{from, p.server}, link{p.server, from}
	if !p.pass(p.life, there, traffic) || !p.pass(p.life, back, traffic) { // A handshake goes both ways.
		return
	}
	server, err := net.DialTCP("tcp4", nil, net.TCPAddrFromAddrPort(portOf(p.place.Bound, traffic)))
	if err != nil {
		return
	}
	defer server.Close()
	ctx, broken := context.WithCancel(p.life)
	defer broken()
	defer context.AfterFunc(ctx, func() { _, _ = caller.Close(), server.Close() })()
	var replies sync.WaitGroup
	replies.Go(func() { p.pump(ctx, broken, server, caller, back, traffic) })
	p.pump(ctx, broken, caller, server, there, traffic)
	replies.Wait()
}

func (p *Proxy) pump(ctx context.Context, broken func(), from, to *net.TCPConn, l link, traffic Traffic) {
	for piece := make([]byte, 16<<10); ; {
		n, err := from.Read(piece)
		if !p.pass(ctx, l, traffic) {
			break
		} else if errors.Is(err, io.EOF) && to.CloseWrite() == nil {
			return
		} else if err != nil {
			break
		} else if _, err := to.Write(piece[:n]); err != nil {
			break
		}
	}
	broken()
}

// pass waits until a piece of a stream may go on. It returns false if its connection is to break.
func (p *Proxy) pass(ctx context.Context, l link, traffic Traffic) bool {
	for {
		cut, weather := p.network.look(l, traffic)
		if cut == nil {
			time.Sleep(weather.delay())
			return !weather.strikes()
		}
		select {
		case <-cut:
		case <-ctx.Done():
			return false
		}
	}
}

func (p *Proxy) relay(socket *net.UDPConn) {
	for buffer := make([]byte, 64<<10); ; {
		n, from, err := socket.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		cut, weather := p.network.look(link{p.network.whoIs(from.Addr()), p.server}, Gossip)
		if err != nil || cut != nil || weather.strikes() {
			continue
		}
		packet := bytes.Clone(buffer[:n])
		send := func() { _, _ = socket.WriteToUDPAddrPort(packet, portOf(p.place.Bound, Gossip)) }
		if time.AfterFunc(weather.delay(), send); weather.strikes() {
			time.AfterFunc(weather.delay(), send)
		}
	}
}

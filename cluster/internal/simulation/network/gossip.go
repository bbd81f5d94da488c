package network

import (
	"bytes"
	"math/rand/v2"
	"net"
	"net/netip"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"

	"github.com/gavel/gavel/internal/gossip"
)

// gossipSockets is a TCP and a UDP socket of one number, as memberlist takes them.
type gossipSockets struct {
	*listener
	packets chan *memberlist.Packet
	streams chan net.Conn
	stopped chan struct{}
}

// ListenGossip advertises the address that it binds.
func (p *Process) ListenGossip(local *net.TCPAddr, _ string, _ hclog.Logger) (*gossip.Port, error) {
	tcp, err := p.ListenTCP(local)
	if err != nil {
		return nil, err
	}
	s := &gossipSockets{listener: tcp.(*listener), packets: make(chan *memberlist.Packet, backlog), streams: make(chan net.Conn), stopped: make(chan struct{})}
	go func() {
		defer close(s.stopped)
		for c := range s.waiting {
			s.streams <- c
		}
	}()
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	if p.life.Err() == nil {
		p.network.inboxes[s.address] = s
	}
	return gossip.NewPort(s, net.TCPAddrFromAddrPort(s.address), p.Dial), nil
}

func (s *gossipSockets) WriteTo(data []byte, address string) (time.Time, error) {
	to, err := netip.ParseAddrPort(address)
	n := s.process.network
	n.mu.Lock()
	defer n.mu.Unlock()
	link := n.condition(Link{s.address.Addr(), to.Addr(), to.Port()})
	inbox, copies := n.inboxes[to], 1
	if inbox == nil || s.process.life.Err() != nil || link.Cut || rand.Float64() < link.Loss {
		copies = 0
	} else if rand.Float64() < link.Loss {
		copies = 2
	}
	for range copies {
		packet := &memberlist.Packet{Buf: bytes.Clone(data), From: net.UDPAddrFromAddrPort(s.address)}
		time.AfterFunc(link.latency(), func() {
			packet.Timestamp = time.Now()
			select {
			case inbox.packets <- packet:
			default:
			}
		})
	}
	return time.Now(), err
}

func (s *gossipSockets) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return s.address.Addr().AsSlice(), int(s.address.Port()), nil
}

func (s *gossipSockets) DialTimeout(string, time.Duration) (net.Conn, error) {
	panic("a gossip.Port dials for itself")
}

func (s *gossipSockets) PacketCh() <-chan *memberlist.Packet { return s.packets }
func (s *gossipSockets) StreamCh() <-chan net.Conn           { return s.streams }

func (s *gossipSockets) Shutdown() error {
	err := s.Close()
	<-s.stopped
	return err
}

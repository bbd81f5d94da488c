package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"strconv"

	"github.com/hashicorp/memberlist"

	"github.com/gavel/gavel/internal/wire"
)

// ports are a node's sockets. They are bound before its data directory is touched.
type ports struct {
	api, raft net.Listener
	gossip    *memberlist.NetTransport

	// Where others reach them.
	apiAddress, raftAddress string
	gossipAddress           *net.TCPAddr
}

func listen(config Config) (_ *ports, err error) {
	host, port, err := wire.SplitAddress(config.Bind)
	if err != nil {
		return nil, fmt.Errorf("cannot bind: %w", err)
	}
	if port > math.MaxUint16-2 && (config.RaftBind == "" || config.GossipBind == "") {
		return nil, fmt.Errorf("cannot bind %s: Raft and gossip need the next two ports", config.Bind)
	}
	next := func(offset int) string {
		if port == 0 {
			return config.Bind
		}
		return joinHostPort(host, int(port)+offset)
	}

	p := &ports{}
	defer func() {
		if err != nil {
			p.close()
		}
	}()
	if p.api, p.apiAddress, err = listenTCP(config.Bind, config); err != nil {
		return nil, fmt.Errorf("cannot open the API's port: %w", err)
	}
	if p.raft, p.raftAddress, err = listenTCP(cmp.Or(config.RaftBind, next(1)), config); err != nil {
		return nil, fmt.Errorf("cannot open Raft's port (the API's plus 1, unless set): %w", err)
	}
	if err = p.listenGossip(cmp.Or(config.GossipBind, next(2)), config); err != nil {
		return nil, fmt.Errorf("cannot open the gossip port (the API's plus 2, unless set): %w", err)
	}
	return p, nil
}

// resolve gives the address to bind, and the host to tell others.
func resolve(bind string, config Config) (local *net.TCPAddr, advertise string, err error) {
	host, _, err := wire.SplitAddress(bind)
	if err != nil {
		return nil, "", err
	}
	if local, err = net.ResolveTCPAddr("tcp", bind); err != nil {
		return nil, "", err
	}
	if local.IP.IsUnspecified() && config.Advertise == "" {
		return nil, "", fmt.Errorf("%s is every interface, so give the host to advertise too", bind)
	}
	if !local.IP.IsLoopback() {
		config.Logger.Warn("listening beyond loopback with no encryption or authentication: use a trusted network", "address", bind)
	}
	return local, cmp.Or(config.Advertise, host), nil
}

func listenTCP(bind string, config Config) (net.Listener, string, error) {
	local, advertise, err := resolve(bind, config)
	if err != nil {
		return nil, "", err
	}
	listener, err := net.ListenTCP("tcp", local)
	if err != nil {
		return nil, "", err
	}
	return listener, joinHostPort(advertise, listener.Addr().(*net.TCPAddr).Port), nil
}

func (p *ports) listenGossip(bind string, config Config) error {
	local, advertise, err := resolve(bind, config)
	if err != nil {
		return err
	}
	for tries := 1; ; tries++ {
		p.gossip, err = memberlist.NewNetTransport(&memberlist.NetTransportConfig{
			BindAddrs: []string{local.IP.String()}, BindPort: local.Port, Logger: gossipLogger(config.Logger),
		})
		if err == nil {
			break
		}
		if local.Port != 0 || tries == 10 { // A free TCP port may be taken for UDP.
			return err
		}
	}
	if p.gossipAddress, err = net.ResolveTCPAddr("tcp", joinHostPort(advertise, p.gossip.GetAutoBindPort())); err != nil {
		return errors.Join(fmt.Errorf("cannot advertise %q: it must be a host, with no port", advertise), err)
	}
	return nil
}

func (p *ports) close() {
	for _, listener := range []net.Listener{p.api, p.raft} {
		if listener != nil {
			_ = listener.Close() // Its server may have closed it already.
		}
	}
	if p.gossip == nil {
		return
	}
	// Shutdown waits for its readers, and they wait for someone to take what they last read.
	closed := make(chan error)
	go func() { closed <- p.gossip.Shutdown() }()
	for {
		select {
		case <-closed:
			return
		case <-p.gossip.PacketCh():
		case conn := <-p.gossip.StreamCh():
			_ = conn.Close()
		}
	}
}

func joinHostPort(host string, port int) string {
	return net.JoinHostPort(host, strconv.Itoa(port))
}

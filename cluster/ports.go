package cluster

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/gavel/gavel/internal/gossip"
	"github.com/gavel/gavel/internal/wire"
)

// network is the system's, or the simulation's.
type network interface {
	ListenTCP(local *net.TCPAddr) (net.Listener, error)
	ListenGossip(local *net.TCPAddr, advertise string, logger hclog.Logger) (*gossip.Port, error)
	DialFrom(own net.IP) wire.DialFunc
}

type sockets struct{}

func (sockets) ListenTCP(local *net.TCPAddr) (net.Listener, error) {
	return net.ListenTCP("tcp", local)
}
func (sockets) DialFrom(own net.IP) wire.DialFunc { return wire.DialFrom(own) }

func (sockets) ListenGossip(local *net.TCPAddr, advertise string, logger hclog.Logger) (*gossip.Port, error) {
	return gossip.Listen(local, advertise, logger)
}

// ports are a node's sockets. They are bound before its data directory is touched, and are nil in a node that opens none.
type ports struct {
	api, raft net.Listener
	gossip    *gossip.Port
	dial      wire.DialFunc

	// These are the addresses at which others reach the API and Raft.
	apiAddress, raftAddress string
}

func listen(config Config) (_ *ports, err error) {
	if config.Bind == "" {
		return &ports{}, nil
	}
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

	p, at := &ports{}, binder{network: config.network, advertise: config.Advertise, secured: config.Credentials != "", insecure: config.Insecure, logger: config.Logger}
	defer func() {
		if err != nil {
			p.close()
		}
	}()
	if p.api, p.apiAddress, err = at.listenTCP(config.Bind); err != nil {
		return nil, fmt.Errorf("cannot open the API's port: %w", err)
	}
	if p.raft, p.raftAddress, err = at.listenTCP(cmp.Or(config.RaftBind, next(1))); err != nil {
		return nil, fmt.Errorf("cannot open Raft's port (the API's plus 1, unless set): %w", err)
	}
	if p.gossip, err = at.listenGossip(cmp.Or(config.GossipBind, next(2))); err != nil {
		return nil, fmt.Errorf("cannot open the gossip port (the API's plus 2, unless set): %w", err)
	}
	p.dial = config.network.DialFrom(p.api.Addr().(*net.TCPAddr).IP)
	return p, nil
}

// binder opens a server's or an agent's sockets.
type binder struct {
	network           network
	advertise         string
	secured, insecure bool
	logger            hclog.Logger
}

// resolve gives the address to bind, and the host to tell others.
func (at binder) resolve(bind string) (local *net.TCPAddr, advertise string, err error) {
	host, _, err := wire.SplitAddress(bind)
	if err != nil {
		return nil, "", err
	}
	if local, err = net.ResolveTCPAddr("tcp", bind); err != nil {
		return nil, "", err
	}
	var problems []string
	if local.IP.IsUnspecified() && at.advertise == "" {
		problems = append(problems, "is every interface, so give the host to advertise too")
	}
	exposed := !local.IP.IsLoopback() && !at.secured
	if exposed && !at.insecure {
		problems = append(problems, `is beyond loopback, where anyone could do anything: give --credentials (see "gavel credentials init"), or --insecure`)
	}
	if len(problems) > 0 {
		return nil, "", fmt.Errorf("%s %s", bind, strings.Join(problems, "; and it "))
	} else if exposed {
		at.logger.Warn("listening beyond loopback with no encryption or authentication: use a trusted network", "address", bind)
	}
	return local, cmp.Or(at.advertise, host), nil
}

func (at binder) listenTCP(bind string) (net.Listener, string, error) {
	local, advertise, err := at.resolve(bind)
	if err != nil {
		return nil, "", err
	}
	listener, err := at.network.ListenTCP(local)
	if err != nil {
		return nil, "", err
	}
	return listener, joinHostPort(advertise, listener.Addr().(*net.TCPAddr).Port), nil
}

func (at binder) listenGossip(bind string) (*gossip.Port, error) {
	local, advertise, err := at.resolve(bind)
	if err != nil {
		return nil, err
	}
	return at.network.ListenGossip(local, advertise, at.logger)
}

func (p *ports) close() {
	for _, listener := range []net.Listener{p.api, p.raft} {
		if listener != nil {
			_ = listener.Close() // Its server may have closed it already.
		}
	}
	if p.gossip != nil {
		p.gossip.Close()
	}
}

func joinHostPort(host string, port int) string {
	return net.JoinHostPort(host, strconv.Itoa(port))
}

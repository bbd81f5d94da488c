package gossip

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/memberlist"
)

// A message's first byte is its kind. Members ignore a kind that they do not know.
const (
	// kindData is followed by the sender's bytes.
	kindData = 'd'
	// kindQuestion is followed by the name and address of a member to ping, and the asker's, with spaces between.
	kindQuestion = 'q'
	// kindAnswer is followed by the name of a member that answered.
	kindAnswer = 'a'

	questionsAtOnce = 32
)

// Send gives one member a message over TCP.
func (p *Pool) Send(to Member, message []byte) error {
	node, err := nodeOf(to)
	if err != nil {
		return err
	}
	return p.list.SendReliable(node, append([]byte{kindData}, message...))
}

// SendPacket is Send in one UDP packet, which may be lost.
func (p *Pool) SendPacket(to Member, message []byte) {
	p.sendPacket(to, kindData, message)
}

func (p *Pool) sendPacket(to Member, kind byte, message []byte) {
	if node, err := nodeOf(to); err == nil {
		_ = p.list.SendBestEffort(node, append([]byte{kind}, message...))
	}
}

// Ping tells whether the member with this name answers at its address, whatever gossip says of it. An eager member
// waits [PingTimeout].
func (p *Pool) Ping(to Member) bool {
	address, err := netip.ParseAddrPort(to.Address)
	if err == nil {
		_, err = p.list.Ping(to.Name, net.UDPAddrFromAddrPort(address))
	}
	return err == nil
}

// AskAround has another member, picked at random, ping each of these. Those that answer are passed to OnVouched later.
// It is memberlist's indirect probe, which memberlist offers no way to send to a chosen member.
func (p *Pool) AskAround(about []Member) {
	if len(about) == 0 {
		return
	}
	others := map[string]Member{}
	for _, member := range p.living.Range {
		others[member.(Member).Name] = member.(Member)
	}
	for _, member := range about {
		delete(others, member.Name)
	}
	helpers := slices.Collect(maps.Values(others))
	for _, member := range about {
		if len(helpers) > 0 {
			p.sendPacket(helpers[rand.IntN(len(helpers))], kindQuestion, fmt.Appendln(nil, member.Name, member.Address, p.config.Name, p.config.Port.Address))
		}
	}
}

func (d delegate) NotifyMsg(message []byte) {
	if len(message) == 0 {
		return
	}
	switch kind, body := message[0], message[1:]; {
	case kind == kindData && d.config.OnMessage != nil:
		d.config.OnMessage(body)
	case kind == kindAnswer && d.config.OnVouched != nil:
		d.config.OnVouched(string(body))
	case kind == kindQuestion:
		if words := strings.Fields(string(body)); len(words) == 4 {
			d.answer(Member{Name: words[0], Address: words[1]}, Member{Name: words[2], Address: words[3]})
		}
	}
}

func (p *Pool) answer(about, asker Member) {
	p.answers.TryGo(func() error {
		if <-p.created; p.list != nil && p.Ping(about) {
			p.sendPacket(asker, kindAnswer, []byte(about.Name))
		}
		return nil
	})
}

func nodeOf(m Member) (*memberlist.Node, error) {
	address, err := netip.ParseAddrPort(m.Address)
	return &memberlist.Node{Name: m.Name, Addr: address.Addr().AsSlice(), Port: address.Port()}, err
}

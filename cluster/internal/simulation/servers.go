package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/cluster/internal/simulation/disk"
	"github.com/gavel/gavel/cluster/internal/simulation/network"
)

const (
	apiPort, raftPort, gossipPort = 7600, 7601, 7602
	snapshotBytes                 = 4 << 10
)

// server is one machine, which is used while it has a disk.
type server struct {
	name   string
	ip     netip.Addr
	config cluster.Config
	disk   *disk.Disk
	// downFor counts the faults that keep it from starting.
	downFor int
	process *process

	// Other goroutines use these.
	used, removed atomic.Bool
	clockOffset   atomic.Int64
}

// process is one start of a server. Any goroutine may kill it.
type process struct {
	sockets *network.Process
	mount   *disk.Mount
	// node is nil until it has opened.
	node atomic.Pointer[cluster.Node]
	// ended is set when it was killed, or has stopped.
	ended      atomic.Bool
	compacting atomic.Bool
}

func (p *process) kill(powerCut bool) {
	if p != nil {
		p.ended.Store(true)
		p.mount.Crash(powerCut)
		p.sockets.Kill() // The node stops by itself once it has no sockets.
	}
}

// node is nil unless the server runs.
func (s *server) node() *cluster.Node {
	if s.process == nil || s.process.ended.Load() {
		return nil
	}
	return s.process.node.Load()
}

func (s *server) address() string {
	return netip.AddrPortFrom(s.ip, apiPort).String()
}

func addressesOf(servers []*server) (addresses []string) {
	for _, s := range servers {
		addresses = append(addresses, s.address())
	}
	return addresses
}

func (s *simulation) addServers() {
	for i := range s.plan.maxServers {
		s.servers = append(s.servers, &server{name: fmt.Sprint("s", i+1), ip: machine(1, i+1)})
	}
	founders := s.servers[:s.plan.minServers]
	for _, founder := range founders {
		founder.config = cluster.Config{Join: addressesOf(founders), Expect: len(founders)}
		s.giveBlankDisk(founder)
	}
}

func (s *simulation) giveBlankDisk(to *server) {
	to.process.kill(false)
	to.disk = s.checker.newDisk(to.ip)
	to.disk.Slow(s.plan.snapshotDelay, disk.Snapshot)
	to.used.Store(true)
	to.removed.Store(false)
}

func (s *simulation) usedServers() []*server {
	return slices.DeleteFunc(slices.Clone(s.servers), func(s *server) bool { return !s.used.Load() })
}

// addresses always gives one address for each machine, so it repeats some while the cluster is small.
func (s *simulation) addresses() []string {
	used := addressesOf(s.usedServers())
	return slices.Repeat(used, len(s.servers))[:len(s.servers)]
}

// tendServers starts those that should run, and replaces those that the cluster cannot do without.
func (s *simulation) tendServers() (started []*server) {
	for _, server := range s.servers {
		if server.removed.Swap(false) {
			server.process.kill(false)
			server.used.Store(false)
		}
		if server.used.Load() && server.downFor == 0 && (server.process == nil || server.process.ended.Load()) {
			s.start(server)
			started = append(started, server)
		}
	}
	if len(s.usedServers()) < s.plan.minServers {
		s.addServer()
	}
	return started
}

// addServer returns nil if every machine is used.
func (s *simulation) addServer() *server {
	for _, server := range s.servers {
		if !server.used.Load() {
			server.config = cluster.Config{Join: addressesOf(s.servers)}
			s.giveBlankDisk(server)
			return server
		}
	}
	return nil
}

func (s *simulation) start(server *server) {
	p := &process{sockets: s.network.Start(server.ip), mount: server.disk.Mount()}
	server.process = p
	config := server.config
	config.DataDir, config.Bind, config.Logger = server.name, server.address(), s.logger.Named(server.name)
	config.ElectionTimeout, config.SnapshotBytes = s.plan.electionTimeout, snapshotBytes
	config.Clock = func() time.Time { return time.Now().Add(time.Duration(server.clockOffset.Load())) }
	s.background.Go(func() {
		defer p.kill(false)
		node, err := s.hooks.Open(config, p.sockets, p.mount)
		if err == nil {
			p.node.Store(node)
			<-node.Done()
			err = node.Close()
		}
		if err != nil && !p.ended.Load() && !errors.Is(err, syscall.ENOSPC) && !strings.Contains(err.Error(), "was removed from its cluster") {
			s.checker.failf("%s stopped with no cause: %v", server.name, err)
		}
	})
}

func (s *simulation) killAll() {
	for _, server := range s.servers {
		server.process.kill(false)
	}
	for _, agent := range s.agents {
		s.crashAgent(agent)
	}
}

// leader is the server that leads in the highest term, or nil.
func (s *simulation) leader() (leader *server, status *gavelv1.GetStatusResponse) {
	for _, server := range s.servers {
		if node := server.node(); node != nil {
			if own := node.Status(); own.GetRole() == gavelv1.Role_ROLE_LEADER && own.GetTerm() > status.GetTerm() {
				leader, status = server, own
			}
		}
	}
	return leader, status
}

// removable gives the member that a server is, unless another removal is under way or the voters would be too few.
func (s *simulation) removable(victim *server) (id string) {
	_, status := s.leader()
	id = s.checker.idOn(victim.disk)
	i := slices.IndexFunc(status.GetMembers(), func(m *gavelv1.Member) bool { return m.GetId() == id })
	if s.removing.Load() || victim.removed.Load() || i < 0 || status.GetMembers()[i].GetVoter() && countVoters(status) <= s.plan.minVoters {
		return ""
	}
	return id
}

func countVoters(status *gavelv1.GetStatusResponse) int {
	return len(slices.DeleteFunc(slices.Clone(status.GetMembers()), func(m *gavelv1.Member) bool { return !m.GetVoter() }))
}

// remove acts as an operator who retries until a removal succeeds. The cluster may refuse for as long as it would lose its quorum.
func (s *simulation) remove(id string, then func()) {
	s.removing.Store(true)
	s.background.Go(func() {
		defer s.removing.Store(false)
		for ; s.life.Err() == nil; time.Sleep(100 * time.Millisecond) {
			ctx, cancel := context.WithTimeout(s.life, 2*time.Second)
			_, err := s.operator.RemoveMember(ctx, &gavelv1.RemoveMemberRequest{Id: id})
			if cancel(); err == nil {
				time.Sleep(rand.N(500 * time.Millisecond)) // A server that was removed may run on for a while.
				then()
				return
			} else if client.Reason(err) == gavelv1.ErrorReason_ERROR_REASON_MEMBER_NOT_FOUND { // Its admission was not committed.
				return
			}
		}
	})
}

// checkServersSettled demands that the servers in use are the voters, and that all follow one leader and have applied the given
// index.
func (s *simulation) checkServersSettled(committed uint64) error {
	leader, status := s.leader()
	used := s.usedServers()
	if s.removing.Load() {
		return errors.New("a member cannot be removed")
	} else if leader == nil {
		return errors.New("there is no leader")
	} else if voters := countVoters(status); voters != len(used) || len(used) < s.plan.minServers {
		return fmt.Errorf("%d servers run, and %d vote", len(used), voters)
	}
	for _, server := range used {
		var own *gavelv1.GetStatusResponse
		if node := server.node(); node != nil {
			own = node.Status()
		}
		if server.removed.Load() || own.GetLeader() != leader.address() || own.GetAppliedIndex() < committed {
			return fmt.Errorf("%s does not follow %s", server.name, leader.name)
		}
	}
	return nil
}

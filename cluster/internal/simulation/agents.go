package simulation

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/cluster/internal/simulation/network"
	"github.com/gavel/gavel/notice"
)

const (
	agentCount  = 3
	cloudSource = "cloud"
)

// agent is a worker's machine.
type agent struct {
	host           string
	ip             netip.Addr
	boots, downFor int
	// notice is what its cloud says, which any goroutine may read.
	notice atomic.Pointer[notice.Notice]

	// These are nil while it does not run.
	running *cluster.Agent
	sockets *network.Process
}

func (s *simulation) addAgents() {
	for i := range agentCount {
		s.agents = append(s.agents, &agent{host: fmt.Sprint("worker", i+1), ip: machine(2, i+1)})
	}
}

func (s *simulation) tendAgents() {
	for _, a := range s.agents {
		if a.running != nil || a.downFor > 0 {
			continue
		}
		cloud := notice.Source{Name: cloudSource, Interval: 250 * time.Millisecond, Poll: func(context.Context) (*notice.Notice, error) { return a.notice.Load(), nil }}
		a.sockets = s.network.Start(a.ip)
		var err error
		if a.running, err = s.hooks.OpenAgent(cluster.AgentConfig{
			Host: a.host, Join: addressesOf(s.servers[:s.plan.minServers]), Bind: netip.AddrPortFrom(a.ip, gossipPort).String(), BootID: fmt.Sprint(a.boots),
			Notices: []notice.Source{cloud}, Logger: s.logger.Named(a.host),
		}, a.sockets); err != nil {
			s.checker.failf("the agent of %s does not start: %v", a.host, err)
		}
	}
}

func (s *simulation) crashAgent(a *agent) {
	if running := a.running; running != nil {
		a.sockets.Kill()
		a.running, a.sockets = nil, nil
		s.background.Go(func() { s.hooks.CrashAgent(running) })
	}
}

// checkAgentsSettled demands that every agent is recorded as alive, and that its host has its cloud's notice and no other.
func (s *simulation) checkAgentsSettled() error {
	ctx, cancel := context.WithTimeout(s.life, time.Second)
	defer cancel()
	list, err := s.operator.ListAllHosts(ctx, &gavelv1.ListHostsRequest{})
	if err != nil {
		return err
	}
	for _, a := range s.agents {
		var host *gavelv1.Host
		if i := slices.IndexFunc(list.GetHosts(), func(h *gavelv1.Host) bool { return h.GetHost() == a.host }); i >= 0 {
			host = list.GetHosts()[i]
		}
		var have, want []string
		for _, n := range host.GetNotices() {
			have = append(have, n.GetReason())
		}
		if n := a.notice.Load(); n != nil {
			want = []string{n.Reason}
		}
		active := host.GetState() == gavelv1.HostState_HOST_STATE_ACTIVE
		if host.GetAgentState() != gavelv1.AgentState_AGENT_STATE_ALIVE || !slices.Equal(have, want) || active != (want == nil) {
			return fmt.Errorf("the agent of %s runs with the notices %q, and the cluster has {%v}", a.host, want, host)
		}
	}
	return nil
}

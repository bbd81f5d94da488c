package simulation

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster/internal/simulation/disk"
	"github.com/gavel/gavel/cluster/internal/simulation/network"
	"github.com/gavel/gavel/notice"
)

const (
	// Faults come in bursts, between which the cluster gets some work done.
	burstTime, calmTime = 6 * time.Second, time.Second
)

// faultKind injects a fault, and says whom it hit. It gives nil if it cannot just now.
type faultKind struct {
	name   string
	weight int
	inject func(*simulation) *activeFault
}

type activeFault struct {
	detail string
	// undo may be nil.
	undo func()
	// missed, unless nil, tells at the end that the fault never struck. It is then not counted.
	missed func() bool

	kind       string
	start, end time.Time
}

func faultKinds() []faultKind {
	return append(memberChanges(), []faultKind{
		{"kill", 2, func(s *simulation) *activeFault { return s.crash(false, s.victim()) }},
		{"power-cut", 2, func(s *simulation) *activeFault { return s.crash(true, s.victim()) }},
		{"power-cut-many", 1, func(s *simulation) *activeFault { return s.crash(true, s.someServers()...) }},
		{"crash-in-write", 4, func(s *simulation) *activeFault {
			return s.crashInWrite(s.victim(), oneOf(s.dice, disk.Append, disk.AppendMany, disk.Delete, disk.Value, disk.Value, disk.Snapshot))
		}},
		{"stop", 1, (*simulation).stop},
		{"slow-disk", 3, (*simulation).slowDisk},
		{"full-disk", 1, (*simulation).fullDisk},
		{"isolate", 2, func(s *simulation) *activeFault { return s.partition(s.victim()) }},
		{"split", 1, func(s *simulation) *activeFault { return s.partition(s.someServers()...) }},
		{"one-way", 3, (*simulation).cutOneWay},
		{"bad-network", 2, (*simulation).badNetwork},
		{"reset-connections", 2, (*simulation).resetConnections},
		{"clock", 1, (*simulation).shiftClock},
		{"wipe", 1, (*simulation).wipe},
		{"transfer-leader", 1, (*simulation).transferLeader},
		{"agent", 2, (*simulation).troubleAgent},
	}...)
}

func memberChanges() []faultKind {
	return []faultKind{{"add-server", 4, underSnapshot((*simulation).grow)}, {"remove-server", 4, underSnapshot((*simulation).shrink)}}
}

func (s *simulation) injectFaults() {
	now := time.Now()
	calm := time.Duration(now.UnixNano())%(burstTime+calmTime) >= burstTime
	s.undoFaults(func(f *activeFault) bool { return calm || now.After(f.end) })
	if s.dice.IntN(100) < s.plan.snapshotPercent {
		s.snapshot(oneOf(s.dice, s.usedServers()...))
	}
	if calm {
		return
	}
	for _, restarted := range s.tendServers() {
		if s.dice.IntN(100) < s.plan.relapsePercent {
			s.begin("crash-catching-up", s.crashInWrite(restarted, disk.AppendMany))
		}
	}
	if s.dice.IntN(100) < s.plan.changePercent {
		kind := oneOf(s.dice, memberChanges()...)
		s.begin(kind.name, kind.inject(s))
	}
	if len(s.faults) < s.plan.overlap && s.dice.IntN(100) < s.plan.faultPercent && len(s.plan.kinds) > 0 {
		kind := oneOf(s.dice, s.plan.kinds...)
		s.begin(kind.name, kind.inject(s))
	}
}

func (s *simulation) begin(kind string, f *activeFault) {
	if f != nil {
		var length time.Duration
		if f.undo != nil {
			length = s.upTo(oneOf(s.dice, s.plan.lengths...))
		}
		f.kind, f.start, f.end = kind, time.Now(), time.Now().Add(length)
		s.logger.Warn("fault", "kind", kind, "detail", f.detail, "for", length)
		s.faults = append(s.faults, f)
	}
}

func (s *simulation) snapshot(on *server) {
	if node := on.node(); node != nil && node.Status().GetTerm() > 0 && !on.process.compacting.Swap(true) {
		p, keep := on.process, oneOf[uint64](s.dice, 0, 2, 20)
		s.background.Go(func() {
			_ = s.hooks.Compact(node, keep)
			p.compacting.Store(false)
		})
	}
}

func (s *simulation) undoFaults(due func(*activeFault) bool) {
	s.faults = slices.DeleteFunc(s.faults, func(f *activeFault) bool {
		if !due(f) {
			return false
		} else if f.undo != nil {
			f.undo()
		}
		if f.missed == nil || !f.missed() {
			s.journal.Fault(f.kind, f.detail, f.start)
			s.checker.count(Faults, f.kind)
		}
		return true
	})
}

// victim is the leader more often than any other server, unless the plan spares it.
func (s *simulation) victim() *server {
	leader, _ := s.leader()
	if leader != nil && !s.plan.sparesLeader && s.dice.IntN(4) == 0 {
		return leader
	}
	return oneOf(s.dice, slices.DeleteFunc(s.usedServers(), func(used *server) bool { return used == leader && s.plan.sparesLeader })...)
}

// someServers are at least two, and may be all.
func (s *simulation) someServers() []*server {
	used := s.usedServers()
	s.dice.Shuffle(len(used), func(i, j int) { used[i], used[j] = used[j], used[i] })
	return used[:2+s.dice.IntN(len(used)-1)]
}

func namesOf(servers []*server) string {
	var names []string
	for _, s := range servers {
		names = append(names, s.name)
	}
	return strings.Join(names, " ")
}

func among(servers []*server, ip netip.Addr) bool {
	return slices.ContainsFunc(servers, func(s *server) bool { return s.ip == ip })
}

// crash kills servers. After a power cut the machine answers nothing. Otherwise its ports refuse connections.
func (s *simulation) crash(powerCut bool, victims ...*server) *activeFault {
	if !slices.ContainsFunc(victims, func(s *server) bool { return s.process != nil && !s.process.ended.Load() }) {
		return nil
	}
	restore := s.network.Add(network.Rule{Cut: powerCut, Matches: func(l network.Link) bool { return among(victims, l.From) || among(victims, l.To) }})
	for _, victim := range victims {
		victim.downFor++
		victim.process.kill(powerCut)
	}
	return &activeFault{detail: namesOf(victims), undo: func() {
		restore()
		for _, victim := range victims {
			victim.downFor--
		}
	}}
}

// crashInWrite strikes at one step of a write to come. The server stays down for the rest of the fault.
func (s *simulation) crashInWrite(victim *server, kind disk.Kind) *activeFault {
	p, d := victim.process, victim.disk
	if p == nil || p.ended.Load() {
		return nil
	}
	var struck atomic.Bool
	powerCut := s.dice.IntN(4) > 0
	restore := s.network.Add(network.Rule{Cut: powerCut, Matches: func(l network.Link) bool { return struck.Load() && (l.From == victim.ip || l.To == victim.ip) }})
	// Three writes cover a term and both parts of a vote. The step after the sync comes before the answer.
	write, step := s.dice.IntN(3), oneOf(s.dice, 0, 1, 2, 2)
	if kind != disk.Append && kind != disk.Value { // These are rare.
		write = 0
	}
	victim.downFor++
	d.SetTrap(&disk.Trap{Kind: kind, Skip: 3*write + step, Run: func() {
		struck.Store(true)
		p.kill(powerCut)
	}})
	return &activeFault{
		detail: fmt.Sprintf("%s, at step %d of write %d of kind %s, by a power cut: %v", victim.name, step, write, kind, powerCut),
		missed: func() bool { return !struck.Load() },
		undo: func() {
			victim.downFor--
			d.SetTrap(nil)
			restore()
		},
	}
}

func (s *simulation) stop() *activeFault {
	victim := s.victim()
	node := victim.node()
	if node == nil {
		return nil
	}
	victim.downFor++
	s.background.Go(func() { _ = node.Close() }) // Whoever started it reports an error.
	return &activeFault{detail: victim.name, undo: func() { victim.downFor-- }}
}

func (s *simulation) slowDisk() *activeFault {
	victim, delay := s.victim(), oneOf(s.dice, 20*time.Millisecond, 300*time.Millisecond, 3*time.Second)
	kinds := oneOf(s.dice, []disk.Kind{disk.Append, disk.AppendMany, disk.Delete, disk.Value, disk.Snapshot}, []disk.Kind{disk.Append, disk.AppendMany}, []disk.Kind{disk.Snapshot}, []disk.Kind{disk.Read})
	return &activeFault{detail: fmt.Sprintf("%s, by up to %v for kinds %v", victim.name, delay, kinds), undo: victim.disk.Slow(delay, kinds...)}
}

func (s *simulation) fullDisk() *activeFault {
	victim := s.victim()
	victim.downFor++
	makeRoom := victim.disk.Fill()
	return &activeFault{detail: victim.name, undo: func() {
		victim.downFor--
		makeRoom()
	}}
}

// partition cuts servers off from the other machines. Half of the time, clients still reach both sides.
func (s *simulation) partition(side ...*server) *activeFault {
	clientsToo := s.dice.IntN(2) == 0
	return &activeFault{detail: fmt.Sprint(namesOf(side), ", from clients too: ", clientsToo), undo: s.network.Add(network.Rule{Cut: true, Matches: func(l network.Link) bool {
		return among(side, l.From) != among(side, l.To) && (clientsToo || l.From != clientMachine && l.To != clientMachine)
	}})}
}

// someLinks are those to or from one server: all of them, or those with one other, on one port or on all.
func (s *simulation) someLinks() (detail string, matches func(network.Link) bool) {
	victim, other, inward := s.victim(), oneOf(s.dice, nil, s.victim()), s.dice.IntN(2) == 0
	if other == victim {
		other = nil
	}
	port := oneOf[uint16](s.dice, 0, 0, raftPort, raftPort, apiPort, gossipPort)
	if detail = fmt.Sprintf("%s, inward: %v, port %d", victim.name, inward, port); other != nil {
		detail += ", with " + other.name
	}
	return detail, func(l network.Link) bool {
		if inward {
			l.From, l.To = l.To, l.From
		}
		return l.From == victim.ip && (other == nil || l.To == other.ip) && (port == 0 || l.Port == port)
	}
}

func (s *simulation) cutOneWay() *activeFault {
	detail, links := s.someLinks()
	heal, lose := s.network.Add(network.Rule{Cut: true, Matches: links}), s.dice.IntN(2) == 0
	return &activeFault{detail: detail, undo: func() {
		if lose { // What was held up never arrives.
			s.network.Reset(links)
		}
		heal()
	}}
}

func (s *simulation) badNetwork() *activeFault {
	detail, links := s.someLinks()
	delay := oneOf(s.dice, 20*time.Millisecond, 200*time.Millisecond, 2*time.Second)
	return &activeFault{detail: fmt.Sprint(detail, ", by up to ", delay), undo: s.network.Add(network.Rule{Delay: delay, Loss: 0.3, Matches: links})}
}

func (s *simulation) resetConnections() *activeFault {
	detail, links := s.someLinks()
	s.network.Reset(links)
	return &activeFault{detail: detail}
}

func (s *simulation) shiftClock() *activeFault {
	victim, offset := s.victim(), oneOf(s.dice, time.Minute, time.Hour, 400*24*time.Hour)*oneOf[time.Duration](s.dice, 1, -1)
	victim.clockOffset.Store(int64(offset))
	return &activeFault{detail: fmt.Sprint(victim.name, " by ", offset), undo: func() { victim.clockOffset.Store(0) }}
}

// underSnapshot has the leader begin a snapshot just before half of the changes of members.
func underSnapshot(change func(*simulation) *activeFault) func(*simulation) *activeFault {
	return func(s *simulation) *activeFault {
		f := change(s)
		if leader, _ := s.leader(); f != nil && leader != nil && s.dice.IntN(2) == 0 {
			s.snapshot(leader)
		}
		return f
	}
}

// grow waits for a leader, since no cluster is founded beside a server that expects none.
func (s *simulation) grow() *activeFault {
	if leader, _ := s.leader(); leader == nil {
		return nil
	} else if added := s.addServer(); added != nil {
		return &activeFault{detail: added.name}
	}
	return nil
}

func (s *simulation) shrink() *activeFault {
	victim := s.victim()
	id := s.removable(victim)
	if id == "" {
		return nil
	}
	s.remove(id, func() { victim.removed.Store(true) })
	return &activeFault{detail: victim.name}
}

// wipe loses a disk, which the cluster survives only if all the others know that they are three voters or more.
func (s *simulation) wipe() *activeFault {
	victim := s.victim()
	id := s.removable(victim)
	if id == "" || !s.checker.votersAreSettled(len(s.usedServers())) {
		return nil
	}
	s.giveBlankDisk(victim)
	s.remove(id, func() {})
	return &activeFault{detail: victim.name}
}

func (s *simulation) transferLeader() *activeFault {
	leader, _ := s.leader()
	if leader == nil {
		return nil
	}
	s.background.Go(func() {
		ctx, cancel := context.WithTimeout(s.life, 2*time.Second)
		defer cancel()
		_, _ = s.operator.TransferLeader(ctx, &gavelv1.TransferLeaderRequest{})
	})
	return &activeFault{detail: "from " + leader.name}
}

// troubleAgent kills, reboots or cuts off a worker. Half of the time, its cloud first gives or withdraws a notice.
func (s *simulation) troubleAgent() *activeFault {
	a := oneOf(s.dice, s.agents...)
	if name := fmt.Sprint("notice ", s.dice.Uint32()); s.dice.IntN(2) == 0 {
		a.notice.Store(oneOf(s.dice, nil, &notice.Notice{ID: name, Reason: name, Timeout: oneOf(s.dice, notice.Never, time.Second, time.Hour)}))
	}
	how := oneOf(s.dice, "killed", "rebooted", "cut off")
	f := &activeFault{detail: a.host + " is " + how, undo: func() { a.downFor-- }}
	switch how {
	case "cut off":
		f.undo = s.network.Add(network.Rule{Cut: true, Matches: func(l network.Link) bool { return l.From == a.ip || l.To == a.ip }})
		return f
	case "rebooted":
		a.boots++
	}
	a.downFor++
	s.crashAgent(a)
	return f
}

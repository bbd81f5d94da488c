package nemesis

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/internal/wire"
	"github.com/gavel/gavel/jepsen"
)

// Kind is a way to break things. All are undone together, by healing.
type Kind struct {
	Name string
	// Disk needs [jepsen.Config.DiskFaults], and Driver the "run" workload.
	Disk, Driver bool
	// inject returns "" if it found nobody to strike.
	inject func(*strike) (detail string)
}

// strike is one use of a kind.
type strike struct {
	*Nemesis
	ctx  context.Context
	dice *rand.Rand
}

// Kinds is every fault.
func Kinds() []Kind {
	on := func(pick func(*strike) *jepsen.Server, do func(*jepsen.Server)) func(*strike) string {
		return func(s *strike) string {
			server := pick(s)
			do(server)
			return server.String()
		}
	}
	anyOne, leader := (*strike).anyServer, (*strike).leader
	return []Kind{
		{Name: "kill-one", inject: on(anyOne, (*jepsen.Server).Kill)},
		{Name: "kill-leader", inject: on(leader, (*jepsen.Server).Kill)},
		{Name: "kill-all", inject: func(s *strike) string { return s.allAtOnce((*jepsen.Server).Kill) }},
		{Name: "stop-leader", inject: on(leader, (*jepsen.Server).Stop)},
		{Name: "pause-one", inject: on(anyOne, (*jepsen.Server).Pause)},
		{Name: "pause-leader", inject: on(leader, (*jepsen.Server).Pause)},
		{Name: "isolate-leader", inject: (*strike).isolateLeader},
		{Name: "one-way", inject: (*strike).oneWay},
		{Name: "bridge", inject: (*strike).bridge},
		{Name: "cut-gossip", inject: (*strike).cutGossip},
		{Name: "cut-clients", inject: on(anyOne, (*jepsen.Server).IsolateFromClients)},
		{Name: "cut-replies", inject: on(leader, (*jepsen.Server).HoldReplies)},
		{Name: "bad-network", inject: (*strike).badNetwork},
		{Name: "slow-disk", Disk: true, inject: (*strike).slowDisk},
		{Name: "failing-disk", Disk: true, inject: on(anyOne, func(s *jepsen.Server) { s.SetDisk(jepsen.Disk{Failing: true}) })},
		{Name: "full-disk", Disk: true, inject: on(anyOne, func(s *jepsen.Server) { s.SetDisk(jepsen.Disk{Full: true}) })},
		{Name: "power-cut", Disk: true, inject: (*strike).powerCut},
		{Name: "clock", inject: (*strike).wrongClock},
		{Name: "left-behind", inject: (*strike).leaveBehind},
		{Name: "wipe", inject: (*strike).wipe},
		{Name: "replace", inject: (*strike).replace},
		{Name: "transfer-leader", inject: (*strike).transferLeader},
		{Name: "move", inject: func(s *strike) string { s.Cluster.Move(); return "all" }},
		{Name: "kill-driver", Driver: true, inject: func(s *strike) string { return s.signalDriver(syscall.SIGKILL) }},
		{Name: "pause-driver", Driver: true, inject: func(s *strike) string { return s.signalDriver(syscall.SIGSTOP) }},
		{Name: "pause-attempts", Driver: true, inject: func(s *strike) string { s.note(s.Runs.PauseAttempts()); return "the next two" }},
	}
}

func oneOf[T any](dice *rand.Rand, choices ...T) T {
	return choices[dice.IntN(len(choices))]
}

func (s *strike) anyServer() *jepsen.Server {
	return oneOf(s.dice, s.Cluster.Servers()...)
}

// leader settles for any server if an earlier fault has left no leader.
func (s *strike) leader() *jepsen.Server {
	ctx, cancel := context.WithTimeout(s.ctx, 600*time.Millisecond)
	defer cancel()
	fallback := s.anyServer()
	if leader, err := s.Cluster.Leader(ctx); err == nil {
		return leader
	}
	return fallback
}

func (s *strike) others(than *jepsen.Server) []*jepsen.Server {
	return slices.DeleteFunc(s.Cluster.Servers(), func(other *jepsen.Server) bool { return other == than })
}

func (s *strike) allAtOnce(do func(*jepsen.Server)) string {
	var all sync.WaitGroup
	for _, server := range s.Cluster.Servers() {
		all.Go(func() { do(server) })
	}
	all.Wait()
	return "all"
}

func (s *strike) traffic() (jepsen.Traffic, string) {
	if s.dice.IntN(3) == 0 {
		return jepsen.TrafficRaft, "Raft only"
	}
	return jepsen.TrafficAll, "all ports"
}

func sever(a, b *jepsen.Server, traffic jepsen.Traffic) {
	a.CutOneWay(b, traffic)
	b.CutOneWay(a, traffic)
}

func (s *strike) isolateLeader() string {
	leader := s.leader()
	traffic, ports := s.traffic()
	for _, other := range s.others(leader) {
		sever(leader, other, traffic)
	}
	return fmt.Sprintf("%s, %s", leader, ports)
}

func (s *strike) oneWay() string {
	server, deaf := oneOf(s.dice, s.anyServer, s.leader)(), s.dice.IntN(2) == 0
	traffic, ports := s.traffic()
	for _, other := range s.others(server) {
		if deaf {
			other.CutOneWay(server, traffic)
		} else {
			server.CutOneWay(other, traffic)
		}
	}
	return fmt.Sprintf("%s cannot %s, %s", server, map[bool]string{true: "receive", false: "send"}[deaf], ports)
}

// bridge leaves the leader and one follower joined only by the third server.
func (s *strike) bridge() string {
	leader := s.leader()
	follower := oneOf(s.dice, s.others(leader)...)
	traffic, ports := s.traffic()
	sever(leader, follower, traffic)
	return fmt.Sprintf("%s and %s apart, %s", leader, follower, ports)
}

func (s *strike) cutGossip() string {
	server := s.anyServer()
	for _, other := range s.others(server) {
		sever(server, other, jepsen.TrafficGossip)
	}
	return server.String()
}

func (s *strike) badNetwork() string {
	delay, loss := oneOf[time.Duration](s.dice, 5, 30, 200)*time.Millisecond, oneOf(s.dice, 0.01, 0.05, 0.2)
	s.Cluster.SetNetwork(jepsen.Network{Delay: delay, Unreliability: loss})
	return fmt.Sprintf("delays up to %v, %.0f%% lost", delay, 100*loss)
}

func (s *strike) slowDisk() string {
	server, delay := oneOf(s.dice, s.anyServer, s.leader)(), oneOf[time.Duration](s.dice, 20, 150, 700)*time.Millisecond
	server.SetDisk(jepsen.Disk{SyncDelay: delay})
	return fmt.Sprintf("%s, %v a sync", server, delay)
}

// powerCut slows the syncs first, so that there is something unsynced to lose.
func (s *strike) powerCut() string {
	s.allAtOnce(func(server *jepsen.Server) { server.SetDisk(jepsen.Disk{SyncDelay: 20 * time.Millisecond}) })
	sleep(s.ctx, 150*time.Millisecond)
	return s.allAtOnce((*jepsen.Server).CutPower)
}

func (s *strike) wrongClock() string {
	server := oneOf(s.dice, s.anyServer, s.leader)()
	offset := oneOf(s.dice, time.Minute, time.Hour, 400*24*time.Hour) * oneOf[time.Duration](s.dice, -1, 1)
	server.SetClockOffset(offset)
	return fmt.Sprintf("%s by %v", server, offset)
}

// leaveBehind cuts off a follower until the leader has taken two snapshots, and so no longer has the entries that it lacks.
func (s *strike) leaveBehind() string {
	leader := s.leader()
	follower := oneOf(s.dice, s.others(leader)...)
	follower.Isolate()
	ctx, cancel := context.WithTimeout(s.ctx, 3*time.Second)
	defer cancel()
	snapshots := map[uint64]bool{}
	for len(snapshots) < 3 && sleep(ctx, 100*time.Millisecond) {
		status, _ := leader.Status(ctx)
		if status.GetRole() != gavelv1.Role_ROLE_LEADER {
			break
		}
		snapshots[status.GetSnapshotIndex()] = true
		// A commit to no job fills the log, and changes nothing.
		ballast := make([]byte, min(max(status.GetStateBytes(), 64<<10), 1<<20))
		_, _, _ = s.Remote.Batch(ctx, wire.Target{Address: leader.Address()}, []*gavelv1.Call{protocol.NewCall(&gavelv1.CommitRequest{
			Job: "ballast", Stage: "ballast", Attempt: &gavelv1.Attempt{Epoch: 1}, Manifest: ballast,
		})})
	}
	return fmt.Sprintf("%s, by %d snapshots", follower, max(0, len(snapshots)-1))
}

// wipe and replace never overlap: a wiped server could then get a vote, which healing would destroy.
func (s *strike) wipe() string {
	server := s.anyServer()
	if s.replacing {
		return ""
	}
	s.wiped = true
	server.Wipe()
	return server.String()
}

func (s *strike) replace() string {
	server := oneOf(s.dice, s.anyServer, s.leader)()
	if s.replacing || s.wiped {
		return ""
	}
	s.replacing = true
	return server.String() + s.asOperator(server.Replace)
}

func (s *strike) transferLeader() string {
	return "to any" + s.asOperator(s.Cluster.TransferLeader)
}

// asOperator gives up soon, since other faults may be in the way. The call may then take effect at any later time.
func (s *strike) asOperator(do func(context.Context) error) (outcome string) {
	ctx, cancel := context.WithTimeout(s.ctx, 1500*time.Millisecond)
	defer cancel()
	if err := do(ctx); protocol.Refusal(err) != nil {
		return ", refused"
	} else if err != nil {
		return ", unanswered"
	}
	return ""
}

func (s *strike) signalDriver(signal syscall.Signal) string {
	driver := s.Runs.Driver()
	if !s.Runs.Signal(signal, driver) {
		return ""
	}
	return fmt.Sprint("driver", driver+1)
}

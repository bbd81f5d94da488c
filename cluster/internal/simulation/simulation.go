// Package simulation runs real servers, agents, clients and drivers inside testing/synctest, on a simulated network and
// simulated disks. It injects faults, and checks Raft's invariants after every step. Package suite judges what the
// clients saw.
//
// A seed fixes the plan of a run. The Go scheduler and Raft's timers still vary, so a run is
// not replayed exactly: one that fails leaves its history and its logs.
package simulation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/cluster/internal/simulation/disk"
	"github.com/gavel/gavel/cluster/internal/simulation/network"
	"github.com/gavel/gavel/jepsen/suite"
)

const (
	faultyTime = time.Minute
	// maxStep is the most time between two checks of the invariants. Writes and votes are checked as they happen.
	maxStep = 40 * time.Millisecond
	// settleTimeout is how long the cluster has to recover once every fault is undone.
	settleTimeout = 2 * time.Minute
	// slowdown of the workloads leaves most of the processor to the faults.
	slowdown = 12
	// lingerTime lets the goroutines that end on a timer do so. testing/synctest fails the test if any other is left.
	lingerTime = 10 * time.Minute
	// logTime is the minutes and seconds of the simulated clock.
	logTime = "04:05.000000"
)

// Hooks reach what package cluster does not export.
type Hooks struct {
	Open       func(cluster.Config, *network.Process, *disk.Mount) (*cluster.Node, error)
	OpenAgent  func(cluster.AgentConfig, *network.Process) (*cluster.Agent, error)
	Compact    func(node *cluster.Node, keepEntries uint64) error
	CrashAgent func(*cluster.Agent)
}

// Counts says how much a run has done, by name.
type Counts map[string]int

// The names in Counts, apart from the faults' own.
const (
	Faults      = "faults"
	Elections   = "elections"
	Commits     = "committed entries"
	Installs    = "snapshots sent"
	Changes     = "changes of members"
	Comparisons = "comparisons of a server with its disk"
	Moves       = "moved outputs"
	Graces      = "graces that held a drain through a fault"
)

// simulation is one run. Only the goroutine that takes its steps changes it, except where a field says otherwise.
type simulation struct {
	hooks   Hooks
	dice    *rand.Rand
	logger  hclog.Logger
	journal suite.Journal
	network *network.Network
	checker *checker
	plan    plan

	servers []*server
	agents  []*agent
	// operator is the client of whoever changes the members.
	operator *client.Client
	// removing is set while the operator removes a member.
	removing atomic.Bool
	faults   []*activeFault

	life       context.Context
	background sync.WaitGroup
}

func oneOf[T any](dice *rand.Rand, choices ...T) T {
	return choices[dice.IntN(len(choices))]
}

func (s *simulation) upTo(limit time.Duration) time.Duration {
	return time.Duration(s.dice.Int64N(int64(limit))) + 1
}

// Run must be called inside a synctest bubble. It leaves a history for [suite.Check] in an empty directory, beside cluster.log.
func Run(hooks Hooks, seed uint64, dir string) (Counts, error) {
	logs, err := os.Create(filepath.Join(dir, "cluster.log"))
	if err != nil {
		return nil, err
	}
	dice := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{hooks: hooks, dice: dice, logger: newLogger(logs), network: network.New(), plan: newPlan(dice)}
	s.checker = newChecker()
	s.network.NewTap = s.checker.tapVotes
	s.addServers()
	s.addAgents()
	clients := s.network.Start(clientMachine)
	if s.operator, err = client.New(client.Config{Servers: addressesOf(s.servers), Dial: clients.Dial}); err != nil {
		return nil, err
	}
	var end context.CancelFunc
	s.life, end = context.WithCancel(context.Background())
	err = suite.RunSimulated(s.life, suite.Simulated{
		Dir: dir, Seed: seed, Time: faultyTime, Slowdown: slowdown, Addresses: s.addresses, Dial: clients.Dial, Inject: s.inject, Watch: s.watch,
	})
	end()
	_ = s.operator.Close()
	clients.Kill()
	s.killAll()
	s.background.Wait()
	time.Sleep(lingerTime)
	counts := s.checker.counts
	if err == nil {
		counts[Moves], counts[Graces], err = suite.CountHandovers(dir)
	}
	return counts, errors.Join(err, logs.Close())
}

func newLogger(to io.Writer) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Output: to, TimeFormat: logTime})
}

func machine(kind, number int) netip.Addr {
	return netip.AddrFrom4([4]byte{127, 0, byte(kind), byte(number)})
}

var clientMachine = machine(3, 1)

// inject returns once every fault is undone, and the cluster has recovered.
func (s *simulation) inject(ctx context.Context, journal suite.Journal) error {
	s.journal = journal
	s.logger.Info("the plan", "plan", hclog.Fmt("%+v", s.plan))
	for end := time.Now().Add(faultyTime); time.Now().Before(end) && ctx.Err() == nil; {
		s.injectFaults()
		if s.step() != nil {
			break
		}
	}
	s.undoFaults(func(*activeFault) bool { return true })
	if err := s.checker.err(); err != nil {
		return err
	}
	committed := s.checker.committedIndex()
	for deadline := time.Now().Add(settleTimeout); ctx.Err() == nil; {
		if err := s.step(); err != nil {
			return err
		} else if err := errors.Join(s.checkServersSettled(committed), s.checkAgentsSettled()); err == nil {
			break
		} else if time.Now().After(deadline) {
			return fmt.Errorf("%v after healing: %w", settleTimeout, err)
		}
	}
	return nil
}

// watch goes on checking while the workloads end.
func (s *simulation) watch(ctx context.Context) error {
	for ctx.Err() == nil {
		if err := s.step(); err != nil {
			return err
		}
	}
	return nil
}

// step lets some time pass, and checks the servers while nothing else runs.
func (s *simulation) step() error {
	s.tendServers()
	s.tendAgents()
	time.Sleep(s.upTo(maxStep))
	for _, server := range s.servers {
		synctest.Wait()
		if node := server.node(); node != nil {
			s.checker.checkServer(node.Status(), server.process.mount.Settled(), server.disk)
		}
	}
	s.checker.checkCommittedIsOnAMajority()
	return s.checker.err()
}

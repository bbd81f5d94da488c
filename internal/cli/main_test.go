package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/status"
	"github.com/gavel/gavel/internal/testcluster"
)

// The tests run this binary as the gavel command, so every server and driver is a real process.
func TestMain(m *testing.M) {
	if !testcluster.IsChild() {
		os.Exit(testcluster.RunWaitingTests(m))
	}
	var stderr io.Writer = os.Stderr
	if count, text, ok := strings.Cut(os.Getenv(holdVariable), " "); ok {
		holder := &holdingLog{text: text}
		n, _ := strconv.Atoi(count)
		holder.left.Store(int32(n))
		stderr = holder
	}
	os.Exit(Program{Stdout: os.Stdout, Stderr: stderr}.Run(os.Args[1:]))
}

// holdVariable is "N TEXT". The goroutine that logs TEXT for the Nth time prints heldMark, and waits for SIGUSR1.
// That lets a test kill or pause a driver at an exact step, with no hook in the product.
const (
	holdVariable = "TEST_HOLD_AT"
	heldMark     = "held by the test"
)

type holdingLog struct {
	text string
	left atomic.Int32
}

func (l *holdingLog) Write(line []byte) (int, error) {
	n, err := os.Stderr.Write(line)
	if bytes.Contains(line, []byte(l.text)) && l.left.Add(-1) == 0 {
		resume := make(chan os.Signal, 1)
		signal.Notify(resume, syscall.SIGUSR1)
		fmt.Fprintln(os.Stderr, heldMark)
		<-resume
	}
	return n, err
}

// gavel runs the command to its end, and returns all that it printed.
func gavel(t *testing.T, dir string, wantStatus int, args ...string) string {
	t.Helper()
	p := testcluster.Start(t, dir, nil, args...)
	require.Equal(t, wantStatus, p.Wait(), p.Stderr())
	return p.Stderr() + p.Stdout()
}

// servers is three server processes.
type servers struct {
	t         *testing.T
	addresses []string
	dirs      []string
	processes []*testcluster.Process
}

func startServers(t *testing.T) *servers {
	s := &servers{t: t, addresses: testcluster.Addresses(t, 3), processes: make([]*testcluster.Process, 3)}
	for i := range s.addresses {
		s.dirs = append(s.dirs, t.TempDir())
		s.start(i)
	}
	s.leader()
	return s
}

func (s *servers) String() string {
	return strings.Join(s.addresses, ",")
}

func (s *servers) start(i int) {
	s.processes[i] = testcluster.Start(s.t, "", []string{"GAVEL_ELECTION_TIMEOUT=" + testcluster.ElectionTimeout.String()},
		"server", "--data-dir", s.dirs[i], "--bind", s.addresses[i], "--join", s.String(), "--expect", "3")
}

// leader waits until all three servers agree on a leader, and gives its index.
func (s *servers) leader() (index int) {
	s.t.Helper()
	testcluster.WaitFor(s.t, "a leader with two followers", func() bool {
		report, err := status.Gather(testcluster.Context(s.t), s.addresses, "")
		require.NoError(s.t, err)
		index = slices.Index(s.addresses, report.Leader)
		return index >= 0 && !slices.ContainsFunc(report.Servers, func(server status.Server) bool {
			return server.AppliedIndex == 0 || server.Term != report.Servers[0].Term
		})
	})
	return index
}

// killLeader returns a function that starts it again.
func (s *servers) killLeader() (restart func()) {
	leader := s.leader()
	s.processes[leader].Kill()
	return func() { s.start(leader) }
}

func (s *servers) status() (report status.Report) {
	require.NoError(s.t, json.Unmarshal([]byte(gavel(s.t, "", 0, "status", "--json", "--servers", s.String())), &report))
	return report
}

func commitOf(partition, number int32) *gavelv1.CommitRequest {
	return &gavelv1.CommitRequest{Job: "j", Stage: "s", Partition: partition, Attempt: &gavelv1.Attempt{Epoch: 1, Number: number}}
}

package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/internal/script"
	"github.com/gavel/gavel/internal/testcluster"
)

// answer makes a call in JSON, at each server in turn until one answers.
func (s *servers) answer(call *gavelv1.Call) *gavelv1.Result {
	body, err := protojson.Marshal(&gavelv1.BatchRequest{Calls: []*gavelv1.Call{call}})
	require.NoError(s.t, err)
	reply, turn := &gavelv1.BatchResponse{}, 0
	testcluster.WaitFor(s.t, "an answer", func() bool {
		turn++
		response, err := http.Post("http://"+s.addresses[turn%3]+"/gavel.v1.CoordinatorService/Batch", "application/json", bytes.NewReader(body))
		if err != nil {
			return false
		}
		defer response.Body.Close()
		data, err := io.ReadAll(response.Body)
		return err == nil && response.StatusCode == http.StatusOK && protojson.Unmarshal(data, reply) == nil
	})
	return reply.GetResults()[0]
}

// The scripts run side by side, each on its own job, so one kill falls between two steps of every script.
func TestScriptsHoldWithTheLeaderKilledBetweenSteps(t *testing.T) {
	t.Parallel()
	paths, _ := filepath.Glob("../../fsm/testdata/*.txt")
	var scripts []*script.Script
	for _, path := range paths {
		loaded, err := script.Load(path)
		require.NoError(t, err)
		scripts = append(scripts, loaded...)
	}
	require.NotEmpty(t, scripts)
	s := startServers(t)
	for len(scripts) > 0 {
		restart := s.killLeader()
		for _, script := range scripts {
			require.NoError(t, script.Step(s.answer))
		}
		restart()
		scripts = slices.DeleteFunc(scripts, (*script.Script).Done)
	}
}

func openStage(t *testing.T, c *client.Client, partitions int32) {
	_, err := c.AcquireJob(testcluster.Context(t), &gavelv1.AcquireJobRequest{Job: "j", Driver: "d"})
	require.NoError(t, err)
	_, err = c.StartStage(testcluster.Context(t), &gavelv1.StartStageRequest{Job: "j", Epoch: 1, Stage: "s", Partitions: partitions})
	require.NoError(t, err)
}

func TestKillingAllServersUnderLoadLosesNoAnsweredDecision(t *testing.T) {
	t.Parallel()
	const callers, partitions = 32, 1_000_000
	s := startServers(t)
	c := testcluster.Client(t, s.addresses...)
	openStage(t, c, partitions)
	var mu sync.Mutex
	tokens := map[int32]uint64{}
	for round := range int32(3) {
		ctx, stop := context.WithCancel(testcluster.Context(t))
		var load sync.WaitGroup
		for caller := range int32(callers) {
			load.Go(func() {
				for partition := round*callers + caller; partition < partitions; partition += 3 * callers {
					reply, err := c.Commit(ctx, commitOf(partition, 0))
					if err != nil {
						return
					}
					mu.Lock()
					tokens[partition] = reply.GetSlot().GetFencingToken()
					mu.Unlock()
				}
			})
		}
		answered := func() int {
			mu.Lock()
			defer mu.Unlock()
			return len(tokens)
		}
		enough := answered() + 1000
		testcluster.WaitFor(t, "a thousand more decisions", func() bool { return answered() > enough })
		leader := s.leader()
		for _, p := range s.processes {
			p.Signal(syscall.SIGKILL)
		}
		stop()
		load.Wait()

		// The followers must have every decision without the leader's disk.
		for i, p := range s.processes {
			if p.Kill(); i != leader {
				s.start(i)
			}
		}
		stage, err := c.GetWholeStage(testcluster.Context(t), &gavelv1.GetStageRequest{Job: "j", Stage: "s"})
		require.NoError(t, err)
		kept := map[int32]uint64{}
		for _, slot := range stage.GetSlots() {
			kept[slot.GetPartition()] = slot.GetFencingToken()
		}
		for partition, token := range tokens {
			require.NotZero(t, token)
			require.Equal(t, token, kept[partition], "partition %d", partition)
		}
		s.start(leader)
	}
}

func TestMinorityAnswersNothingAndStatusSaysWhy(t *testing.T) {
	t.Parallel()
	s := startServers(t)
	c := testcluster.Client(t, s.addresses...)
	openStage(t, c, 2)
	_, err := c.Commit(testcluster.Context(t), commitOf(0, 0))
	require.NoError(t, err)
	leader := s.leader()
	s.processes[(leader+1)%3].Kill()
	s.processes[(leader+2)%3].Kill()

	// The remaining server still believes that it leads, and has the answers in memory.
	var asking sync.WaitGroup
	for method, body := range map[string]string{
		"Commit":    `{"job":"j","stage":"s","partition":1,"attempt":{"epoch":1}}`,
		"CanCommit": `{"job":"j","stage":"s","partition":0,"attempt":{"epoch":1}}`,
		"GetStage":  `{"job":"j","stage":"s"}`,
	} {
		asking.Go(func() {
			response, err := http.Post("http://"+s.addresses[leader]+"/gavel.v1.CoordinatorService/"+method, "application/json", strings.NewReader(body))
			if err != nil {
				t.Error(err)
				return
			}
			defer response.Body.Close()
			var reply struct{ Code string }
			if err := json.NewDecoder(response.Body).Decode(&reply); err != nil || reply.Code != "unavailable" {
				t.Errorf("%s gave %s, %+v, %v", method, response.Status, reply, err)
			}
		})
	}
	asking.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err = c.Commit(ctx, commitOf(1, 1))
	require.ErrorIs(t, err, client.ErrUnknown)

	report := s.status()
	require.Empty(t, report.Leader)
	require.Equal(t, "no quorum: 1 of 3 voters answer, and 2 are needed", report.Problem)
	require.Contains(t, gavel(t, "", 0, "status", "--servers", s.addresses[leader]), "connection refused")

	s.start((leader + 1) % 3)
	testcluster.WaitFor(t, "status to name a leader", func() bool { return slices.Contains(s.addresses, s.status().Leader) })
}

func TestPausedLeaderIsReplacedAndWakesToNoStaleAnswer(t *testing.T) {
	t.Parallel()
	s := startServers(t)
	c := testcluster.Client(t, s.addresses...)
	openStage(t, c, 1)
	leader := s.leader()
	s.processes[leader].Signal(syscall.SIGSTOP)
	reply, err := c.Commit(testcluster.Context(t), commitOf(0, 0))
	require.NoError(t, err)
	require.Equal(t, gavelv1.Verdict_VERDICT_GRANTED, reply.GetVerdict())

	s.processes[leader].Signal(syscall.SIGCONT)
	stage, err := testcluster.Client(t, s.addresses[leader]).GetStage(testcluster.Context(t), &gavelv1.GetStageRequest{Job: "j", Stage: "s"})
	require.NoError(t, err)
	require.Len(t, stage.GetSlots(), 1)
}

func TestServerAloneKeepsItsStateAcrossSIGTERMAndRefusesATwin(t *testing.T) {
	t.Parallel()
	addresses, dir := testcluster.Addresses(t, 2), t.TempDir()
	for _, want := range []gavelv1.Verdict{gavelv1.Verdict_VERDICT_GRANTED, gavelv1.Verdict_VERDICT_OTHER_WON} {
		server := testcluster.Start(t, dir, []string{"GAVEL_DATA_DIR=my data"}, "server", "--bind", addresses[0])
		c := testcluster.Client(t, addresses[0])
		openStage(t, c, 1)
		reply, err := c.Commit(testcluster.Context(t), commitOf(0, int32(want)))
		require.NoError(t, err)
		require.Equal(t, want, reply.GetVerdict())

		require.Contains(t, gavel(t, dir, 1, "server", "--data-dir", "my data", "--bind", addresses[1]), "another process is using it")
		require.Contains(t, gavel(t, dir, 1, "server", "--data-dir", "other", "--bind", addresses[0]), "address already in use")
		server.Signal(syscall.SIGTERM)
		require.Zero(t, server.Wait())
	}
	require.Contains(t, gavel(t, "", 1, "status", "--servers", addresses[0]), "no server answers")
}

package fsm_test

import (
	"bytes"
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/internal/script"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	// Hosts are shared by all jobs, so these cannot also run side by side on real servers, as the others do.
	aboutHosts, err := filepath.Glob("testdata/hosts/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, aboutHosts)
	for _, path := range append(paths, aboutHosts...) {
		// A restart rebuilds every index, and so would hide a fault in their upkeep.
		for _, restarts := range []bool{true, false} {
			scripts, err := script.Load(path)
			require.NoError(t, err)
			for _, s := range scripts {
				t.Run(fmt.Sprintf("%s/restarts=%t", s.Title, restarts), func(t *testing.T) {
					m := newMachine(t)
					for s.Leader = m; !s.Done(); {
						require.NoError(t, s.Step(m.call))
						if restarts {
							m.restart()
						}
					}
				})
			}
		}
	}
}

// machine drives a State as a server does.
type machine struct {
	t require.TestingT
	*fsm.State
	quota, now int64
}

func newMachine(t require.TestingT) *machine {
	m := newMachineAtFirstLevel(t)
	m.apply(&fsm.Entry{Level: fsm.Built().Level})
	return m
}

func newMachineAtFirstLevel(t require.TestingT) *machine {
	return &machine{t: t, State: &fsm.State{}, quota: 1 << 40, now: script.Start}
}

func (m *machine) apply(entry *fsm.Entry) []fsm.Answer {
	entry.QuotaBytes, entry.UnixNanos = m.quota, cmp.Or(entry.GetUnixNanos(), m.now)
	data, err := fsm.EncodeEntry(entry)
	require.NoError(m.t, err)
	answers, err := m.Apply(data)
	require.NoError(m.t, err)
	clear(data) // The state must keep nothing of the log.
	return answers
}

func (m *machine) SetClock(unixNanos int64) (due bool) {
	if m.now, due = unixNanos, m.Due(unixNanos); due {
		m.apply(&fsm.Entry{})
	}
	return due
}

func (m *machine) Lapse(job string) {
	m.apply(&fsm.Entry{Lapsed: slices.DeleteFunc(m.Leases(), func(l *fsm.Lease) bool { return l.GetJob() != job })})
}

func (m *machine) Report(report *storedv1.AgentReport) {
	m.apply(&fsm.Entry{Agents: []*storedv1.AgentReport{report}})
}

func (m *machine) call(call *gavelv1.Call) *gavelv1.Result {
	if err := fsm.Validate(call); err != nil {
		return protocol.NewResult(err)
	}
	if fsm.IsRead(call) {
		answer := m.Read(call)
		return answer.Result()
	}
	return m.apply(&fsm.Entry{Calls: []*gavelv1.Call{call}})[0].Result()
}

func (m *machine) try(request proto.Message) *gavelv1.Result {
	return m.call(protocol.NewCall(request))
}

func (m *machine) must(request proto.Message) *gavelv1.Result {
	result := m.try(request)
	require.Nil(m.t, result.GetError())
	return result
}

// open makes job "j" with an open stage "s", and returns the epoch.
func (m *machine) open(partitions int32) uint64 {
	epoch := m.must(&gavelv1.AcquireJobRequest{Job: "j", Driver: "d"}).GetAcquireJob().GetEpoch()
	m.must(&gavelv1.StartStageRequest{Job: "j", Epoch: epoch, Stage: "s", Partitions: partitions})
	return epoch
}

func commitOf(partition int32, manifest []byte) *gavelv1.CommitRequest {
	return &gavelv1.CommitRequest{Job: "j", Stage: "s", Partition: partition, Attempt: &gavelv1.Attempt{Epoch: 1}, Manifest: manifest}
}

func (m *machine) saved() []byte {
	return save(m.t, m.Snapshot())
}

func save(t require.TestingT, snapshot *fsm.Snapshot) []byte {
	var out bytes.Buffer
	require.NoError(t, snapshot.Save(&out))
	return out.Bytes()
}

func (m *machine) restart() {
	state, err := fsm.Restore(bytes.NewReader(m.saved()))
	require.NoError(m.t, err)
	m.State = state
}

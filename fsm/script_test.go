package fsm_test

import (
	"bytes"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/script"
	"github.com/gavel/gavel/internal/wire"
)

func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		scripts, err := script.Load(path)
		require.NoError(t, err)
		for _, s := range scripts {
			t.Run(s.Title, func(t *testing.T) {
				m := newMachine(t)
				for !s.Done() {
					require.NoError(t, s.Step(m.call))
					m.restart()
				}
			})
		}
	}
}

// machine drives a State as a server does.
type machine struct {
	t require.TestingT
	*fsm.State
	quota int64
}

func newMachine(t require.TestingT) *machine {
	return &machine{t: t, State: &fsm.State{}, quota: 1 << 40}
}

func (m *machine) apply(entry *fsm.Entry) []fsm.Answer {
	entry.QuotaBytes = m.quota
	data, err := fsm.EncodeEntry(entry)
	require.NoError(m.t, err)
	answers, err := m.Apply(data)
	require.NoError(m.t, err)
	clear(data) // The state must keep nothing of the log.
	return answers
}

func (m *machine) call(call *gavelv1.Call) *gavelv1.Result {
	if err := fsm.Validate(call); err != nil {
		return wire.NewResult(err)
	}
	if fsm.IsRead(call) {
		answer := m.Read(call)
		return answer.Result()
	}
	return m.apply(&fsm.Entry{Calls: []*gavelv1.Call{call}})[0].Result()
}

func (m *machine) try(request proto.Message) *gavelv1.Result {
	return m.call(wire.NewCall(request))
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

package fsm_test

import (
	"bytes"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

func TestCommitsGoOnWhileASnapshotIsSaved(t *testing.T) {
	m := newMachine(t)
	m.open(20_000)
	for partition := int32(0); partition < 20_000; partition += 2 {
		m.must(commitOf(partition, make([]byte, 100)))
	}
	want := m.saved()

	// Nobody reads the pipe until the commits are done, so the save is stuck in its middle.
	reader, writer := io.Pipe()
	snapshot := m.Snapshot()
	go func() { writer.CloseWithError(snapshot.Save(writer)) }()
	for partition := int32(1); partition < 20_000; partition += 2 {
		m.must(commitOf(partition, nil))
	}
	got, err := io.ReadAll(reader)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "later commits reached the snapshot")
}

func smallSnapshot(t require.TestingT) []byte {
	m := newMachine(t)
	epoch := m.open(2)
	m.must(commitOf(0, []byte("manifest")))
	m.must(&gavelv1.TaskCompletedRequest{Job: "j", Epoch: epoch, Stage: "s", Partition: 1, Attempt: &gavelv1.Attempt{}, Reason: gavelv1.Reason_REASON_FAILED})
	m.must(&gavelv1.AcquireJobRequest{Job: "j", Driver: "next", ReplaceEpoch: epoch})
	return m.saved()
}

func TestEveryCutAndEveryFlippedBitIsFound(t *testing.T) {
	entry, err := fsm.EncodeEntry(&fsm.Entry{QuotaBytes: 1, Calls: []*gavelv1.Call{protocol.NewCall(commitOf(0, []byte("manifest")))}})
	require.NoError(t, err)
	for name, kind := range map[string]struct {
		data []byte
		read func([]byte) error
	}{
		"snapshot": {smallSnapshot(t), func(data []byte) error { _, err := fsm.Restore(bytes.NewReader(data)); return err }},
		"entry":    {entry, func(data []byte) error { _, err := new(fsm.State).Apply(data); return err }},
	} {
		require.NoError(t, kind.read(kind.data))
		require.Error(t, kind.read(append(slices.Clone(kind.data), 0)), "%s with a byte added", name)
		for i := range kind.data {
			require.Error(t, kind.read(kind.data[:i]), "%s cut at %d", name, i)
			for bit := range 8 {
				damaged := slices.Clone(kind.data)
				damaged[i] ^= 1 << bit
				require.Error(t, kind.read(damaged), "%s with byte %d flipped", name, i)
			}
		}
	}
}

func TestNewerFormatsAreRefused(t *testing.T) {
	snapshot := smallSnapshot(t)
	snapshot[bytes.IndexByte(snapshot, '\n')+1]++
	_, err := fsm.Restore(bytes.NewReader(snapshot))
	require.ErrorContains(t, err, "snapshot has format 2")

	entry, err := fsm.EncodeEntry(&fsm.Entry{})
	require.NoError(t, err)
	entry[0]++
	_, err = new(fsm.State).Apply(entry)
	require.ErrorContains(t, err, "log entry has format 2")
}

// A restored replica's index has no trace of a host whose outputs were all discarded, so the other replicas must not
// act on such a trace.
func TestReplicasAgreeOnAHostThatOnceHadOutputs(t *testing.T) {
	var saved [2][]byte
	for i := range saved {
		m := newMachine(t)
		epoch := m.must(acquireWith(nil)).GetAcquireJob().GetEpoch()
		m.must(&gavelv1.AcquireJobRequest{Job: "keeps the drain going", Driver: "d"})
		m.must(&gavelv1.StartStageRequest{Job: "j", Epoch: epoch, Stage: "s", Partitions: 1, Shuffle: true})
		request := commitOf(0, nil)
		request.Host = "h"
		m.must(request)
		m.must(&gavelv1.DiscardOutputRequest{Job: "j", Epoch: epoch, Stage: "s", Attempt: request.GetAttempt()})
		m.must(&gavelv1.DecommissionHostRequest{Host: "h"})
		m.must(&gavelv1.ReleaseHostRequest{Job: "j", Epoch: epoch, Host: "h", KeepOutputs: true})
		if i == 1 {
			m.restart()
		}
		m.must(&gavelv1.EndStageRequest{Job: "j", Epoch: epoch, Stage: "s"})
		saved[i] = m.saved()
	}
	require.Equal(t, saved[0], saved[1])
}

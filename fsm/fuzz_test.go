package fsm_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"math"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/script"
	"github.com/gavel/gavel/internal/testcluster"
)

// scene is a script's calls, and the state halfway through them.
type scene struct {
	snapshot []byte
	calls    []*gavelv1.Call
}

func scenes(f *testing.F) (all []scene) {
	plain, _ := filepath.Glob("testdata/*.txt")
	aboutHosts, _ := filepath.Glob("testdata/hosts/*.txt")
	for _, path := range append(plain, aboutHosts...) {
		scripts, err := script.Load(path)
		require.NoError(f, err)
		for _, s := range scripts {
			var calls []*gavelv1.Call
			var snapshots [][]byte
			m := newMachine(f)
			for s.Leader = m; !s.Done(); {
				require.NoError(f, s.Step(func(call *gavelv1.Call) *gavelv1.Result {
					calls, snapshots = append(calls, call), append(snapshots, m.saved())
					return m.call(call)
				}))
			}
			all = append(all, scene{snapshots[len(snapshots)/2], calls})
		}
	}
	return all
}

// exercise does to a state all that a server would.
func (s scene) exercise(t *testing.T, state *fsm.State, first ...*gavelv1.Call) *machine {
	m := newMachine(t)
	m.State = state
	for _, call := range slices.Concat(first, s.calls[len(s.calls)/2:]) {
		m.call(call)
	}
	m.apply(&fsm.Entry{Lapsed: m.Leases(), UnixNanos: math.MaxInt64, Aging: &fsm.Aging{ElapsedNanos: int64(time.Hour), KeepAbandonedNanos: 1, KeepHostsNanos: 1}})
	return m
}

// FuzzCommands puts a damaged call into a script. The state must take it, and still equal its own snapshot.
func FuzzCommands(f *testing.F) {
	all := scenes(f)
	for i, s := range all {
		var encoded [][]byte
		for _, call := range s.calls {
			data, err := proto.Marshal(call)
			require.NoError(f, err)
			encoded = append(encoded, data)
		}
		for _, input := range testcluster.Mutants(40, encoded...)[:40] {
			f.Add(uint(i), input)
		}
	}
	f.Fuzz(func(t *testing.T, which uint, input []byte) {
		s, call := all[which%uint(len(all))], &gavelv1.Call{}
		if proto.Unmarshal(input, call) != nil {
			return
		}
		state, err := fsm.Restore(bytes.NewReader(s.snapshot))
		require.NoError(t, err)
		m := s.exercise(t, state, call)
		saved, size := m.saved(), m.Bytes()
		m.restart()
		require.Equal(t, saved, m.saved())
		require.Equal(t, size, m.Bytes())
	})
}

const snapshotHeaderBytes = len("gavel snapshot\n") + 1

func recordsOf(snapshot []byte) (records [][]byte) {
	for rest := snapshot[snapshotHeaderBytes:]; len(rest) > 0; {
		size := binary.BigEndian.Uint32(rest)
		records, rest = append(records, rest[8:8+size]), rest[8+size:]
	}
	return records
}

// FuzzSnapshotReader replaces one record and gives it a correct checksum. Otherwise the checksum would reject every input.
func FuzzSnapshotReader(f *testing.F) {
	all := scenes(f)
	for i, s := range all {
		records := recordsOf(s.snapshot)
		for k, input := range testcluster.Mutants(40, records...)[:40] {
			f.Add(uint(i), uint(k), input)
		}
	}
	f.Fuzz(func(t *testing.T, which, at uint, input []byte) {
		s := all[which%uint(len(all))]
		records, snapshot := recordsOf(s.snapshot), slices.Clone(s.snapshot[:snapshotHeaderBytes])
		_, _ = fsm.Restore(bytes.NewReader(append(slices.Clone(snapshot), input...)))
		records[at%uint(len(records))] = input
		for _, record := range records {
			snapshot = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(snapshot, uint32(len(record))), crc32.ChecksumIEEE(record))
			snapshot = append(snapshot, record...)
		}
		if state, err := fsm.Restore(bytes.NewReader(snapshot)); err == nil {
			s.exercise(t, state)
			_ = state.Supersede(1<<62, 0)
			require.NoError(t, state.Snapshot().Save(io.Discard))
		}
	})
}

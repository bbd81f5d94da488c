package cluster

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// flakyDatabase fails one write, after letting some pass.
type flakyDatabase struct {
	database
	passes int
}

func (d *flakyDatabase) write(do func() error) error {
	if d.passes--; d.passes == -1 {
		return syscall.ENOSPC
	}
	return do()
}

func (d *flakyDatabase) Set(key, value []byte) error {
	return d.write(func() error { return d.database.Set(key, value) })
}

func (d *flakyDatabase) SetUint64(key []byte, value uint64) error {
	return d.write(func() error { return d.database.SetUint64(key, value) })
}

func (d *flakyDatabase) DeleteRange(first, last uint64) error {
	return d.write(func() error { return d.database.DeleteRange(first, last) })
}

func TestNothingIsWrittenAfterAFailure(t *testing.T) {
	t.Parallel()
	for want, write := range map[string]func(*store){
		"store the term":  func(s *store) { require.NoError(t, s.SetUint64([]byte(termKey), 2), "Raft would panic") },
		"store a vote":    func(s *store) { require.Error(t, s.Set([]byte(candidateKey), []byte("a"))) },
		"shorten the log": func(s *store) { require.Error(t, s.DeleteRange(1, 2)) },
	} {
		var cause error
		s := &store{database: &flakyDatabase{database: raft.NewInmemStore()}, halt: func(err error) { cause = err }}
		write(s)
		require.ErrorContains(t, cause, want)
		require.ErrorIs(t, s.StoreLog(&raft.Log{Index: 1}), syscall.ENOSPC)
		require.ErrorIs(t, s.Set([]byte(candidateKey), []byte("a")), syscall.ENOSPC)
		_, err := haltingSnapshots{SnapshotStore: raft.NewInmemSnapshotStore(), store: s}.Create(1, 1, 1, raft.Configuration{}, 1, nil)
		require.ErrorIs(t, err, syscall.ENOSPC)
	}
}

func TestStartOfTheLogIsDeletedInStepsAndItsEndInOne(t *testing.T) {
	t.Parallel()
	const length = 3*deletedAtOnce + 10
	for _, c := range []struct{ first, last, passes, oldest, newest uint64 }{
		{1, length - 5, 4, length - 4, length},
		{1, length - 5, 2, 2*deletedAtOnce + 1, length}, // Cut short, it leaves no gap.
		{2, length, 1, 1, 1},
		{1, length, 1, 0, 0},
	} {
		memory := raft.NewInmemStore()
		for index := range uint64(length) {
			require.NoError(t, memory.StoreLog(&raft.Log{Index: index + 1}))
		}
		_ = (&store{database: &flakyDatabase{database: memory, passes: int(c.passes)}, halt: func(error) {}}).DeleteRange(c.first, c.last)
		oldest, _ := memory.FirstIndex()
		newest, _ := memory.LastIndex()
		require.Equal(t, []uint64{c.oldest, c.newest}, []uint64{oldest, newest}, c)
	}
}

type fullSink struct{ raft.DiscardSnapshotSink }

func (*fullSink) Write([]byte) (int, error) { return 0, syscall.ENOSPC }
func (*fullSink) Close() error              { return syscall.ENOSPC }

func TestDiskThatFillsDuringASnapshotHaltsTheNode(t *testing.T) {
	t.Parallel()
	for _, write := range []func(*haltingSink) error{(*haltingSink).Close, func(s *haltingSink) error { _, err := s.Write(nil); return err }} {
		var cause error
		require.Error(t, write(&haltingSink{SnapshotSink: &fullSink{}, haltingSnapshots: haltingSnapshots{store: &store{halt: func(err error) { cause = err }}}}))
		require.ErrorIs(t, cause, syscall.ENOSPC)
	}
}

func TestTermThatCannotBeStoredStopsTheNodeWithoutAVoteOrAPanic(t *testing.T) {
	t.Parallel()
	f := newFollower(t, false)
	f.start()
	require.NoError(t, f.dir.store.Close())
	require.False(t, f.votesFor("a", 2, founding))
	require.ErrorContains(t, f.stop(), "cannot store the term")
}

func TestVoteOutlivesARestart(t *testing.T) {
	t.Parallel()
	f := newFollower(t, false)
	f.start()
	require.True(t, f.votesFor("a", 2, founding))
	f.restart()
	require.False(t, f.votesFor("b", 2, founding))
	require.True(t, f.votesFor("a", 2, founding))
}

func TestVoteThatWasCutShortElectsNobodyWithAShortLog(t *testing.T) {
	bareAndGuarded(t, func(f *follower) bool {
		f.start()
		require.True(f.t, f.votesFor("b", 2, founding))
		require.True(f.t, f.accepts(founding, at{5, 3}, 5))
		require.NoError(f.t, f.stop())

		// It stops between the two writes of its vote for a, which Raft makes in this order.
		alter(f.t, f.config, func(d *dataDir) error {
			var votes database = &flakyDatabase{database: d.store, passes: 2}
			if !f.bare {
				votes = &store{database: votes, halt: func(error) {}}
			}
			require.NoError(f.t, votes.SetUint64([]byte(termKey), 4))
			require.NoError(f.t, votes.SetUint64([]byte(voteTermKey), 4))
			require.Error(f.t, votes.Set([]byte(candidateKey), []byte("a")))
			return nil
		})
		f.start()
		return f.votesFor("b", 4, founding)
	})
}

func TestDatabaseLevelsOffUnderBursts(t *testing.T) {
	t.Parallel()
	const bursts, entriesPerBurst, size = 24, 8, 128 << 10
	n, err := Open(Config{DataDir: t.TempDir(), SnapshotBytes: size * entriesPerBurst})
	require.NoError(t, err)
	defer n.Close()
	require.NoError(t, acquire(t, n, "j"))
	_, err = n.Client().StartStage(t.Context(), &gavelv1.StartStageRequest{Job: "j", Epoch: 1, Stage: "s", Partitions: 1})
	require.NoError(t, err)
	for burst := range bursts {
		for range entriesPerBurst { // Repeats fill the log, and not the state.
			_, err := n.Client().Commit(t.Context(), &gavelv1.CommitRequest{Job: "j", Stage: "s", Attempt: &gavelv1.Attempt{Epoch: 1}, Manifest: make([]byte, size)})
			require.NoError(t, err)
		}
		require.Eventually(t, func() bool {
			first, _ := n.dir.store.FirstIndex()
			return int(first) > (burst-1)*entriesPerBurst*(1+paddingEntries) // A part of the burst before may trail.
		}, time.Minute, 5*time.Millisecond, "the log was not compacted after burst %d", burst)
	}
	info, err := os.Stat(filepath.Join(n.config.DataDir, databaseFile))
	require.NoError(t, err)
	require.Less(t, info.Size(), int64(bursts*entriesPerBurst*size))
}

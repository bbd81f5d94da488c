package consensus

import (
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/cluster/internal/simulation/disk"
)

// gatedLog blocks each write of entries until the test sends the write's result.
type gatedLog struct {
	Disk
	outcomes chan error
}

func (g gatedLog) StoreLogs(logs []*raft.Log) error {
	if err := <-g.outcomes; err != nil {
		return err
	}
	return g.Disk.StoreLogs(logs)
}

func newEarlyLog(leads bool) (*earlyLog, chan<- error) {
	gate := gatedLog{Disk: disk.New().Mount(), outcomes: make(chan error)}
	halting := &haltingDisk{Disk: gate, halt: func(error) {}}
	return &earlyLog{LogStore: halting, StableStore: halting, leadsOthers: func() bool { return leads }}, gate.outcomes
}

func TestAllThatCouldRelyOnALeadersEarlyWriteWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		early, outcomes := newEarlyLog(true)
		require.NoError(t, early.StoreLog(&raft.Log{Index: 7, Term: 2, Data: []byte("entry")}))
		var log raft.Log
		require.NoError(t, early.GetLog(7, &log))
		require.Equal(t, "entry", string(log.Data), "followers get it meanwhile")
		require.NoError(t, early.await(6))

		waiting := []<-chan error{
			begin(func() error { return early.await(7) }),
			begin(func() error { return early.SetUint64([]byte(termKey), 3) }),
			begin(func() error { return early.Set([]byte(candidateKey), []byte("a")) }),
			begin(func() error { return early.DeleteRange(1, 2) }),
			begin(func() error { return early.StoreLog(&raft.Log{Index: 8, Term: 2}) }),
		}
		for i, ended := range waiting {
			require.Empty(t, ended, i)
		}
		outcomes <- nil
		outcomes <- nil
		for _, ended := range waiting {
			require.NoError(t, <-ended)
		}
	})
}

func TestLeadersEarlyWriteThatFailedIsNeverVouchedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		early, outcomes := newEarlyLog(true)
		require.NoError(t, early.StoreLog(&raft.Log{Index: 7, Term: 2}))
		outcomes <- syscall.EIO
		require.NoError(t, early.SetUint64([]byte(termKey), 3))
		require.ErrorIs(t, early.await(7), syscall.EIO)
		require.ErrorIs(t, early.StoreLog(&raft.Log{Index: 8, Term: 3}), syscall.EIO)
		var log raft.Log
		require.NoError(t, early.GetLog(7, &log))
		require.Zero(t, log.Term, "it must match no leader's entry")
	})
}

func TestFollowersLoneVotersAndChangesOfMembersWaitForTheDisk(t *testing.T) {
	for kind, leads := range map[raft.LogType]bool{raft.LogCommand: false, raft.LogConfiguration: true} {
		synctest.Test(t, func(t *testing.T) {
			early, outcomes := newEarlyLog(leads)
			ended := begin(func() error { return early.StoreLog(&raft.Log{Index: 1, Type: kind}) })
			require.Empty(t, ended)
			outcomes <- nil
			require.NoError(t, <-ended)
		})
	}
}

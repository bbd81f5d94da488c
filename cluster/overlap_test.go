package cluster

import (
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

// gatedLog ends each write of entries with what it is sent.
type gatedLog struct {
	database
	outcomes chan error
}

func (g gatedLog) StoreLogs(logs []*raft.Log) error {
	if err := <-g.outcomes; err != nil {
		return err
	}
	return g.database.StoreLogs(logs)
}

func newOverlapped(leads bool) (*overlapped, chan<- error) {
	gate := gatedLog{database: raft.NewInmemStore(), outcomes: make(chan error)}
	disk := &store{database: gate, halt: func(error) {}}
	return &overlapped{LogStore: disk, StableStore: disk, leadsOthers: func() bool { return leads }}, gate.outcomes
}

func begin(do func() error) <-chan error {
	ended := make(chan error, 1)
	go func() { ended <- do() }()
	synctest.Wait()
	return ended
}

func TestAllThatCouldRelyOnALeadersEarlyWriteWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, outcomes := newOverlapped(true)
		require.NoError(t, o.StoreLog(&raft.Log{Index: 7, Term: 2, Data: []byte("entry")}))
		var log raft.Log
		require.NoError(t, o.GetLog(7, &log))
		require.Equal(t, "entry", string(log.Data), "followers get it meanwhile")
		require.NoError(t, o.await(6))

		waiting := []<-chan error{
			begin(func() error { return o.await(7) }),
			begin(func() error { return o.SetUint64([]byte(termKey), 3) }),
			begin(func() error { return o.Set([]byte(candidateKey), []byte("a")) }),
			begin(func() error { return o.DeleteRange(1, 2) }),
			begin(func() error { return o.StoreLog(&raft.Log{Index: 8, Term: 2}) }),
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
		o, outcomes := newOverlapped(true)
		require.NoError(t, o.StoreLog(&raft.Log{Index: 7, Term: 2}))
		outcomes <- syscall.EIO
		require.NoError(t, o.SetUint64([]byte(termKey), 3))
		require.ErrorIs(t, o.await(7), syscall.EIO)
		require.ErrorIs(t, o.StoreLog(&raft.Log{Index: 8, Term: 3}), syscall.EIO)
		var log raft.Log
		require.NoError(t, o.GetLog(7, &log))
		require.Zero(t, log.Term, "it must match no leader's entry")
	})
}

func TestFollowersLoneVotersAndChangesOfMembersWaitForTheDisk(t *testing.T) {
	for kind, leads := range map[raft.LogType]bool{raft.LogCommand: false, raft.LogConfiguration: true} {
		synctest.Test(t, func(t *testing.T) {
			o, outcomes := newOverlapped(leads)
			ended := begin(func() error { return o.StoreLog(&raft.Log{Index: 1, Type: kind}) })
			require.Empty(t, ended)
			outcomes <- nil
			require.NoError(t, <-ended)
		})
	}
}

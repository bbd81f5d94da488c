//go:build upgrade

package jepsen_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/testcluster"
)

const (
	loadHosts = 8
	// loadPause keeps the state small. A server waits for a log as large as its state before it takes a snapshot.
	loadPause = 10 * time.Millisecond
)

// upgradeLoad commits one partition after another, and gives and withdraws notices on hosts. No call may fail.
type upgradeLoad struct {
	t      *testing.T
	client *client.Client
	epoch  uint64

	// commits and notices count the calls that were answered. Each call follows from its number.
	commits, notices atomic.Int32
	stopped          atomic.Bool
	callers          errgroup.Group
	// calling is held for reading during each call.
	calling sync.RWMutex
}

func startUpgradeLoad(t *testing.T, c *client.Client) *upgradeLoad {
	acquired, err := c.AcquireJob(testcluster.Context(t), &gavelv1.AcquireJobRequest{Job: "j", Driver: "d", Ttl: durationpb.New(time.Hour)})
	require.NoError(t, err)
	l := &upgradeLoad{t: t, client: c, epoch: acquired.GetEpoch()}
	_, err = c.StartStage(testcluster.Context(t), &gavelv1.StartStageRequest{Job: "j", Epoch: l.epoch, Stage: "s", Partitions: fsm.MaxPartitions})
	require.NoError(t, err)
	l.repeat(&l.commits, l.commit)
	l.repeat(&l.notices, l.notice)
	return l
}

func (l *upgradeLoad) repeat(answered *atomic.Int32, call func(context.Context, int32) error) {
	l.callers.Go(func() error {
		defer l.stopped.Store(true)
		for ; !l.stopped.Load(); time.Sleep(loadPause) {
			ctx, cancel := context.WithTimeout(l.t.Context(), testcluster.Patience)
			l.calling.RLock()
			err := call(ctx, answered.Load())
			l.calling.RUnlock()
			if cancel(); err != nil {
				return err
			}
			answered.Add(1)
		}
		return nil
	})
}

// whilePaused lets the servers reach one index.
func (l *upgradeLoad) whilePaused(do func()) {
	l.calling.Lock()
	defer l.calling.Unlock()
	do()
}

func manifestOf(partition int32) string {
	return fmt.Sprint("the files of partition ", partition)
}

// commit also has a rival ask for an older partition, whose winner must stand under every version.
func (l *upgradeLoad) commit(ctx context.Context, partition int32) error {
	ask := func(partition, number int32, manifest string, want gavelv1.Verdict) error {
		reply, err := l.client.Commit(ctx, &gavelv1.CommitRequest{
			Job: "j", Stage: "s", Partition: partition, Attempt: &gavelv1.Attempt{Epoch: l.epoch, Number: number}, Manifest: []byte(manifest),
		})
		if err == nil && reply.GetVerdict() != want {
			err = fmt.Errorf("attempt %d at partition %d got %v", number, partition, reply.GetVerdict())
		}
		return err
	}
	if err := ask(partition, 1, manifestOf(partition), granted); err != nil {
		return err
	}
	// Its manifest fills the log and is not kept, so snapshots come often.
	return ask(partition/2, 2, strings.Repeat("rival", 400), otherWon)
}

// noticeOf goes round the hosts, and by turns gives each a notice and withdraws it.
func noticeOf(number int32) (host, id string, withdraw bool) {
	turn := number / loadHosts
	return fmt.Sprint("h", number%loadHosts), fmt.Sprint("notice-", turn/2), turn%2 == 1
}

func (l *upgradeLoad) notice(ctx context.Context, number int32) (err error) {
	if host, id, withdraw := noticeOf(number); withdraw {
		_, err = l.client.RecommissionHost(ctx, &gavelv1.RecommissionHostRequest{Host: host, Source: "load", NoticeId: id})
	} else {
		_, err = l.client.DecommissionHost(ctx, &gavelv1.DecommissionHostRequest{Host: host, Source: "load", NoticeId: id})
	}
	return err
}

// awaitMore returns once more commits, and a notice for every host, have been answered.
func (l *upgradeLoad) awaitMore() {
	commits, notices := l.commits.Load()+10, l.notices.Load()+loadHosts
	testcluster.WaitFor(l.t, "more writes", func() bool {
		return l.commits.Load() >= commits && l.notices.Load() >= notices || l.stopped.Load()
	})
	if l.stopped.Load() {
		l.t.Fatal(l.callers.Wait())
	}
}

// stopAndCheck fails the test unless the cluster has each commit as it was answered, and each host's last notice.
func (l *upgradeLoad) stopAndCheck() {
	l.stopped.Store(true)
	require.NoError(l.t, l.callers.Wait())
	l.t.Logf("%d commits and %d notices were answered", l.commits.Load(), l.notices.Load())

	stage, err := l.client.GetWholeStage(testcluster.Context(l.t), &gavelv1.GetStageRequest{Job: "j", Stage: "s"})
	require.NoError(l.t, err)
	require.Equal(l.t, int(l.commits.Load()), len(stage.GetSlots()), "the number of winners")
	for i, slot := range stage.GetSlots() {
		require.True(l.t, slot.GetCommitted() && slot.GetAttempt().GetEpoch() == l.epoch && slot.GetAttempt().GetNumber() == 1, "%v", slot)
		require.Equal(l.t, manifestOf(int32(i)), string(slot.GetManifest()))
	}

	hosts, err := l.client.ListAllHosts(testcluster.Context(l.t), &gavelv1.ListHostsRequest{})
	require.NoError(l.t, err)
	want, got := map[string]bool{}, map[string]bool{}
	for number := range l.notices.Load() {
		host, _, withdraw := noticeOf(number)
		want[host] = !withdraw
	}
	for _, host := range hosts.GetHosts() {
		if _, ofLoad := want[host.GetHost()]; ofLoad {
			got[host.GetHost()] = host.GetState() == gavelv1.HostState_HOST_STATE_DECOMMISSIONING
		}
	}
	require.Equal(l.t, want, got, "which hosts are decommissioning")
}

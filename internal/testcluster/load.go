package testcluster

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/fsm"
)

const (
	loadCallers = 8
	// loadPause leaves the CPU to the tests that run beside this one.
	loadPause = 10 * time.Millisecond
)

// Load commits one partition after another, and allows no call to fail.
type Load struct {
	Epoch uint64

	t       testing.TB
	client  *client.Client
	job     string
	next    atomic.Int32
	stopped atomic.Bool
	callers errgroup.Group
}

// StartLoad makes a job with the stage "s".
func StartLoad(t testing.TB, c *client.Client, job string) *Load {
	t.Helper()
	acquired, err := c.AcquireJob(Context(t), &gavelv1.AcquireJobRequest{Job: job, Driver: "load", Ttl: durationpb.New(time.Hour)})
	if err == nil {
		_, err = c.StartStage(Context(t), &gavelv1.StartStageRequest{Job: job, Epoch: acquired.GetEpoch(), Stage: "s", Partitions: fsm.MaxPartitions})
	}
	if err != nil {
		t.Fatal(err)
	}
	l := &Load{Epoch: acquired.GetEpoch(), t: t, client: c, job: job}
	for range loadCallers {
		l.callers.Go(l.call)
	}
	return l
}

func (l *Load) call() error {
	for ; !l.stopped.Load(); time.Sleep(loadPause) {
		ctx, cancel := context.WithTimeout(l.t.Context(), Patience)
		request := &gavelv1.CommitRequest{Job: l.job, Stage: "s", Partition: l.next.Add(1) - 1, Attempt: &gavelv1.Attempt{Epoch: l.Epoch}}
		reply, err := l.client.Commit(ctx, request)
		if cancel(); reply.GetVerdict() != gavelv1.Verdict_VERDICT_GRANTED {
			l.stopped.Store(true)
			return fmt.Errorf("partition %d got %v: %w", request.GetPartition(), reply.GetVerdict(), err)
		}
	}
	return nil
}

// AwaitMore returns once some more calls have been answered.
func (l *Load) AwaitMore() {
	l.t.Helper()
	goal := l.next.Load() + 3*loadCallers
	WaitFor(l.t, "more commits", func() bool { return l.next.Load() >= goal || l.stopped.Load() })
}

// StopAndCheck fails the test unless every call was granted, and the cluster has every grant.
func (l *Load) StopAndCheck() {
	l.t.Helper()
	l.stopped.Store(true)
	if err := l.callers.Wait(); err != nil {
		l.t.Fatal(err)
	}
	job, err := l.client.GetJob(Context(l.t), &gavelv1.GetJobRequest{Job: l.job})
	if err != nil || job.GetCommitted() != int64(l.next.Load()) {
		l.t.Fatalf("%d commits were granted, and the cluster has %d: %v", l.next.Load(), job.GetCommitted(), err)
	}
}

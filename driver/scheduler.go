package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const (
	firstRetryDelay = 100 * time.Millisecond
	maxRetryDelay   = 10 * time.Second

	// A task is slow once half of the others are done, and it has run this many times their median.
	slowFactor          = 2
	minSlowTime         = 200 * time.Millisecond
	speculationInterval = 50 * time.Millisecond
)

// work runs an attempt up to its commit. It may call worked early, when only waiting for the disk is left, to let the
// next task start.
type work func(ctx context.Context, attempt Attempt, worked func()) (manifest []byte, err error)

// scheduler runs a stage's missing partitions. One goroutine owns it, and attempts send it the changes to make.
type scheduler struct {
	job          *Job
	stage        Stage
	stageAttempt int
	work         work
	changes      chan func()

	// unstarted is in order. Retries go first, so that a task that cannot succeed stops the stage early.
	unstarted []int32
	retries   []*task
	active    []*task
	// working attempts are a part of those in flight.
	working, inFlight int

	committed, toRun int
	durations        []time.Duration
	failure          error
}

type task struct {
	partition                   int
	attempts, running, failures int
	started                     time.Time
	won                         bool
	// ctx ends once an attempt has won.
	ctx    context.Context
	cancel context.CancelFunc
}

func (j *Job) runMissing(stage Stage, stageAttempt int, slots []*gavelv1.Slot, work work) error {
	stage.Parallel = cmp.Or(stage.Parallel, runtime.GOMAXPROCS(0))
	stage.MaxAttempts = cmp.Or(stage.MaxAttempts, DefaultMaxAttempts)
	s := &scheduler{job: j, stage: stage, stageAttempt: stageAttempt, work: work, changes: make(chan func())}
	won := make([]bool, stage.Partitions)
	for _, slot := range slots {
		if !slot.GetCommitted() {
			return errHeld(slot)
		}
		won[slot.GetPartition()] = true
	}
	for partition := range won {
		if !won[partition] {
			s.unstarted = append(s.unstarted, int32(partition))
		}
	}
	s.committed, s.toRun = len(slots), len(s.unstarted)
	s.reportProgress()
	return s.run()
}

func errHeld(slot *gavelv1.Slot) error {
	return fmt.Errorf("partition %d is held by attempt %s, which may still be writing in place: "+
		"wait for it, or clean up after it and report it failed", slot.GetPartition(), AttemptOf(slot))
}

func (s *scheduler) run() error {
	var tick <-chan time.Time
	if s.stage.Speculate {
		tick = time.Tick(speculationInterval)
	}
	for {
		// Finished work that waits for its commit is bounded too, since a crash would lose it.
		for s.failure == nil && s.job.ctx.Err() == nil && s.working < s.stage.Parallel && s.inFlight/2 < s.stage.Parallel {
			t := s.next()
			if t == nil {
				break
			}
			s.launch(t)
		}
		if s.inFlight == 0 {
			for _, t := range s.retries {
				t.cancel()
			}
			return cmp.Or(context.Cause(s.job.ctx), s.failure)
		}
		select {
		case change := <-s.changes:
			change()
		case <-tick:
		}
	}
}

func (s *scheduler) next() *task {
	var t *task
	switch {
	case len(s.retries) > 0:
		t, s.retries = s.retries[0], s.retries[1:]
	case len(s.unstarted) > 0:
		t, s.unstarted = &task{partition: int(s.unstarted[0])}, s.unstarted[1:]
		t.ctx, t.cancel = context.WithCancel(s.job.ctx)
	default:
		return s.straggler()
	}
	t.started = time.Now()
	s.active = append(s.active, t)
	return t
}

func (s *scheduler) straggler() *task {
	if !s.stage.Speculate || len(s.durations) == 0 || len(s.durations) < s.toRun/2 {
		return nil
	}
	slices.Sort(s.durations)
	slow := max(minSlowTime, slowFactor*s.durations[len(s.durations)/2])
	for _, t := range s.active {
		if !t.won && t.running == 1 && t.failures < s.stage.MaxAttempts && time.Since(t.started) > slow {
			return t
		}
	}
	return nil
}

func (s *scheduler) launch(t *task) {
	attempt := Attempt{Partition: t.partition, Epoch: s.job.epoch, StageAttempt: s.stageAttempt, Number: t.attempts}
	failures := t.failures
	t.attempts++
	t.running++
	s.working++
	s.inFlight++
	go func() {
		worked := sync.OnceFunc(func() { s.changes <- func() { s.working-- } })
		var manifest []byte
		var taskErr, commitErr error
		if failures > 0 {
			taskErr = sleep(t.ctx, min(firstRetryDelay<<min(failures-1, 10), maxRetryDelay))
		}
		if taskErr == nil {
			manifest, taskErr = s.work(t.ctx, attempt, worked)
		}
		worked()
		if taskErr == nil {
			commitErr = s.commit(attempt, manifest)
		}
		s.changes <- func() { s.ended(t, attempt, taskErr, commitErr) }
	}()
}

// commit returns nil once the partition has a winner, whichever attempt that is.
func (s *scheduler) commit(attempt Attempt, manifest []byte) error {
	reply, err := s.job.client.Commit(s.job.ctx, &gavelv1.CommitRequest{
		Job: s.job.name, Stage: s.stage.Name, Partition: int32(attempt.Partition), Attempt: attempt.message(), Manifest: manifest,
	})
	if err != nil {
		return fmt.Errorf("committing partition %d: %w", attempt.Partition, err)
	}
	switch reply.GetVerdict() {
	case gavelv1.Verdict_VERDICT_GRANTED, gavelv1.Verdict_VERDICT_OTHER_WON:
		s.job.logger.Debug("committed", "partition", attempt.Partition, "winner", AttemptOf(reply.GetSlot()))
		return nil
	case gavelv1.Verdict_VERDICT_HELD:
		return errHeld(reply.GetSlot())
	}
	// Most likely a successor has started, or even finished. If so, that is the news.
	return cmp.Or(s.job.explain(s.job.renew()), fmt.Errorf("attempt %s may not commit: %s", attempt, reply.GetVerdict()))
}

func (s *scheduler) ended(t *task, attempt Attempt, taskErr, commitErr error) {
	s.inFlight--
	if t.running--; t.running == 0 {
		s.active = slices.DeleteFunc(s.active, func(other *task) bool { return other == t })
	}
	switch {
	case t.won || t.ctx.Err() != nil:
	case taskErr != nil:
		s.failed(t, attempt, taskErr)
	case commitErr != nil:
		t.cancel()
		s.failure = cmp.Or(s.failure, commitErr)
	default:
		t.won = true
		t.cancel()
		s.durations = append(s.durations, time.Since(t.started))
		s.committed++
		s.reportProgress()
	}
}

func (s *scheduler) failed(t *task, attempt Attempt, err error) {
	t.failures++
	_, permanent := errors.AsType[permanentError](err)
	failure := &TaskError{Attempt: attempt, Failures: t.failures, Err: err}
	failure.Final = permanent || t.running == 0 && t.failures >= s.stage.MaxAttempts
	switch {
	case failure.Final:
		t.cancel()
		s.failure = cmp.Or(s.failure, error(failure))
	case t.running == 0:
		s.retries = append(s.retries, t)
	}
	if s.stage.OnFailure != nil {
		s.stage.OnFailure(failure)
	}
}

func (s *scheduler) reportProgress() {
	if s.stage.OnProgress != nil {
		s.stage.OnProgress(s.committed)
	}
}

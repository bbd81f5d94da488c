package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const (
	// A task counts as slow once half of the tasks to run are done, and it has run slowFactor times their median time.
	slowFactor          = 2
	minSlowTime         = 200 * time.Millisecond
	speculationInterval = 50 * time.Millisecond
	// maxLosses stops a task that takes down every executor it is given. The limit is high, since a harmless task may be
	// sent to many dead executors in a row.
	maxLosses = 100
)

// scheduler runs a stage's missing partitions for one round. One goroutine owns it, and attempts send it the changes to make.
type scheduler struct {
	job     *Job
	stage   Stage
	round   *round
	work    work
	changes chan func()

	// unstarted has the partitions that have had no attempt, in order. Retries start before them, so that a task that
	// cannot succeed stops the stage early.
	unstarted []int32
	retries   []*task
	active    []*task
	// working is what Stage.Parallel limits: the attempts that have more to do than stage their files and commit, and the
	// resting tasks. inFlight counts the attempts that have not ended, and resting the tasks that wait for a retry.
	working, inFlight, resting int

	committed, toRun int
	durations        []time.Duration
	failures         stageFailures
	failure          error
	// awaited is the attempt that was last reported as the oldest. starved is set while no executor may take a task.
	awaited *attemptRun
	starved bool
	// givenUp has the tasks that failed for good in a stage that keeps going.
	givenUp []*TaskError
}

type task struct {
	partition, attempts int
	failures, losses    int
	running             []*attemptRun
	started             time.Time
	// ctx ends once an attempt has won.
	ctx    context.Context
	cancel context.CancelFunc
}

func (j *Job) runMissing(stage Stage, r *round, slots []*gavelv1.Slot, work work) error {
	if stage.OnExecutors {
		// A host's notice may be the reason for this round, and the watch of the hosts may not have delivered it yet.
		if err := j.hosts.catchUp(0); err != nil {
			return err
		}
		stage.Parallel = cmp.Or(stage.Parallel, math.MaxInt)
	}
	stage.Parallel = cmp.Or(stage.Parallel, runtime.GOMAXPROCS(0))
	stage.MaxAttempts = cmp.Or(stage.MaxAttempts, DefaultMaxAttempts)
	s := &scheduler{job: j, stage: stage, round: r, work: work, changes: make(chan func()), failures: stageFailures{}}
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

	tasks, endTasks := context.WithCancel(j.ctx)
	defer endTasks()
	s.run(tasks)
	j.reporter.setWait(stage.Name, wait{})
	switch {
	case j.ctx.Err() != nil || s.failure != nil:
		return cmp.Or(context.Cause(j.ctx), s.failure)
	case len(s.givenUp) > 0:
		return s.givenUp[0]
	case s.committed < stage.Partitions:
		return errRoundCut
	}
	j.hosts.stageSucceeded(s.failures)
	return nil
}

func (s *scheduler) run(ctx context.Context) {
	var tick <-chan time.Time
	if s.stage.Speculate {
		tick = time.Tick(speculationInterval)
	}
	for {
		var hostsChanged, cut <-chan struct{}
		if s.stage.OnExecutors {
			hostsChanged = s.job.hosts.Changed()
		}
		going := s.failure == nil && s.round.intact.Err() == nil && s.committed+len(s.givenUp) < s.stage.Partitions
		// Finished attempts that wait for their commit are limited too, since a crash would lose their work.
		for going && s.working < s.stage.Parallel && s.inFlight/2 < s.stage.Parallel && s.launchNext(ctx) {
			s.starved = false
		}
		if going {
			cut = s.round.intact.Done()
		} else if s.inFlight == 0 {
			return
		}
		s.reportWait()
		select {
		case change := <-s.changes:
			change()
		case <-hostsChanged:
		case <-cut:
		case <-tick:
		}
	}
}

// launchNext starts one attempt. It returns false if there is no task to start, or no executor for one.
func (s *scheduler) launchNext(ctx context.Context) bool {
	// Tasks that have never failed all avoid the same executors, so if one finds no place, skip the others. Trying each
	// would be slow after many hosts have gone.
	full := false
	for i, t := range s.retries {
		if full && t.failures == 0 {
			continue
		}
		if s.launch(t) {
			s.retries = slices.Delete(s.retries, i, i+1)
			return true
		}
		full = full || t.failures == 0
	}
	if len(s.unstarted) == 0 {
		t := s.straggler()
		return t != nil && s.launch(t)
	}
	t := &task{partition: int(s.unstarted[0])}
	if t.ctx, t.cancel = context.WithCancel(ctx); !s.launch(t) {
		t.cancel()
		return false
	}
	s.unstarted = s.unstarted[1:]
	return true
}

func (s *scheduler) straggler() *task {
	if !s.stage.Speculate || len(s.durations) == 0 || len(s.durations) < s.toRun/2 {
		return nil
	}
	slices.Sort(s.durations)
	slow := max(minSlowTime, slowFactor*s.durations[len(s.durations)/2])
	for _, t := range s.active {
		if t.ctx.Err() == nil && len(t.running) == 1 && t.failures < s.stage.MaxAttempts && time.Since(t.started) > slow {
			return t
		}
	}
	return nil
}

func (s *scheduler) launch(t *task) bool {
	a := &attemptRun{job: s.job, stage: &s.stage, round: s.round}
	a.Attempt = Attempt{Partition: t.partition, Epoch: s.job.epoch, StageAttempt: s.round.stageAttempt, Number: t.attempts}
	if s.stage.OnExecutors {
		if a.placement = s.job.hosts.placeBest(t.ctx, func(e Executor) objection { return s.objection(t, e) }); a.placement == nil {
			return false
		}
	}
	if len(t.running) == 0 {
		t.started, s.active = time.Now(), append(s.active, t)
	}
	t.running = append(t.running, a)
	t.attempts++
	s.working++
	s.inFlight++
	// A failed attempt counts as working until the scheduler handles its failure, or one more task would start in between.
	makeRoom := sync.OnceFunc(func() { s.working-- })
	go func() {
		result := a.run(t.ctx, s.work, func() { s.changes <- makeRoom })
		s.changes <- func() {
			makeRoom()
			s.ended(t, a, result)
		}
	}()
	return true
}

func (s *scheduler) objection(t *task, e Executor) objection {
	against := s.failures.objection(s.job.excludeOnFailure, e, t.partition)
	if len(t.running) > 0 && t.running[0].placement.on.Host == e.Host { // The host may be why the task is slow.
		return max(against, taskWasThere)
	}
	return against
}

func (s *scheduler) ended(t *task, a *attemptRun, result outcome) {
	if a.placement != nil {
		a.placement.Done()
	}
	s.inFlight--
	if t.running = slices.DeleteFunc(t.running, func(other *attemptRun) bool { return other == a }); len(t.running) == 0 {
		s.active = slices.DeleteFunc(s.active, func(other *task) bool { return other == t })
	}
	switch {
	case t.ctx.Err() != nil:
	case result.fatal != nil:
		t.cancel()
		s.failure = cmp.Or(s.failure, result.fatal)
	case result.failed != nil:
		s.failed(t, a, result.failed)
	case result.lost != nil:
		s.lost(t, result.lost)
	default:
		t.cancel()
		s.durations = append(s.durations, time.Since(t.started))
		s.committed++
		s.reportProgress()
	}
}

func (s *scheduler) failed(t *task, a *attemptRun, err error) {
	t.failures++
	s.job.reporter.attemptFailed(&s.stage, a.Attempt, a.host(), err)
	if a.placement != nil {
		s.failures.add(a.placement.on.Executor, t.partition, time.Now())
	}
	_, permanent := errors.AsType[permanentError](err)
	failure := &TaskError{Attempt: a.Attempt, Failures: t.failures, Err: err}
	if failure.Final = permanent || len(t.running) == 0 && t.failures >= s.stage.MaxAttempts; failure.Final && s.stage.KeepGoing {
		t.cancel()
		s.givenUp = append(s.givenUp, failure)
	} else if failure.Final {
		t.cancel()
		s.failure = cmp.Or(s.failure, error(failure))
	} else {
		s.retry(t, retryDelay(t.failures))
	}
	if s.stage.OnFailure != nil {
		s.stage.OnFailure(failure)
	}
}

func (s *scheduler) lost(t *task, err error) {
	if t.losses++; t.losses < maxLosses {
		s.retry(t, 0)
		return
	}
	t.cancel()
	s.failure = cmp.Or(s.failure, fmt.Errorf("%w: partition %d has lost %d executors; the last: %w", ErrExhausted, t.partition, t.losses, err))
}

// retry queues a task after a pause, unless another of its attempts is still running. During the pause the task counts
// against the stage's Parallel, but has no executor: one chosen now might be draining by the end of the pause.
func (s *scheduler) retry(t *task, rest time.Duration) {
	if len(t.running) > 0 {
		return
	}
	s.resting++
	s.working++
	go func() {
		if sleep(t.ctx, rest) == nil {
			select {
			case s.changes <- func() { s.resting, s.working, s.retries = s.resting-1, s.working-1, append(s.retries, t) }:
			case <-t.ctx.Done():
			}
		}
	}()
}

func (s *scheduler) reportProgress() {
	if s.stage.OnProgress != nil {
		s.stage.OnProgress(s.committed)
	}
}

// reportWait tells what holds the stage up: its oldest task, or the lack of an executor.
func (s *scheduler) reportWait() {
	switch {
	case s.inFlight+s.resting == 0 && !s.starved:
		s.job.logger.Warn("no executor may take a task; waiting for one", "stage", s.stage.Name)
		s.starved, s.awaited = true, nil
		s.job.reporter.setWait(s.stage.Name, wait{text: fmt.Sprintf("an executor that may run stage %q", s.stage.Name), since: time.Now()})
	case len(s.active) > 0 && s.active[0].running[0] != s.awaited:
		s.awaited = s.active[0].running[0]
		text := fmt.Sprintf("partition %d of stage %q", s.awaited.Partition, s.stage.Name)
		if input := s.stage.inputOf(s.awaited.Partition); input != "" {
			text += " (" + input + ")"
		}
		if host := s.awaited.host(); host != "" {
			text += ", running on " + host
		}
		s.job.reporter.setWait(s.stage.Name, wait{text: text, since: s.active[0].started})
	}
}

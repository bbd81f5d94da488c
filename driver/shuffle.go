package driver

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

// Shuffle is a stage whose outputs stay on the hosts that made them, for later stages to fetch. It runs when a reader needs
// it, and runs a partition again if the output was lost with its host.
//
// Its tasks must give the same output every time. Readers that have committed do not run again, so one reader may have read
// an output's first version while another reads the recomputed one.
type Shuffle struct {
	job   *Job
	stage Stage
	task  TaskFunc

	// completing lets one reader at a time run the shuffle, and guards started. It is held across calls, so it is a
	// channel: a goroutine that waits for a mutex would stop the clock of testing/synctest.
	completing chan struct{}
	started    bool
}

// Shuffle describes a shuffle stage, to be named in other stages' Sources. It runs nothing yet.
func (j *Job) Shuffle(stage Stage, task TaskFunc) *Shuffle {
	stage.shuffle = true
	return &Shuffle{job: j, stage: stage, task: task, completing: make(chan struct{}, 1)}
}

// End drops the outputs, which lets their hosts finish draining before the job does. Nothing can read or rebuild them
// afterwards, so call it only when no stage that depends on them, even through another shuffle, can run again.
func (s *Shuffle) End() error {
	_, err := s.job.client.EndStage(s.job.ctx, &gavelv1.EndStageRequest{Job: s.job.name, Epoch: s.job.epoch, Stage: s.stage.Name})
	return s.job.explain(err)
}

// FetchError is a task's error when it cannot get one of its [Task.Inputs]. It does not count as a failure of the task. All
// the job's outputs on the host that had the input are rebuilt, and the reading stage starts again.
type FetchError struct {
	// The output is Inputs[Source][Partition].
	Source, Partition int
	Err               error
}

func (e *FetchError) Error() string {
	return fmt.Sprintf("cannot fetch partition %d of source %d: %v", e.Partition, e.Source, e.Err)
}

func (e *FetchError) Unwrap() error { return e.Err }

// complete runs the shuffle's missing partitions, and returns the stage as read at a moment when every partition had a winner.
func (s *Shuffle) complete() (found *gavelv1.GetStageResponse, ran bool, err error) {
	s.completing <- struct{}{}
	defer func() { <-s.completing }()
	for j := s.job; ; ran = true {
		if s.started {
			if found, err = j.read(s.stage); err != nil || s.isComplete(found) {
				return found, ran, err
			}
		}
		var stageAttempt int
		if found, stageAttempt, err = j.restart(s.stage); err != nil {
			return nil, ran, err
		}
		s.started = true
		if err := j.runRounds(s.stage, stageAttempt, found.GetSlots(), s.task.work); err != nil {
			return nil, ran, fmt.Errorf("stage %q: %w", s.stage.Name, err)
		}
	}
}

// isComplete counts the winners in the slots themselves, since a host may go between two pages of the read.
func (s *Shuffle) isComplete(found *gavelv1.GetStageResponse) bool {
	winners := 0
	for _, slot := range found.GetSlots() {
		if slot.GetCommitted() {
			winners++
		}
	}
	return winners == s.stage.Partitions && found.GetState() == gavelv1.StageState_STAGE_STATE_OPEN
}

// restart is like start, but fails once the stage has reached the job's limit on stage attempts.
func (j *Job) restart(stage Stage) (*gavelv1.GetStageResponse, int, error) {
	found, stageAttempt, err := j.start(stage)
	if limit := int(j.policy.MaxAttempts); err == nil && stageAttempt >= limit {
		err = fmt.Errorf("%w: stage %q has had all of its %d attempts", ErrExhausted, stage.Name, limit)
	}
	return found, stageAttempt, err
}

// runRounds runs a stage's missing partitions. Each time that an input is lost, it rebuilds every lost input, and goes on
// in a new round, under a new stage attempt.
func (j *Job) runRounds(stage Stage, stageAttempt int, slots []*gavelv1.Slot, work work) error {
	for {
		err := j.runRound(stage, stageAttempt, slots, work)
		if !errors.Is(err, errRoundCut) {
			return err
		}
		j.logger.Info("a stage has lost input, and will start again", "stage", stage.Name, "attempt", stageAttempt)
		var found *gavelv1.GetStageResponse
		if found, stageAttempt, err = j.restart(stage); err != nil {
			return err
		}
		slots = found.GetSlots()
	}
}

// errRoundCut means that a round ended with partitions missing, and only because one of its inputs was lost.
var errRoundCut = errors.New("the round was cut short")

// round is one stage attempt, with its inputs. The context intact ends, with ErrInputLost, when an input is lost.
type round struct {
	stageAttempt int
	sources      []*Shuffle
	// inputs is replaced when outputs move, and movesSeen is how many of the job's moves it reflects. The mutex in
	// Job.moves guards both.
	inputs    [][]*gavelv1.Slot
	movesSeen int
	intact    context.Context
	cut       context.CancelCauseFunc
}

func (j *Job) runRound(stage Stage, stageAttempt int, slots []*gavelv1.Slot, work work) error {
	r := &round{stageAttempt: stageAttempt}
	r.intact, r.cut = context.WithCancelCause(j.ctx)
	var watchers sync.WaitGroup
	defer watchers.Wait()
	defer r.cut(nil)
	if len(slots) < stage.Partitions {
		sources, err := completeAll(stage.Sources)
		if err != nil {
			return err
		}
		for i, found := range sources {
			r.sources, r.inputs = append(r.sources, stage.Sources[i]), append(r.inputs, found.GetSlots())
			watchers.Go(func() {
				stage.Sources[i].awaitLoss(r.intact, found)
				r.cut(ErrInputLost)
			})
		}
	}
	return j.runMissing(stage, r, slots, work)
}

// completeAll completes every source. After one has had to run, it checks the earlier ones again, since they may have lost
// outputs meanwhile.
func completeAll(sources []*Shuffle) ([]*gavelv1.GetStageResponse, error) {
	all := make([]*gavelv1.GetStageResponse, len(sources))
	for i := 0; i < len(sources); i++ {
		found, ran, err := sources[i].complete()
		if err != nil {
			return nil, err
		}
		if all[i] = found; ran && i > 0 {
			i = -1
		}
	}
	return all, nil
}

// awaitLoss returns once some partition's winner is neither the one in whole nor this driver's copy of it. It also returns
// after an error, which it leaves for the next round to meet and report.
func (s *Shuffle) awaitLoss(ctx context.Context, whole *gavelv1.GetStageResponse) {
	request := &gavelv1.GetStageRequest{Job: s.job.name, Stage: s.stage.Name, AfterRevision: whole.GetRevision(), Wait: durationpb.New(watchFor)}
	for {
		changes, err := s.job.client.GetWholeStage(ctx, request)
		if err != nil || changes.GetState() != gavelv1.StageState_STAGE_STATE_OPEN || changes.GetPartitions() != whole.GetPartitions() {
			return
		}
		for _, slot := range changes.GetSlots() {
			if slot.GetPartition() >= whole.GetPartitions() {
				return
			} else if !s.job.isOwnCopy(slot) && !proto.Equal(slot.GetAttempt(), whole.GetSlots()[slot.GetPartition()].GetAttempt()) {
				return
			}
		}
		request.AfterRevision = changes.GetRevision()
	}
}

// reportFetchFailure returns nil if the stage may try again.
func (j *Job) reportFetchFailure(stage Stage, r *round, inputs [][]*gavelv1.Slot, failure *FetchError) error {
	if failure.Source < 0 || failure.Source >= len(inputs) || failure.Partition < 0 || failure.Partition >= len(inputs[failure.Source]) {
		return fmt.Errorf("a task of stage %q names an input that it does not have: %w", stage.Name, failure)
	}
	defer r.cut(ErrInputLost)
	output := inputs[failure.Source][failure.Partition]
	reply, err := j.client.ReportFetchFailure(j.ctx, &gavelv1.ReportFetchFailureRequest{
		Job: j.name, Epoch: j.epoch, Stage: stage.Name, StageAttempt: int32(r.stageAttempt),
		SourceStage: stage.Sources[failure.Source].stage.Name, Partition: output.GetPartition(), Attempt: output.GetAttempt(),
	})
	if err != nil {
		return err
	}
	j.logger.Warn("a fetch failed", "stage", stage.Name, "host", output.GetHost(), "counted", reply.GetFailures(), "error", failure.Err)
	if reply.GetExhausted() {
		return fmt.Errorf("%w: stage %q has had %d attempts, of which %d count; the last: %w", ErrExhausted, stage.Name, r.stageAttempt+1, reply.GetFailures(), failure)
	}
	if j.excludeOnFailure != nil && j.excludeOnFailure.FetchFailure && output.GetHost() != "" {
		j.hosts.exclude(Executor{Host: protocol.HostName(output.GetHost())}, "a fetch from it failed")
	}
	return nil
}

package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/internal/publish"
)

const (
	// maxRounds bounds how many times the missing partitions are run, when committed files keep vanishing.
	maxRounds = 3
	// discardsAtOnce is how many DiscardOutput calls are in flight, so that the client can send many in one batch.
	discardsAtOnce = 64
	// sweepPatience bounds the time that a deposed driver spends on removing its staged files.
	sweepPatience = time.Minute
)

// Write brings a stage to the point where its output is published, from wherever an earlier driver left it, and
// returns the files. It runs the partitions that have no winner, syncs or uploads each attempt's files before its commit,
// seals the stage, puts the winners' files in place, writes [SuccessFile], ends the stage and sweeps the rest.
//
// A task that keeps failing gives a [*TaskError]. After any error the commits stay, for the next driver.
func (j *Job) Write(stage Stage, output Output, task func(ctx context.Context, task Task) error) (_ []File, err error) {
	stage.input = output.Input
	defer func() { j.reporter.stageEnded(&stage, err) }()
	if stage.OnExecutors && publish.InBucket(output.Dir) && output.WorkDir == "" {
		return nil, errors.New("the driver uploads what tasks write, so a stage on executors needs an Output.WorkDir that they share with it")
	}
	opened, err := output.open(j.ctx, j.logger)
	if err != nil {
		return nil, err
	}
	j.reporter.setOutput(opened.Location())
	self := &gavelv1.Writer{Cluster: j.client.ClusterID(), Job: j.name, RunId: j.runID, Stage: stage.Name}
	w := &writer{job: j, self: self, stage: stage, task: task, output: opened.NewWrite(self, stageCalls{j, stage})}
	defer w.output.Close()
	files, err := w.write()
	if err != nil {
		return nil, w.giveUp(err)
	}
	if err := w.output.Sweep(j.ctx, true); err != nil {
		j.logger.Warn("the output is published, but its staging could not be removed", "error", err)
	}
	j.logger.Debug("publishing: swept")
	return files, nil
}

// writer connects the scheduler to an output.
type writer struct {
	job    *Job
	self   *gavelv1.Writer
	stage  Stage
	task   func(context.Context, Task) error
	output *publish.Write
}

func (w *writer) write() ([]File, error) {
	ctx := w.job.ctx
	files, published, err := checkOutput(ctx, w.output.Output, w.job.client, w.job.name, w.stage)
	if err != nil || published {
		return files, err
	}
	found, stageAttempt, err := w.job.start(w.stage)
	if err != nil {
		return nil, err
	} else if found.GetState() == gavelv1.StageState_STAGE_STATE_PUBLISHED {
		return exported(w.output.PublishedFiles(ctx, w.self, found.GetResult()))
	}
	sealed := found.GetState() == gavelv1.StageState_STAGE_STATE_SEALED
	if err = w.output.Claim(ctx, sealed); err == nil && !sealed {
		err = w.complete(found.GetSlots(), stageAttempt)
	}
	if err != nil {
		return nil, err
	}
	w.job.reporter.setWait(w.stage.Name, wait{text: fmt.Sprintf("stage %q to be published", w.stage.Name), since: time.Now()})
	return exported(w.output.Publish(ctx, w.stage.Fingerprint, !sealed))
}

// giveUp looks for the real cause of an error: a driver that has lost its job or its output may see only that its files
// have vanished. It also sweeps, since such a driver may have staged files after the last sweep, and nobody else would
// remove them.
func (w *writer) giveUp(err error) error {
	lost := w.job.explain(w.job.renew())
	if lost != nil && !errors.Is(lost, ErrFenced) && protocol.Refusal(lost) == nil {
		return lost
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.job.ctx), sweepPatience)
	defer cancel()
	var evicted error
	if w.output.Claimed() || errors.Is(err, ErrOccupied) {
		evicted = w.output.SweepIfEvicted(ctx)
	}
	if err := w.sweepIfStopped(ctx); err != nil {
		w.job.logger.Warn("cannot remove the staged files", "error", err)
	}
	return w.job.explain(cmp.Or(lost, evicted, err))
}

func (w *writer) sweepIfStopped(ctx context.Context) error {
	asking, cancel := context.WithTimeout(ctx, releasePatience)
	defer cancel()
	found, err := w.job.client.GetStage(asking, &gavelv1.GetStageRequest{Job: w.job.name, Stage: w.stage.Name, PageSize: 1})
	switch state := found.GetState(); {
	case client.Reason(err) == gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND || err == nil && found.GetRunId() != w.job.runID:
		return w.output.Sweep(ctx, false)
	case notFound(err) || state == gavelv1.StageState_STAGE_STATE_OPEN || state == gavelv1.StageState_STAGE_STATE_SEALED:
		return nil
	case err != nil:
		return err
	default:
		return w.output.Sweep(ctx, state == gavelv1.StageState_STAGE_STATE_PUBLISHED)
	}
}

// complete returns once every partition has a winner whose files are intact.
func (w *writer) complete(slots []*gavelv1.Slot, stageAttempt int) error {
	for round := 0; ; round++ {
		// Only the first round checks content. After it, this driver has itself hashed every winner's files.
		winners, err := w.intactWinners(slots, round == 0)
		switch {
		case err != nil || round > 0 && len(winners) == w.stage.Partitions:
			return err
		case round == maxRounds:
			return errors.New("committed files keep vanishing or changing before they can be published")
		case round > 0:
			if _, stageAttempt, err = w.job.start(w.stage); err != nil {
				return err
			}
			// Claim makes the staging directory again, in case that is what vanished.
			if err := w.output.Claim(w.job.ctx, true); err != nil {
				return err
			}
		}
		if err := w.job.runRounds(w.stage, stageAttempt, winners, w.attempt); err != nil {
			return err
		}
		found, err := w.job.read(w.stage)
		if err != nil {
			return err
		}
		slots = found.GetSlots()
	}
}

// intactWinners discards the winners whose files are gone or altered, and returns the rest.
func (w *writer) intactWinners(slots []*gavelv1.Slot, byContent bool) (intact []*gavelv1.Slot, _ error) {
	for _, slot := range slots {
		if !slot.GetCommitted() {
			return nil, errHeld(slot)
		}
	}
	lost, err := w.output.CheckWinners(w.job.ctx, winnersOf(slots), byContent)
	if err != nil {
		return nil, err
	}
	var group errgroup.Group
	group.SetLimit(discardsAtOnce)
	for i, slot := range slots {
		if lost[i] == nil {
			intact = append(intact, slot)
			continue
		}
		group.Go(func() error {
			_, err := w.job.client.DiscardOutput(w.job.ctx, &gavelv1.DiscardOutputRequest{
				Job: w.job.name, Epoch: w.job.epoch, Stage: w.stage.Name, Partition: slot.GetPartition(), Attempt: slot.GetAttempt(),
			})
			if err == nil {
				w.job.logger.Warn("a committed task will run again", "partition", slot.GetPartition(), "cause", lost[i])
			}
			return err
		})
	}
	return intact, group.Wait()
}

func (w *writer) attempt(ctx context.Context, task Task, worked func()) (manifest []byte, err error) {
	defer func() {
		if _, unfit := errors.AsType[publish.UnfitError](err); unfit {
			err = Permanent(err)
		}
	}()
	if task.Dir, err = w.output.AttemptDir(task.String()); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil { // No Commit will be sent, so these files can never win. The sweep removes any that remain.
			_, _ = os.RemoveAll(task.Dir), os.RemoveAll(task.TempPath())
		}
	}()
	if err := w.task(ctx, task); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil { // A task that was told to stop may have returned early.
		return nil, err
	}
	worked()

	return w.output.StageAttempt(ctx, task.Partition, w.stage.inputOf(task.Partition), task.Dir)
}

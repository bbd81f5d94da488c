package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/durable"
)

// maxRounds bounds how often the missing partitions are run, when committed files vanish.
const maxRounds = 3

// Write brings a stage to the point where its output is published, from wherever an earlier driver left it, and
// returns the files. It runs the partitions that have no winner, syncs each attempt's files before its commit, seals
// the stage, moves the winners' files into place, writes [SuccessFile], ends the stage and sweeps the rest.
//
// A task that keeps failing gives a [*TaskError]. After any error the commits stay, for the next driver.
func (j *Job) Write(stage Stage, output Output, task func(ctx context.Context, task Task) error) ([]File, error) {
	output, err := output.resolved()
	if err != nil {
		return nil, err
	}
	self := owner{Format: fileFormat, Cluster: j.client.ClusterID(), Job: j.name, RunID: j.runID, Stage: stage.Name}
	w := &writer{job: j, stage: stage, output: output, task: task, self: self, staging: stagingOf(output.Dir, self)}
	files, err := w.write()
	if err != nil {
		// Files vanish under a driver that has lost its job or its directory. If so, that is the cause to give.
		return nil, j.explain(cmp.Or(j.renew(), w.evicted(), err))
	}
	if err := w.staging.sweep(j.ctx); err != nil {
		j.logger.Warn("the output is published, but its staging could not be removed", "error", err)
	}
	j.logger.Debug("publishing: swept")
	return files, nil
}

type writer struct {
	job     *Job
	stage   Stage
	output  Output
	task    func(context.Context, Task) error
	self    owner
	staging staging
	// attemptDirs flushes the names in staging.
	attemptDirs durable.SharedSync

	claimed bool

	mu    sync.Mutex
	names names
}

func (w *writer) evicted() error {
	if err := w.output.checkOwned(w.self); w.claimed && errors.Is(err, ErrOccupied) {
		return err
	}
	return nil
}

func (w *writer) write() ([]File, error) {
	files, published, err := w.output.Check(w.job.ctx, w.job.client, w.job.name, w.stage)
	if err != nil || published {
		return files, err
	}
	found, stageAttempt, err := w.job.start(w.stage)
	if err != nil {
		return nil, err
	}
	switch found.GetState() {
	case gavelv1.StageState_STAGE_STATE_PUBLISHED:
		return w.output.publishedFiles(found.GetResult())
	case gavelv1.StageState_STAGE_STATE_SEALED:
		return w.publish(nil)
	}
	if err := w.complete(found.GetSlots(), stageAttempt); err != nil {
		return nil, err
	}
	return w.publish(w.names)
}

// complete returns once every partition has a winner whose files are intact.
func (w *writer) complete(slots []*gavelv1.Slot, stageAttempt int) error {
	if err := w.output.claim(w.job.ctx, w.self); err != nil {
		return err
	}
	w.claimed = true
	for round := 0; ; round++ {
		if err := w.output.checkOwned(w.self); err != nil {
			return err
		}
		// After the first round, this driver has read or written every winner's content.
		winners, err := w.intactWinners(slots, round == 0)
		switch {
		case err != nil || round > 0 && len(winners) == w.stage.Partitions:
			return err
		case round == maxRounds:
			return fmt.Errorf("committed files under %q keep vanishing or changing", w.staging)
		case round > 0:
			if _, stageAttempt, err = w.job.start(w.stage); err != nil {
				return err
			}
		}
		if err := w.staging.create(); err != nil {
			return err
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
func (w *writer) intactWinners(slots []*gavelv1.Slot, byContent bool) ([]*gavelv1.Slot, error) {
	w.names = names{}
	var group errgroup.Group
	group.SetLimit(fileWorkers)
	for i, slot := range slots {
		if !slot.GetCommitted() {
			return nil, errors.Join(errHeld(slot), group.Wait())
		}
		group.Go(func() error {
			err := w.checkWinner(slot, byContent)
			if !errors.Is(err, ErrOutputMissing) {
				return err
			}
			slots[i] = nil
			_, refused := w.job.client.DiscardOutput(w.job.ctx, &gavelv1.DiscardOutputRequest{
				Job: w.job.name, Epoch: w.job.epoch, Stage: w.stage.Name, Partition: slot.GetPartition(), Attempt: slot.GetAttempt(),
			})
			if refused == nil {
				w.job.logger.Warn("a committed task will run again", "partition", slot.GetPartition(), "cause", err)
			}
			return refused
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slots, func(slot *gavelv1.Slot) bool { return slot == nil }), nil
}

func (w *writer) checkWinner(winner *gavelv1.Slot, byContent bool) error {
	if err := w.job.ctx.Err(); err != nil {
		return err
	}
	staged, err := w.staging.filesOf(winner)
	if err != nil {
		return err
	}
	files := make([]File, len(staged))
	for i, file := range staged {
		if there, err := file.isAt(file.source, byContent); err != nil {
			return err
		} else if !there {
			return fmt.Errorf("%w: %q is gone or altered", ErrOutputMissing, file.source)
		}
		files[i] = file.File
	}
	return w.reserveNames(files)
}

func (w *writer) reserveNames(files []File) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.names.add(files)
}

func (w *writer) attempt(ctx context.Context, task Task, worked func()) (packed []byte, err error) {
	task.Dir = w.staging.path(task.String())
	// Not MkdirAll: a deposed driver must not bring back a directory that was swept.
	if err := os.Mkdir(task.Dir, 0o777); absent(err) {
		return nil, Permanent(fmt.Errorf("the staging directory is gone: %w", err))
	} else if err != nil {
		return nil, err
	}
	made := w.attemptDirs.Changed()
	defer func() {
		if err != nil { // No Commit will be sent, so these can never win. The sweep gets what is left.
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

	var input string
	if w.output.Input != nil {
		input = w.output.Input(task.Partition)
	}
	files, err := flush(task, input)
	if err == nil {
		err = w.attemptDirs.Sync(string(w.staging), made)
	}
	if err != nil {
		return nil, err
	}
	if err := w.reserveNames(files); err != nil {
		return nil, Permanent(err)
	}
	return pack(manifest{Files: files}, string(w.staging), task.String()+".manifest")
}

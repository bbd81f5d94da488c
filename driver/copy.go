package driver

import (
	"context"
	"errors"
	"fmt"
	"math"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// copyStageAttempt is the stage attempt of every copy, so that no copy has the same name as a task's attempt.
const copyStageAttempt = math.MaxInt32

// Copy is one try at moving a shuffle output off a host that is leaving.
type Copy struct {
	// Attempt names the copy. It differs from every task's and every other copy's.
	Attempt
	Stage string
	// Original is the winner to copy, with its host and manifest. It is shared: do not change it.
	Original *gavelv1.Slot
	// Executor is on the host that gets the copy.
	Executor Executor
}

// CopyFunc copies a whole shuffle output to a place that only this copy uses, as a [TaskFunc] would write it, and returns a
// manifest that names the copy. It must leave the original in place, for readers that are fetching it. After an error, the
// copy is tried again for as long as the drain lasts. After a [Permanent] error, the output stays where it is, and the
// drain waits for it.
type CopyFunc func(ctx context.Context, c Copy) (manifest []byte, err error)

func (j *Job) isOwnCopy(slot *gavelv1.Slot) bool {
	return slot.GetAttempt().GetEpoch() == j.epoch && slot.GetAttempt().GetStageAttempt() == copyStageAttempt
}

// moveOutput returns nil once the original is no longer the winner, for whatever reason.
func (j *Job) moveOutput(copyOutput CopyFunc, c Copy, from string, to *Placement) error {
	defer to.Done()
	manifest, err := copyOutput(to.ctx, c)
	if to.ctx.Err() != nil { // It may have returned early, with half of the output.
		return context.Cause(to.ctx)
	} else if err != nil {
		return err
	}
	reply, err := j.client.MoveOutput(j.ctx, &gavelv1.MoveOutputRequest{
		Job: j.name, Stage: c.Stage, Partition: int32(c.Partition), Original: c.Original.GetAttempt(), Attempt: c.message(),
		Host: to.Host, HostGeneration: to.HostGeneration, Manifest: manifest,
	})
	switch {
	case err != nil:
		return Permanent(fmt.Errorf("recording the copy: %w", err))
	case reply.GetVerdict() == gavelv1.Verdict_VERDICT_GRANTED:
		j.moves.add(from, c.Stage, reply.GetSlot())
		j.logger.Debug("moved an output", "stage", c.Stage, "partition", c.Partition, "from", from, "to", to.Host)
	case reply.GetVerdict() == gavelv1.Verdict_VERDICT_FAILED && reply.GetSlot().GetCommitted():
		return errors.New("the host that got the copy has gone")
	}
	return nil
}

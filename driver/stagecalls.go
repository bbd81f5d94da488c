package driver

import (
	"fmt"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/publish"
)

// stageCalls implements publish.Stage.
type stageCalls struct {
	job   *Job
	stage Stage
}

func (s stageCalls) Confirm() error { return s.job.renew() }

func (s stageCalls) Seal(plan []byte) ([]byte, error) {
	j := s.job
	reply, err := j.client.SealStage(j.ctx, &gavelv1.SealStageRequest{Job: j.name, Epoch: j.epoch, Stage: s.stage.Name, Plan: plan})
	return reply.GetPlan(), err
}

func (s stageCalls) Winners() ([]publish.Winner, error) {
	found, err := s.job.read(s.stage)
	if err != nil {
		return nil, err
	} else if len(found.GetSlots()) != s.stage.Partitions {
		return nil, errStopped(s.stage.Name, found)
	}
	return winnersOf(found.GetSlots()), nil
}

func (s stageCalls) End(result []byte) error {
	j := s.job
	reply, err := j.client.EndStage(j.ctx, &gavelv1.EndStageRequest{Job: j.name, Epoch: j.epoch, Stage: s.stage.Name, Result: result})
	if err == nil && reply.GetState() != gavelv1.StageState_STAGE_STATE_PUBLISHED {
		return fmt.Errorf("%w: %q was aborted while it was being published", ErrStageStopped, s.stage.Name)
	}
	return err
}

func winnersOf(slots []*gavelv1.Slot) []publish.Winner {
	winners := make([]publish.Winner, len(slots))
	for i, slot := range slots {
		winners[i] = publish.Winner{Partition: int(slot.GetPartition()), Attempt: AttemptOf(slot).String(), Manifest: slot.GetManifest()}
	}
	return winners
}

package model

import (
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const maxConsecutiveStageAttempts = 4

// outputsOn lists the shuffle slots that were granted on a host. Beyond the docs: those that are only held count too.
func (s *state) outputsOn(host string) (outputs []place) {
	for at, slot := range s.slots {
		if s.stages[at.stage].shape.shuffle && hostName(slot.host) == host {
			outputs = append(outputs, at)
		}
	}
	return outputs
}

func (s *state) discardOutputsOn(host string) {
	for _, at := range s.outputsOn(host) {
		s.loseOutput(at)
	}
}

func (s *state) reportFetchFailure(r *gavelv1.ReportFetchFailureRequest) proto.Message {
	output := task{place{r.GetSourceStage(), r.GetPartition()}, attemptOf(r.GetAttempt())}
	switch {
	case s.stages[r.GetStage()].state != open || s.stages[output.stage].state != open:
		return refuse(gavelv1.ErrorReason_ERROR_REASON_STAGE_NOT_OPEN)
	case !s.stages[output.stage].shape.shuffle:
		return refuse(gavelv1.ErrorReason_ERROR_REASON_STAGE_NOT_SHUFFLE)
	case s.hasWon(output):
		s.discardOutputsOn(hostName(s.slots[output.place].host))
	}
	reader := reading{r.GetStage(), r.GetStageAttempt()}
	if !s.failed[output].planned && reader.stageAttempt >= s.countsFrom[reader.stage] {
		s.counted.put(reader, true)
	}
	reply := &gavelv1.ReportFetchFailureResponse{}
	for other := range s.counted {
		if other.stage == reader.stage {
			reply.Failures++
		}
	}
	reply.Exhausted = reply.GetFailures() >= maxConsecutiveStageAttempts
	return reply
}

// clearFetchFailures is for a reader that is complete. Beyond the docs: late reports, of attempts up to the last that
// counted, never count again.
func (s *state) clearFetchFailures(stage string) {
	for reader := range s.counted {
		if reader.stage == stage {
			s.counted.drop(reader)
			s.countsFrom.put(stage, max(s.countsFrom[stage], reader.stageAttempt+1))
		}
	}
}

// Package model says what one job and its hosts may answer, for Porcupine. It is written from the design and the API's
// docs, and shares no code with package fsm. A rule marked "Beyond the docs" was learned from the server's replies.
//
// It relies on these promises of a workload:
//   - The ops of one key name one job, and hosts that no other key names. The job's only setting is drainGrace.
//   - A call carries only an epoch or a drain id that an earlier reply of its key gave.
//   - Some other job has a live lease and releases no host, so that no drain ends by itself.
//   - A recorded list is whole: all of a stage's slots, or all of the key's hosts that it asked for.
//   - A recorded waiting_for has no job but the key's.
//   - Below feature level 2, no call is of that level, and no reply shows a drain while the job has no driver.
package model

import (
	"fmt"

	"github.com/anishathalye/porcupine"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// New returns the model of one key. It takes what [Operations] gives.
func New() porcupine.Model {
	model := porcupine.NondeterministicModel{
		Init:                      func() []any { return []any{state{}} },
		Step:                      step,
		Equal:                     func(a, b any) bool { return a.(state).equal(b.(state)) },
		DescribeOperation:         describeOperation,
		DescribeState:             func(s any) string { return s.(state).String() },
		DescribeOperationMetadata: describeOrigin,
	}
	return model.ToModel()
}

func step(current, operation, output any) (next []any) {
	s := current.(state)
	if s.ended || operation == (end{}) {
		return []any{state{ended: true}}
	} else if epoch, ok := operation.(attendance); ok {
		s.job.attended = s.job.attended || s.job.isCurrent(uint64(epoch))
		return []any{s}
	}
	in := operation.(*input)
	seen, _ := output.(proto.Message)
	for _, before := range s.mayBecome(in) {
		for c := range readings(in, seen) {
			after := before
			want := after.apply(c)
			switch {
			case before.hasDueBy(c.now.from):
				// The reply dates the call past a deadline that this state has yet to meet.
			case seen != nil:
				if after.learn(in.request, want, seen); proto.Equal(want, seen) {
					next = append(next, after)
				}
			case !after.equal(before) && !after.equal(s):
				// An unknown call that would change nothing can as well wait for the end. Trying it here doubles the search.
				next = append(next, after)
			}
		}
	}
	return next
}

// epochOf gives the epoch that a request must have current, if there is one.
func epochOf(request proto.Message) (epoch uint64, fences bool) {
	switch r := request.(type) {
	case *gavelv1.ExcludeHostRequest:
		return r.GetEpoch(), r.GetEpoch() != 0
	case *gavelv1.IncludeHostRequest:
		return r.GetEpoch(), r.GetEpoch() != 0
	case interface{ GetEpoch() uint64 }:
		return r.GetEpoch(), true
	default:
		return 0, false
	}
}

// apply returns the response or the refusal. Numbers that no reply has shown yet are zero in it.
func (s *state) apply(c *call) proto.Message {
	request := c.request
	if epoch, fences := epochOf(request); fences && !s.job.isCurrent(epoch) {
		return refuse(gavelv1.ErrorReason_ERROR_REASON_FENCED)
	}
	switch r := request.(type) {
	case *gavelv1.AcquireJobRequest:
		return s.acquireJob(r, c)
	case *gavelv1.RenewJobRequest:
		return s.renewJob()
	case *gavelv1.AttendJobRequest:
		return &gavelv1.AttendJobResponse{}
	case *gavelv1.ReleaseJobRequest:
		return s.releaseJob(c)
	case *gavelv1.FinishJobRequest:
		return s.finishJob(r)
	case *gavelv1.DeleteJobRequest:
		return s.deleteJob(r)
	case *gavelv1.GetJobRequest:
		return s.getJob()
	case *gavelv1.StartStageRequest:
		return s.startStage(r)
	case *gavelv1.SealStageRequest:
		return s.sealStage(r)
	case *gavelv1.EndStageRequest:
		return s.endStage(r)
	case *gavelv1.AbortStageRequest:
		return s.abortStage(r)
	case *gavelv1.GetStageRequest:
		return s.getStage(r)
	case *gavelv1.CanCommitRequest:
		return s.canCommit(r)
	case *gavelv1.CommitRequest:
		return s.commit(r)
	case *gavelv1.TaskCompletedRequest:
		return s.taskCompleted(r)
	case *gavelv1.DiscardOutputRequest:
		return s.discardOutput(r)
	case *gavelv1.MoveOutputRequest:
		return s.moveOutput(r)
	case *gavelv1.DecommissionHostRequest:
		return s.decommissionHost(r, c)
	case *gavelv1.RecommissionHostRequest:
		return s.recommissionHost(r, c)
	case *gavelv1.ReleaseHostRequest:
		return s.releaseHost(r, c)
	case *gavelv1.ExcludeHostRequest:
		return s.excludeHost(r, c)
	case *gavelv1.IncludeHostRequest:
		return s.includeHost(r, c)
	case *gavelv1.ListHostsRequest:
		return s.listHosts(r, c)
	case *gavelv1.ReportFetchFailureRequest:
		return s.reportFetchFailure(r)
	default:
		// No reply equals this one.
		return &gavelv1.Error{Message: fmt.Sprintf("the model has no rule for %T", request)}
	}
}

func refuse(reason gavelv1.ErrorReason) *gavelv1.Error {
	return &gavelv1.Error{Reason: reason}
}

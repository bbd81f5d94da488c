// Package model says what one job and its hosts may answer, for Porcupine. It is written from the design and the API's
// docs, and shares no code with package fsm. A rule marked "Beyond the docs" was learned from the server's replies.
//
// It relies on these promises of a workload:
//   - The ops of one key name one job, with default settings, and hosts that no other key names.
//   - A call carries only an epoch that an earlier reply of its key gave.
//   - A notice's timeout is zero or never, and the same in all notices of its source. So no outcome depends on a date.
//   - Some other job has a live lease and releases no host, so that no drain ends by itself.
//   - A recorded list is whole: all of a stage's slots, or all of the key's hosts.
package model

import (
	"fmt"

	"github.com/anishathalye/porcupine"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/wire"
	"github.com/gavel/gavel/jepsen/internal/history"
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

// end is an operation after all replies. A call with an unknown outcome that is ordered after it never took effect.
type end struct{}

// Operations prepares the ops of one key. It drops those that can have had no effect and gave no answer.
func Operations(ops []history.Op) (operations []porcupine.Operation) {
	var last int64
	for _, op := range ops {
		last = max(last, int64(op.End))
	}
	for i, op := range ops {
		operation := porcupine.Operation{ClientId: op.Client, Input: wire.Unwrap(op.Call), Call: int64(op.Start), Metadata: &ops[i]}
		switch {
		case op.Result != nil:
			operation.Output, operation.Return = modelled(wire.Unwrap(op.Result)), int64(op.End)
		case op.Writes() && !op.NeverSent:
			operation.Return = last + 3
		default:
			continue
		}
		operations = append(operations, operation)
	}
	separateRows(operations)
	return append(operations, porcupine.Operation{Input: end{}, Call: last + 1, Return: last + 2})
}

func step(current, input, output any) (next []any) {
	s := current.(state)
	if s.ended || input == (end{}) {
		return []any{state{ended: true}}
	}
	request := input.(proto.Message)
	for _, before := range s.mayBecome() {
		after := before
		want := after.apply(request)
		if seen, answered := output.(proto.Message); answered {
			if after.learn(request, want, seen); proto.Equal(want, seen) {
				next = append(next, after)
			}
		} else if !after.equal(before) && !after.equal(s) {
			// An unknown call that would change nothing can as well wait for the end. Trying it here doubles the search.
			next = append(next, after)
		}
	}
	return next
}

// apply returns the response or the refusal. Numbers that no reply has shown yet are zero in it.
func (s *state) apply(request proto.Message) proto.Message {
	if r, ok := request.(interface{ GetEpoch() uint64 }); ok && !s.job.isCurrent(r.GetEpoch()) {
		return refuse(gavelv1.ErrorReason_ERROR_REASON_FENCED)
	}
	switch r := request.(type) {
	case *gavelv1.AcquireJobRequest:
		return s.acquireJob(r)
	case *gavelv1.RenewJobRequest:
		return s.renewJob()
	case *gavelv1.ReleaseJobRequest:
		return s.releaseJob()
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
	case *gavelv1.DecommissionHostRequest:
		return s.decommissionHost(r)
	case *gavelv1.RecommissionHostRequest:
		return s.recommissionHost(r)
	case *gavelv1.ListHostsRequest:
		return s.listHosts()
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

package model

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/jepsen/internal/history"
)

// modelled returns a reply without what the model leaves out: messages, revisions, settings, agents, the feature
// level and a job's dates.
func modelled(reply proto.Message, hostDetails bool) proto.Message {
	switch r := reply.(type) {
	case *gavelv1.Error:
		return refuse(r.GetReason())
	case *gavelv1.AcquireJobResponse:
		r = proto.CloneOf(r)
		r.FeatureLevel = 0
		return r
	case *gavelv1.GetJobResponse:
		r = proto.CloneOf(r)
		r.Job, r.Ttl, r.Settings, r.CreatedAt, r.FinishedAt, r.Revision = "", nil, nil, nil, nil, 0
		r.Output, r.LeaseChangedAt, r.WaitingFor, r.WaitingSince, r.Failure = "", nil, "", nil, "" // These are for people.
		return r
	case *gavelv1.GetStageResponse:
		r = proto.CloneOf(r)
		r.Revision = 0
		return r
	case *gavelv1.ListHostsResponse:
		list := &gavelv1.ListHostsResponse{}
		for _, h := range proto.CloneOf(r).GetHosts() {
			if normalize(h, hostDetails); !untouched(h) {
				list.Hosts = append(list.Hosts, h)
			}
		}
		return list
	case interface{ GetHost() *gavelv1.Host }:
		reply = proto.Clone(reply)
		if h := history.Hosts(reply)[0]; h != nil {
			normalize(h, hostDetails)
		}
		return reply
	default:
		return reply
	}
}

// normalize puts a host in the form in which it is compared.
func normalize(h *gavelv1.Host, details bool) {
	h.Revision, h.AgentState = 0, gavelv1.AgentState_AGENT_STATE_UNSPECIFIED
	// The docs promise no order.
	slices.SortFunc(h.GetExclusions(), func(a, b *gavelv1.Exclusion) int {
		return cmp.Or(cmp.Compare(a.GetCause(), b.GetCause()), cmp.Compare(a.GetExecutor(), b.GetExecutor()))
	})
	for _, wait := range h.GetWaitingFor() {
		wait.Job = ""
	}
	if !details {
		h.Deadline, h.Schedulable, h.Exclusions, h.DrainId, h.WaitingFor = nil, false, nil, 0, nil
		for _, n := range h.GetNotices() {
			n.Reason, n.StartedAt, n.Deadline = "", nil, nil
		}
	}
}

// learn takes epochs and tokens from the first reply that shows them, into the state and into want. All jobs draw on the
// same counters, so the model cannot predict them.
func (s *state) learn(request, want, seen proto.Message) {
	switch w := want.(type) {
	case *gavelv1.AcquireJobResponse:
		w.Epoch, w.RunId = s.job.learn(seen)
	case *gavelv1.GetJobResponse:
		w.Epoch, w.RunId = s.job.learn(seen)
	}
	shown := history.Slots(seen)
	for i, w := range history.Slots(want) {
		if w.GetAttempt() != nil && w.GetFencingToken() == 0 && i < len(shown) {
			w.FencingToken = max(shown[i].GetFencingToken(), 1)
			at := place{request.(interface{ GetStage() string }).GetStage(), w.GetPartition()}
			slot := s.slots[at]
			slot.token = w.GetFencingToken()
			s.slots.put(at, slot)
		}
	}
}

// learn takes the nearest numbers that the rules allow, so that wrong ones do not match.
func (j *job) learn(seen proto.Message) (epoch, runID uint64) {
	r, ok := seen.(interface {
		GetEpoch() uint64
		GetRunId() uint64
	})
	if !ok || j.epoch != 0 {
		return j.epoch, j.runID
	}
	if j.runID == 0 && j.takenOver {
		j.runID = max(r.GetRunId(), j.floor+1)
		j.floor = j.runID
	}
	j.epoch = max(r.GetEpoch(), j.floor+1)
	if j.floor = j.epoch; j.runID == 0 {
		j.runID = j.epoch
	}
	return j.epoch, j.runID
}

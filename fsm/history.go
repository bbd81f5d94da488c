package fsm

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

// history is the latest events of a job or a host. Each group of events has a limit of its own, so that a thousand
// failed attempts do not push out the one takeover. Events' messages are not stored but made on each read, so they can be reworded.
type history struct {
	// A group's events are only dropped from the front and added at the end, so a snapshot can share them.
	groups   [eventGroups][]*gavelv1.Event
	recorded uint64
	bytes    int64
}

type eventGroup int

const (
	// mainEvents are a job's drivers and outcome, and a host's notices and states.
	mainEvents eventGroup = iota
	stageEvents
	failureEvents
	noteEvents
	releaseEvents
	barEvents
	agentEvents
	eventGroups
)

// keptEvents decides what the state holds, so it is part of the log's format, as are the groups.
func (g eventGroup) keptEvents() int {
	return [...]int{mainEvents: 50, stageEvents: 100, failureEvents: 100, noteEvents: 50, releaseEvents: 10, barEvents: 20, agentEvents: 20}[g]
}

func groupOf(kind gavelv1.EventKind) eventGroup {
	switch kind {
	case gavelv1.EventKind_EVENT_KIND_STAGE_STARTED, gavelv1.EventKind_EVENT_KIND_STAGE_RESUMED, gavelv1.EventKind_EVENT_KIND_STAGE_RESET,
		gavelv1.EventKind_EVENT_KIND_STAGE_SEALED, gavelv1.EventKind_EVENT_KIND_STAGE_PUBLISHED, gavelv1.EventKind_EVENT_KIND_STAGE_ENDED,
		gavelv1.EventKind_EVENT_KIND_STAGE_ABORTED:
		return stageEvents
	case gavelv1.EventKind_EVENT_KIND_ATTEMPT_FAILED, gavelv1.EventKind_EVENT_KIND_OUTPUT_DISCARDED, gavelv1.EventKind_EVENT_KIND_FETCH_FAILED,
		gavelv1.EventKind_EVENT_KIND_OUTPUTS_LOST:
		return failureEvents
	case gavelv1.EventKind_EVENT_KIND_NOTE:
		return noteEvents
	case gavelv1.EventKind_EVENT_KIND_HOST_RELEASED:
		return releaseEvents
	case gavelv1.EventKind_EVENT_KIND_BAR_ADDED, gavelv1.EventKind_EVENT_KIND_BAR_LIFTED:
		return barEvents
	case gavelv1.EventKind_EVENT_KIND_AGENT_ALIVE, gavelv1.EventKind_EVENT_KIND_AGENT_STOPPED, gavelv1.EventKind_EVENT_KIND_AGENT_SILENT,
		gavelv1.EventKind_EVENT_KIND_AGENT_DEAD:
		return agentEvents
	default:
		return mainEvents
	}
}

func (s *State) recordOfJob(j *job, kind gavelv1.EventKind, e *gavelv1.Event) {
	e.Epoch = j.epoch
	s.record(&j.history, kind, e)
}

func (s *State) recordOfHost(h *host, kind gavelv1.EventKind, e *gavelv1.Event) {
	s.record(&h.history, kind, e)
}

// record never fails. Once the state is at its quota, each new event replaces the oldest in its group.
func (s *State) record(h *history, kind gavelv1.EventKind, e *gavelv1.Event) {
	if s.atFirstLevel() {
		return
	}
	group := groupOf(kind)
	if events := h.groups[group]; len(events) >= group.keptEvents() || len(events) > 0 && s.bytes >= s.quota {
		s.recharge(&h.bytes, h.bytes-eventSize(events[0]))
		h.groups[group] = events[1:]
	}
	e.Sequence, e.At, e.Kind = h.recorded+1, timestamppb.New(time.Unix(0, s.now)), kind
	s.appendEvent(h, e)
}

func (s *State) appendEvent(h *history, e *gavelv1.Event) {
	group := groupOf(e.GetKind())
	h.groups[group], h.recorded = append(h.groups[group], e), e.GetSequence()
	s.recharge(&h.bytes, h.bytes+eventSize(e))
}

func (h *history) inOrder() []*gavelv1.Event {
	events := slices.Concat(h.groups[:]...)
	slices.SortFunc(events, func(a, b *gavelv1.Event) int { return cmp.Compare(a.GetSequence(), b.GetSequence()) })
	return events
}

func (s *State) getHistory(r *gavelv1.GetHistoryRequest) (*gavelv1.GetHistoryResponse, *gavelv1.Error) {
	var found *history
	if r.GetJob() != "" {
		j, err := s.findJob(r.GetJob())
		if err != nil {
			return nil, err
		}
		found = &j.history
	} else if h := s.findHost(r.GetHost()); h != nil {
		found = &h.history
	} else {
		return nil, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_HOST_NOT_FOUND, "there is no host %q", r.GetHost())
	}
	m := &gavelv1.GetHistoryResponse{Events: found.inOrder()}
	for i, stored := range m.Events {
		m.Events[i] = proto.CloneOf(stored)
		m.Events[i].Message = sentenceOf(stored)
	}
	m.Dropped = found.recorded - uint64(len(m.Events))
	return m, nil
}

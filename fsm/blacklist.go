package fsm

import (
	"cmp"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

const defaultJobBarTimeout = time.Hour

// optionalJob finds the job that a call names, and checks its epoch if one is given. It returns nil if no job is named.
func (s *State) optionalJob(name string, epoch uint64) (*job, *gavelv1.Error) {
	switch {
	case epoch != 0:
		return s.currentJob(name, epoch)
	case name != "":
		return s.findJob(name)
	}
	return nil, nil
}

func (s *State) excludeHost(entry *Entry, r *gavelv1.ExcludeHostRequest) (*gavelv1.ExcludeHostResponse, *gavelv1.Error) {
	j, err := s.optionalJob(r.GetJob(), r.GetEpoch())
	if err != nil {
		return nil, err
	} else if j != nil && j.finished() {
		return nil, j.errFinished()
	}
	if err := s.checkRoomForBar(entry, r); err != nil {
		return nil, err
	}
	h, key := s.mention(r.GetHost()), pairKey(r.GetExecutor(), r.GetJob())
	bar := &storedv1.Bar{Job: r.GetJob(), Executor: r.GetExecutor(), Reason: r.GetReason(), StartedUnixNanos: s.now}
	old, exists := h.blacklist.Get(key)
	if exists {
		bar.StartedUnixNanos = old.GetStartedUnixNanos()
	}
	timeout := time.Duration(-1)
	if j != nil {
		timeout = defaultJobBarTimeout
		j.excludedHosts.Insert(h.name)
	}
	bar.DeadlineUnixNanos = after(bar.GetStartedUnixNanos(), protocol.DurationOr(r.GetTimeout(), timeout))
	// A job's bar is never extended.
	if !exists || j == nil && (old.GetDeadlineUnixNanos() != bar.GetDeadlineUnixNanos() || old.GetReason() != bar.GetReason()) {
		h.blacklist.Set(key, bar)
		s.recordOfHost(h, gavelv1.EventKind_EVENT_KIND_BAR_ADDED, &gavelv1.Event{
			Job: bar.GetJob(), Executor: bar.GetExecutor(), Text: bar.GetReason(), Deadline: timestamp(bar.GetDeadlineUnixNanos()),
		})
		s.hostChanged(h)
	}
	return &gavelv1.ExcludeHostResponse{Host: s.describeHost(h, j, false)}, nil
}

// checkRoomForBar counts jobs' bars apart from operators', so that no job can keep an operator from excluding a host.
func (s *State) checkRoomForBar(entry *Entry, r *gavelv1.ExcludeHostRequest) *gavelv1.Error {
	h, ofJob, alike := s.peek(r.GetHost()), r.GetJob() != "", 0
	if _, exists := h.blacklist.Get(pairKey(r.GetExecutor(), r.GetJob())); exists {
		return nil
	}
	for _, bar := range h.blacklist.Scan {
		if ofJob == (bar.GetJob() != "") {
			alike++
		}
	}
	if alike >= MaxBars {
		return pastLimit("host %q has %d bars, which is the limit", h.name, MaxBars)
	} else if ofJob {
		return cmp.Or(s.checkQuota(entry), s.checkRoomFor(h.name))
	}
	return s.checkRoomFor(h.name)
}

func (s *State) includeHost(entry *Entry, r *gavelv1.IncludeHostRequest) (*gavelv1.IncludeHostResponse, *gavelv1.Error) {
	j, err := s.optionalJob(r.GetJob(), r.GetEpoch())
	if err != nil {
		return nil, err
	}
	h := s.mentionIfRoom(entry, r.GetHost())
	if s.liftBars(h, func(bar *storedv1.Bar) bool {
		return bar.GetJob() == r.GetJob() && bar.GetExecutor() == r.GetExecutor()
	}) {
		s.hostChanged(h)
	}
	return &gavelv1.IncludeHostResponse{Host: s.describeHost(h, j, false)}, nil
}

func (s *State) liftBars(h *host, which func(*storedv1.Bar) bool) (changed bool) {
	for _, bar := range h.blacklist.Values() {
		if which(bar) {
			h.blacklist.Delete(pairKey(bar.GetExecutor(), bar.GetJob()))
			s.recordOfHost(h, gavelv1.EventKind_EVENT_KIND_BAR_LIFTED, &gavelv1.Event{Job: bar.GetJob(), Executor: bar.GetExecutor()})
			changed = true
		}
	}
	return changed
}

// liftExpiredBars leaves a bar in place at exactly its deadline, as Spark does.
func (s *State) liftExpiredBars(h *host) {
	s.liftBars(h, func(bar *storedv1.Bar) bool { return bar.GetDeadlineUnixNanos() < s.now })
}

func (s *State) liftBarsOf(j *job) {
	for name := range j.excludedHosts.Scan {
		if h := s.findHost(name); h != nil && s.liftBars(h, func(bar *storedv1.Bar) bool { return bar.GetJob() == j.name }) {
			s.hostChanged(h)
		}
	}
	j.excludedHosts.Clear()
}

// exclusions is the blacklist as a job sees it. With a nil job it lists every job's own bars, but they do not make the
// host unschedulable.
func (s *State) exclusions(h *host, j *job) (all []*gavelv1.Exclusion, schedulable bool) {
	switch {
	case h.gone():
		all = append(all, &gavelv1.Exclusion{Cause: gavelv1.ExclusionCause_EXCLUSION_CAUSE_GONE})
	case h.state == decommissioning && s.drainBlacklists(h, j):
		cause := &gavelv1.Exclusion{Cause: gavelv1.ExclusionCause_EXCLUSION_CAUSE_DECOMMISSIONING}
		if j != nil {
			cause.Deadline = timestamp(h.drain.blacklistEnd(j))
		}
		all = append(all, cause)
	}
	if !h.gone() && h.agent.GetState() == gavelv1.AgentState_AGENT_STATE_SILENT {
		all = append(all, &gavelv1.Exclusion{Cause: gavelv1.ExclusionCause_EXCLUSION_CAUSE_SILENT})
	}
	schedulable = len(all) == 0
	for _, bar := range h.blacklist.Scan {
		cause, applies := gavelv1.ExclusionCause_EXCLUSION_CAUSE_OPERATOR, true
		if bar.GetJob() != "" {
			cause, applies = gavelv1.ExclusionCause_EXCLUSION_CAUSE_JOB, j != nil && j.name == bar.GetJob()
		}
		if applies && bar.GetExecutor() == "" {
			schedulable = false
		}
		if applies || j == nil {
			all = append(all, &gavelv1.Exclusion{
				Cause: cause, Job: bar.GetJob(), Executor: bar.GetExecutor(), Reason: bar.GetReason(), Deadline: timestamp(bar.GetDeadlineUnixNanos()),
			})
		}
	}
	return all, schedulable
}

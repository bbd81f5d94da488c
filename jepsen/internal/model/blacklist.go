package model

import (
	"time"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const (
	causeDecommissioning = gavelv1.ExclusionCause_EXCLUSION_CAUSE_DECOMMISSIONING

	defaultJobExclusionTimeout      = time.Hour
	blacklistDecommissioningTimeout = time.Hour
)

func (of scope) cause() gavelv1.ExclusionCause {
	if of.job == "" {
		return gavelv1.ExclusionCause_EXCLUSION_CAUSE_OPERATOR
	}
	return gavelv1.ExclusionCause_EXCLUSION_CAUSE_JOB
}

// expiry is the first date without the exclusion. Beyond the docs: it still stands at exactly its deadline.
func (e exclusion) expiry() span {
	return e.deadline().plus(time.Nanosecond)
}

func (s *state) excludeHost(r *gavelv1.ExcludeHostRequest, c *call) proto.Message {
	of := scope{hostName(r.GetHost()), r.GetJob(), r.GetExecutor()}
	e := exclusion{r.GetReason(), timer{timeout: timeoutOr(r.GetTimeout(), forever)}}
	if of.job != "" {
		e.timeout = timeoutOr(r.GetTimeout(), defaultJobExclusionTimeout)
	}
	switch old, exists := s.exclusions[of]; {
	case of.job != "" && !s.job.exists():
		return refuse(gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND)
	case of.job != "" && s.job.finished():
		return refuse(gavelv1.ErrorReason_ERROR_REASON_JOB_FINISHED)
	case !exists:
		c.now = c.now.narrow(shownExclusion(c.shownHost(of.host), of.cause(), of.executor).GetDeadline(), e.timeout)
		e.start = c.now
		s.exclusions.put(of, e)
	case of.job == "": // A job's exclusion is never changed.
		if e.start = old.start; e.timeout != old.timeout && c.reached(e.expiry()) {
			s.exclusions.drop(of)
		} else {
			s.exclusions.put(of, e)
		}
	}
	return &gavelv1.ExcludeHostResponse{Host: s.showHost(of.host, of.job, c)}
}

func (s *state) includeHost(r *gavelv1.IncludeHostRequest, c *call) proto.Message {
	of := scope{hostName(r.GetHost()), r.GetJob(), r.GetExecutor()}
	if of.job != "" && !s.job.exists() {
		return refuse(gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND)
	}
	s.exclusions.drop(of)
	return &gavelv1.IncludeHostResponse{Host: s.showHost(of.host, of.job, c)}
}

func (s *state) endJobExclusions() {
	s.exclusions.dropIf(func(of scope, _ exclusion) bool { return of.job != "" })
}

// showBlacklist gives the view of the key's job, or, if no job is given, the view of all jobs.
func (s *state) showBlacklist(name, job string) (all []*gavelv1.Exclusion, schedulable bool) {
	switch state, d := s.hostState(name), s.hosts[name].drain; {
	case state == decommissioned:
		all = append(all, &gavelv1.Exclusion{Cause: gavelv1.ExclusionCause_EXCLUSION_CAUSE_GONE})
	case state == decommissioning && job == "":
		all = append(all, &gavelv1.Exclusion{Cause: causeDecommissioning})
	case state == decommissioning && !d.blacklistOver:
		all = append(all, &gavelv1.Exclusion{Cause: causeDecommissioning, Deadline: d.start.from.plus(blacklistDecommissioningTimeout).timestamp()})
	}
	schedulable = len(all) == 0
	for of, e := range s.exclusions {
		if of.host == name {
			all = append(all, &gavelv1.Exclusion{Cause: of.cause(), Job: of.job, Executor: of.executor, Reason: e.reason, Deadline: e.deadline().from.timestamp()})
			schedulable = schedulable && (of.executor != "" || of.job != "" && of.job != job)
		}
	}
	return all, schedulable
}

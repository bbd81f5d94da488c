package driver

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// ExcludeOnFailure keeps tasks away from executors and hosts where they fail, by Spark's rules. An exclusion begins when a
// count reaches its limit. Zero means Spark's default, which is given below in parentheses. Only a task's own failures
// count: not a kill, a failed fetch or a lost executor.
type ExcludeOnFailure struct {
	// How many failed attempts of one task exclude that task from an executor (1), and from a host (2).
	TaskAttemptsPerExecutor, TaskAttemptsPerHost int
	// How many different failed tasks exclude an executor (2), and how many excluded executors exclude their host (2), for
	// the rest of the stage attempt.
	StageTasksPerExecutor, StageExecutorsPerHost int
	// The same for the whole job (2 and 2), counting only the failures in stage attempts that went on to succeed. The
	// servers store these exclusions as bars, so the next driver inherits them.
	JobTasksPerExecutor, JobExecutorsPerHost int
	// Timeout is how long a job's bar lasts, and how long a failure counts towards one. The default is an hour.
	Timeout time.Duration
	// FetchFailure lets one failed fetch exclude, for the whole job, the host that served the output.
	FetchFailure bool
}

func (x *ExcludeOnFailure) withDefaults() (*ExcludeOnFailure, error) {
	if x == nil {
		return nil, nil
	}
	filled := *x
	filled.TaskAttemptsPerExecutor, filled.Timeout = cmp.Or(x.TaskAttemptsPerExecutor, 1), cmp.Or(x.Timeout, time.Hour)
	least := filled.TaskAttemptsPerExecutor
	for _, limit := range []*int{
		&filled.TaskAttemptsPerHost, &filled.StageTasksPerExecutor, &filled.StageExecutorsPerHost, &filled.JobTasksPerExecutor, &filled.JobExecutorsPerHost,
	} {
		*limit = cmp.Or(*limit, 2)
		least = min(least, *limit)
	}
	if least < 0 || filled.Timeout < 0 {
		return nil, errors.New("the numbers in ExcludeOnFailure cannot be negative")
	}
	return &filled, nil
}

// stageFailures counts the failures in one stage attempt, by host, executor and partition.
type stageFailures map[string]map[Executor]map[int]tally

type tally struct {
	count int
	last  time.Time
}

func (f stageFailures) add(e Executor, partition int, now time.Time) {
	if f[e.Host] == nil {
		f[e.Host] = map[Executor]map[int]tally{}
	}
	if f[e.Host][e] == nil {
		f[e.Host][e] = map[int]tally{}
	}
	f[e.Host][e][partition] = tally{count: f[e.Host][e][partition].count + 1, last: now}
}

func (f stageFailures) objection(limits *ExcludeOnFailure, e Executor, partition int) objection {
	if limits == nil {
		return none
	}
	var attemptsOnHost, excludedExecutors int
	for _, tasks := range f[e.Host] {
		if attemptsOnHost += tasks[partition].count; len(tasks) >= limits.StageTasksPerExecutor {
			excludedExecutors++
		}
	}
	switch tasks := f[e.Host][e]; {
	case len(tasks) >= limits.StageTasksPerExecutor || excludedExecutors >= limits.StageExecutorsPerHost:
		return stageFailedThere
	case tasks[partition].count >= limits.TaskAttemptsPerExecutor || attemptsOnHost >= limits.TaskAttemptsPerHost:
		return taskWasThere
	}
	return none
}

// jobFailures has the time of each distinct task's failure on each executor.
type jobFailures map[Executor][]time.Time

// add counts the failures of a stage attempt that succeeded, and returns the executors that have reached the limit.
func (f jobFailures) add(limits *ExcludeOnFailure, stage stageFailures, now time.Time) (reached []Executor) {
	for _, executors := range stage {
		for e, tasks := range executors {
			for failed := range maps.Values(tasks) {
				f[e] = append(f[e], failed.last)
			}
			f[e] = slices.DeleteFunc(f[e], func(at time.Time) bool { return now.Sub(at) > limits.Timeout })
			if len(f[e]) >= limits.JobTasksPerExecutor {
				reached = append(reached, e)
				delete(f, e)
			}
		}
	}
	slices.SortFunc(reached, func(a, b Executor) int { return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.ID, b.ID)) })
	return reached
}

// stageSucceeded counts a successful stage attempt's failures against the job's limits, and stores any bars that result.
func (h *Hosts) stageSucceeded(failures stageFailures) {
	limits := h.job.excludeOnFailure
	if limits == nil {
		return
	}
	h.mu.Lock()
	reached := h.failures.add(limits, failures, time.Now())
	h.mu.Unlock()
	for _, e := range reached {
		h.exclude(e, fmt.Sprintf("%d or more tasks failed there", limits.JobTasksPerExecutor))
		bars := slices.DeleteFunc(h.exclusionsOf(e.Host), func(x *gavelv1.Exclusion) bool { return x.GetJob() == "" || x.GetExecutor() == "" })
		if len(bars) >= limits.JobExecutorsPerHost {
			h.exclude(Executor{Host: e.Host}, fmt.Sprintf("%d of its executors are excluded", len(bars)))
		}
	}
}

func (h *Hosts) exclusionsOf(name string) []*gavelv1.Exclusion {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.byName[name].GetExclusions())
}

// exclude stores a bar for this job on an executor or, if the target has no ID, on a host. It does nothing if the job would
// have no usable executor left. A bar only saves work, so a failure to store it does not fail the stage.
func (h *Hosts) exclude(target Executor, reason string) {
	h.excluding <- struct{}{}
	defer func() { <-h.excluding }()
	h.mu.Lock()
	othersLeft := slices.ContainsFunc(h.executors, func(e *executor) bool {
		return (h.resolve(e.Host) != h.resolve(target.Host) || target.ID != "" && e.ID != target.ID) && e.slots > 0 && h.objection(e.Executor) == none
	})
	h.mu.Unlock()
	j := h.job
	logger := j.logger.With("host", target.Host, "executor", target.ID, "reason", reason)
	if !othersLeft {
		logger.Warn("not excluding the job's last usable executor or host")
		return
	}
	reply, err := j.client.ExcludeHost(j.ctx, &gavelv1.ExcludeHostRequest{
		Host: target.Host, Executor: target.ID, Job: j.name, Epoch: j.epoch, Timeout: durationpb.New(j.excludeOnFailure.Timeout), Reason: reason,
	})
	if err != nil {
		logger.Warn("cannot store the exclusion", "error", err)
		return
	}
	logger.Warn("excluded for the job")
	h.learn(reply.GetHost())
}

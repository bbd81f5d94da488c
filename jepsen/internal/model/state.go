package model

import (
	"cmp"
	"maps"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// state is a value: a copy can change without touching the original.
type state struct {
	job job
	// retired has the drivers that released the job or were replaced.
	retired table[string, bool]
	stages  table[string, stage]
	// slots has those that are not free.
	slots  table[place, slot]
	failed table[task, failure]
	// counted has the readers' attempts whose fetch failures count. countsFrom has each reader's first attempt that may.
	counted    table[reading, bool]
	countsFrom table[string, int32]

	hosts      table[string, host]
	notices    table[source, notice]
	withdrawn  table[noticeID, bool]
	exclusions table[scope, exclusion]

	ended bool
}

func (s state) equal(o state) bool {
	return s.job == o.job && s.ended == o.ended && maps.Equal(s.slots, o.slots) && maps.Equal(s.failed, o.failed) &&
		maps.Equal(s.stages, o.stages) && maps.Equal(s.retired, o.retired) &&
		maps.Equal(s.counted, o.counted) && maps.Equal(s.countsFrom, o.countsFrom) &&
		maps.Equal(s.hosts, o.hosts) && maps.Equal(s.notices, o.notices) && maps.Equal(s.withdrawn, o.withdrawn) &&
		maps.Equal(s.exclusions, o.exclusions)
}

type job struct {
	// driver is empty if there is no such job.
	driver string
	// epoch and runID are zero until a reply shows them. floor is the last epoch that one showed.
	epoch, runID, floor uint64
	takenOver           bool
	lease               gavelv1.LeaseState
	ttl                 time.Duration
	outcome             gavelv1.Outcome
	// attended means that this epoch's driver has sent AttendJob.
	attended bool
	// acquiredAfter is a date no later than that of this epoch's first AcquireJob.
	acquiredAfter date
	drainGrace    time.Duration
	grace         grace
}

type stage struct {
	state gavelv1.StageState
	shape shape
	// started is the latest start. Attempts from before resetAt are fenced.
	started, resetAt start
	// committedAtStop outlives the slots.
	committedAtStop           int32
	plan, result, abortReason string
}

type shape struct {
	partitions  int32
	fingerprint string
	shuffle     bool
}

type start struct {
	epoch        uint64
	stageAttempt int32
}

func (a start) before(b start) bool {
	return cmp.Or(cmp.Compare(a.epoch, b.epoch), cmp.Compare(a.stageAttempt, b.stageAttempt)) < 0
}

type attempt struct {
	start
	number int32
}

func attemptOf(a *gavelv1.Attempt) attempt {
	return attempt{start{a.GetEpoch(), a.GetStageAttempt()}, a.GetNumber()}
}

type place struct {
	stage     string
	partition int32
}

type task struct {
	place
	attempt attempt
}

type slot struct {
	attempt   attempt
	committed bool
	// token is zero until a reply shows it.
	token          uint64
	host, manifest string
}

type failure struct {
	// planned means that the attempt's host had given notice when its output was lost.
	planned bool
}

type reading struct {
	stage        string
	stageAttempt int32
}

type host struct {
	gone bool
	// departures is one less than the generation.
	departures uint64
	// drain is zero unless the host is decommissioning. lastDrainID is the last id that a reply showed.
	drain       drain
	lastDrainID uint64
}

type drain struct {
	// id is zero until a reply shows it.
	id    uint64
	start span
	ofDriver
}

// ofDriver is the part of a drain that starts again with each driver.
type ofDriver struct {
	released, keepsOutputs bool
	// blacklistOver means that the drain has outlasted the job's blacklistDecommissioningTimeout.
	blacklistOver bool
}

type source struct{ host, name string }

type notice struct {
	id, reason string
	timer
}

type noticeID struct {
	source
	id string
}

// scope is what an exclusion applies to. An empty job means every job, and an empty executor the whole host.
type scope struct{ host, job, executor string }

type exclusion struct {
	reason string
	timer
}

// table is a map that is copied at each change, so that states can share it.
type table[K, V comparable] map[K]V

func (t *table[K, V]) put(key K, value V) {
	changed := make(table[K, V], len(*t)+1)
	maps.Copy(changed, *t)
	changed[key] = value
	*t = changed
}

func (t *table[K, V]) drop(key K) {
	t.dropIf(func(k K, _ V) bool { return k == key })
}

func (t *table[K, V]) dropIf(unwanted func(K, V) bool) {
	*t = maps.Clone(*t)
	maps.DeleteFunc(*t, unwanted)
}

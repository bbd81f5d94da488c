package workload

import "sync"

// The steps at which a fault can begin. All but stepTask are messages in a driver's log.
const (
	stepAcquired = "acquired the job"
	// stepTask is when an attempt has written its files, and has not committed.
	stepTask     = "task"
	stepPlanned  = "publishing: planned"
	stepSealed   = "publishing: sealed"
	stepDrafted  = "publishing: drafted"
	stepRemoved  = "publishing: removed"
	stepCleared  = "publishing: cleared"
	stepMoved    = "publishing: moved"
	stepMovedAll = "publishing: moved all"
	stepMarked   = "publishing: marked"
	stepSwept    = "publishing: swept"
)

// milestone is how far others have come since a driver was held.
type milestone int

const (
	takenOver milestone = iota
	// fencedOnDisk is when a successor has cleared the old output. Before that, it took away the earlier drivers' means to publish.
	fencedOnDisk
	succeeded
	// replaced is when a later job has published in the same directory.
	replaced
)

// driverFault strikes the first driver of a job that comes to its step.
type driverFault struct {
	step string
	// request, unless zero, lets the driver go on until it sends that many requests after the step. With TLS the
	// requests cannot be read, so they are counted.
	request int
	// delivered lets that request through, so that only the reply is held or lost.
	delivered bool
	// dies cuts the driver off for good. Otherwise it is held until a milestone.
	dies  bool
	until milestone
}

// pauses tells whether the fault stops the driver's own goroutine, and not only its connections. A driver makes no call
// between its first removal and its mark of success, so no fault of a connection can hold it there.
func (f driverFault) pauses() bool {
	return f.request == 0 && !f.dies
}

// jobScenario is what happens to one job.
type jobScenario struct {
	// faults strike one driver each, in order.
	faults []driverFault
	// abandoned means that a driver which is struck gets no successor: the next job takes the directory from it.
	abandoned bool
	// standby keeps a second driver waiting from the start. takeover has each successor depose the driver at once.
	standby, takeover bool
	// straggler makes one task slow enough to get a second attempt.
	straggler bool
	// staggered has the last task wait until the others have committed, and only it comes to stepTask. So a fault
	// there leaves the successor a stage that is half done.
	staggered bool
}

// scenarioDeck deals each kind of scenario once before it repeats any. A short run has few rounds, and independent
// choices would often miss the kind that shows a bug.
type scenarioDeck struct {
	mu   sync.Mutex
	dice dice
	left []jobScenario
}

// deal gives the scenarios of a round's two jobs.
func (s *scenarioDeck) deal() (first, later jobScenario) {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.dice
	if len(s.left) == 0 {
		s.left = shuffledScenarios(d)
	}
	first, s.left = s.left[0], s.left[1:]
	for _, job := range []*jobScenario{&first, &later} {
		job.takeover, job.straggler, job.staggered = d.percent(60), d.percent(20), d.percent(70)
		if !job.abandoned {
			if job.standby = d.percent(20); d.percent(20) {
				job.faults = append(job.faults, anyDriverFault(d))
			}
		}
	}
	return first, later
}

func shuffledScenarios(d dice) []jobScenario {
	one := func(f driverFault) []driverFault { return []driverFault{f} }
	scenarios := []jobScenario{
		// The driver has yet to write its mark of success, or to remove a file that is by then the later job's.
		{faults: one(driverFault{step: stepMovedAll, until: replaced})},
		{faults: one(driverFault{step: stepRemoved, until: replaced})},
		// It wakes before its successor has swept.
		{faults: one(driverFault{step: oneOf(d, stepCleared, stepMoved, stepMovedAll), until: fencedOnDisk})},
		// It wakes with its epoch still current, so only the later job's claim stops it.
		{faults: one(driverFault{step: oneOf(d, stepCleared, stepMoved, stepMovedAll), until: replaced}), abandoned: true},
		// It leaves the files of an attempt that never wins.
		{faults: one(driverFault{step: stepTask, dies: d.percent(50), until: oneOf(d, succeeded, replaced)})},
		// It misses the reply to SealStage, to one of the two calls that read the sealed winners, or to EndStage.
		{faults: one(oneOf(d,
			driverFault{step: stepPlanned, request: 1 + d.IntN(3), delivered: true, until: anyMilestone(d)},
			driverFault{step: stepMarked, request: 1, delivered: true, until: anyMilestone(d)}))},
		{faults: one(anyDriverFault(d)), abandoned: d.percent(25)},
	}
	d.Shuffle(len(scenarios), func(i, j int) { scenarios[i], scenarios[j] = scenarios[j], scenarios[i] })
	return scenarios
}

func anyMilestone(d dice) milestone {
	return oneOf(d, takenOver, fencedOnDisk, succeeded, replaced)
}

func anyDriverFault(d dice) driverFault {
	f := driverFault{dies: d.percent(30), until: anyMilestone(d)}
	if d.percent(50) {
		f.step = oneOf(d, stepAcquired, stepTask, stepPlanned, stepSealed, stepDrafted, stepRemoved, stepCleared, stepMoved, stepMovedAll, stepMarked, stepSwept)
	} else {
		f.step, f.request, f.delivered = oneOf(d, stepAcquired, stepTask, stepPlanned, stepMarked), 1+d.IntN(3), d.percent(50)
	}
	return f
}

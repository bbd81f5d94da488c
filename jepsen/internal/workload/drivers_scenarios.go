package workload

import "sync"

// The steps at which a fault can begin. All but stepTask are messages in a driver's log.
const (
	stepAcquired = "acquired the job"
	// stepTask is when an attempt has written its files, and has not committed.
	stepTask       = "task"
	stepClaimed    = "publishing: claimed"
	stepPlanned    = "publishing: planned"
	stepSealed     = "publishing: sealed"
	stepLogged     = "publishing: logged"
	stepRemoved    = "publishing: removed"
	stepCleared    = "publishing: cleared"
	stepMoved      = "publishing: moved"
	stepMovedAll   = "publishing: moved all"
	stepDrafted    = "publishing: drafted"
	stepLoggedMark = "publishing: logged the mark"
	stepMarked     = "publishing: marked"
	stepEnded      = "publishing: ended"
	stepSwept      = "publishing: swept"
)

var allSteps = []string{
	stepAcquired, stepClaimed, stepTask, stepPlanned, stepSealed, stepLogged, stepRemoved, stepCleared, stepMoved, stepMovedAll,
	stepDrafted, stepLoggedMark, stepMarked, stepEnded, stepSwept,
}

// milestone is how far others have come since a driver was held.
type milestone int

const (
	takenOver milestone = iota
	// cleared is when a successor is halfway through a publish, so that both drivers carry out the same entry at once.
	cleared
	succeeded
	// laterStaged is when a later job has claimed the output and staged its files. On S3, a late write would beat its uploads.
	laterStaged
	// laterPlaced is when that job's files are in place, and it has yet to delete the log's earlier work directories.
	laterPlaced
	// replaced is when the later job has succeeded.
	replaced
)

// driverFault strikes the first driver of a job that comes to its step.
type driverFault struct {
	step string
	// request, unless zero, lets the driver go on until it sends that many requests after the step. With TLS the
	// requests to Gavel cannot be read, so they are counted.
	request int
	// operation says which requests count: gavelCall, anyS3Request, or S3's name for one kind.
	operation string
	// delivered lets that request through, so that only the reply is held or lost.
	delivered bool
	// dies cuts the driver off for good. Otherwise it is held until a milestone.
	dies  bool
	until milestone
}

const (
	gavelCall    = ""
	anyS3Request = "*"
)

func (f driverFault) counts(operation string) bool {
	return operation == f.operation || f.operation == anyS3Request && operation != gavelCall
}

// pauses tells whether the fault stops the driver's own goroutine, and not only its connections. A driver makes no call
// to Gavel while it carries out an entry, so no fault of a connection can hold it there.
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
	mu        sync.Mutex
	dice      dice
	onS3      bool
	left      []jobScenario
	exhausted bool
}

func (s *scenarioDeck) dealtEveryKind() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.exhausted
}

// deal gives the scenarios of a round's two jobs.
func (s *scenarioDeck) deal() (first, later jobScenario) {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.dice
	if len(s.left) == 0 {
		if s.left = commonScenarios(d); s.onS3 {
			s.left = append(s.left, s3Scenarios(d)...)
		}
		d.Shuffle(len(s.left), func(i, j int) { s.left[i], s.left[j] = s.left[j], s.left[i] })
	}
	first, s.left = s.left[0], s.left[1:]
	s.exhausted = s.exhausted || len(s.left) == 0
	for _, job := range []*jobScenario{&first, &later} {
		job.takeover, job.straggler, job.staggered = d.percent(60), d.percent(20), d.percent(70)
		if !job.abandoned {
			if job.standby = d.percent(20); d.percent(20) {
				extra := anyDriverFault(d)
				if s.onS3 && d.percent(50) {
					extra = anyS3Fault(d)
				}
				job.faults = append(job.faults, extra)
			}
		}
	}
	return first, later
}

func one(f driverFault) []driverFault { return []driverFault{f} }

func commonScenarios(d dice) []jobScenario {
	return []jobScenario{
		// The driver has yet to write its mark of success, or to remove a file that is by then the later job's.
		{faults: one(driverFault{step: stepMovedAll, until: replaced})},
		{faults: one(driverFault{step: stepRemoved, until: oneOf(d, laterPlaced, laterPlaced, replaced)})},
		// It wakes before its successor has swept, when the log's next number may still be free.
		{faults: one(driverFault{step: oneOf(d, stepLogged, stepCleared, stepMoved, stepMovedAll, stepDrafted), until: oneOf(d, takenOver, cleared)})},
		// It wakes with its epoch still current, so only the log stops it. The later job must finish its publish.
		{faults: one(driverFault{step: oneOf(d, stepLogged, stepRemoved), until: oneOf(d, laterStaged, laterPlaced, laterPlaced)}), abandoned: true},
		{faults: one(driverFault{step: oneOf(d, stepCleared, stepMoved, stepMovedAll, stepDrafted, stepDrafted, stepLoggedMark), until: replaced}), abandoned: true},
		// Its successor has only the sealed plan to say what must be removed.
		{faults: one(driverFault{step: stepSealed, dies: d.percent(50), until: anyMilestone(d)})},
		// It leaves the files of an attempt that never wins.
		{faults: one(driverFault{step: stepTask, dies: d.percent(50), until: oneOf(d, succeeded, replaced)})},
		// It misses the reply to SealStage, to one of the two calls that read the sealed winners, to the confirmation
		// before an append, or to EndStage.
		{faults: one(oneOf(d,
			driverFault{step: stepPlanned, request: 1 + d.IntN(4), delivered: true, until: anyMilestone(d)},
			driverFault{step: oneOf(d, stepDrafted, stepMarked), request: 1, delivered: true, until: anyMilestone(d)}))},
		{faults: one(anyDriverFault(d)), abandoned: d.percent(25)},
	}
}

func s3Scenarios(d dice) []jobScenario {
	return []jobScenario{
		// The delete of the old mark of success, or of an old file, arrives when the name is the later job's.
		{faults: one(driverFault{step: stepSealed, operation: s3Delete, request: 1, until: replaced})},
		{faults: one(driverFault{step: stepCleared, operation: s3Delete, request: 1, until: replaced})},
		// A CompleteMultipartUpload arrives when the name is the later job's.
		{faults: one(driverFault{step: stepSealed, operation: s3Complete, request: 1 + d.IntN(4), until: oneOf(d, laterStaged, laterPlaced, replaced)}), abandoned: d.percent(50)},
		// The driver begins an upload after its successor's sweep.
		{faults: one(driverFault{step: stepTask, operation: s3Create, request: 1, delivered: d.percent(50), until: succeeded})},
		// It dies with uploads that only its successor can abort.
		{faults: one(driverFault{step: stepTask, operation: s3Part, request: 1, delivered: true, dies: true})},
		// Its append is confirmed, and arrives late.
		{faults: one(driverFault{step: stepDrafted, operation: s3Put, request: 1, until: anyMilestone(d)}), abandoned: d.percent(50)},
		{faults: one(anyS3Fault(d)), abandoned: d.percent(25)},
		{faults: one(anyS3Fault(d))},
	}
}

// anyS3Fault can strike at each request, since its count reaches past the next of these steps.
func anyS3Fault(d dice) driverFault {
	span := oneOf(d, []struct {
		step     string
		requests int
	}{{stepAcquired, 30}, {stepTask, 40}, {stepSealed, 30}, {stepCleared, 40}, {stepMovedAll, 12}, {stepMarked, 12}}...)
	return driverFault{
		step: span.step, operation: anyS3Request, request: 1 + d.IntN(span.requests), delivered: d.percent(50), dies: d.percent(40), until: anyMilestone(d),
	}
}

func anyMilestone(d dice) milestone {
	return oneOf(d, takenOver, cleared, succeeded, laterStaged, laterPlaced, replaced)
}

func anyDriverFault(d dice) driverFault {
	f := driverFault{dies: d.percent(30), until: anyMilestone(d)}
	if d.percent(50) {
		f.step = oneOf(d, allSteps...)
	} else {
		f.step, f.request, f.delivered = oneOf(d, stepAcquired, stepTask, stepPlanned, stepSealed, stepDrafted, stepMarked), 1+d.IntN(3), d.percent(50)
	}
	return f
}

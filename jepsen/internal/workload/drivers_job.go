package workload

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gavel/gavel/driver"
)

// anyEpoch is later than every driver's.
const anyEpoch = math.MaxUint64

// drivenJob is one job, and what its drivers share.
type drivenJob struct {
	out        *outputDir
	name       string
	partitions int
	scenario   jobScenario
	// earlier is the job before it in the same round, or nil.
	earlier *drivenJob
	// marked is set once a driver has placed the mark of success. Every sweep of a job that succeeds comes later.
	marked atomic.Bool

	mu          sync.Mutex
	faultsArmed int
	// faulty has the drivers that were given a fault, until they are due to wake.
	faulty []*faultyDriver
	// over keeps a fault from holding a driver after the last milestone that could wake it.
	over    bool
	winners map[int][]string
}

// constants are the files that have the same name and bytes in every wide job, so that an ETag cannot tell two jobs' files apart.
func (j *drivenJob) constants() map[string]string {
	if j.partitions != widePartitions {
		return nil
	}
	return map[string]string{"constant": "the same in every job\n"}
}

// drive starts a successor for each driver that is struck or deposed, and tells whether the job has succeeded.
// Drivers may outlast it. If one fails for a reason that no fault explains, it calls fail.
func (j *drivenJob) drive(ctx context.Context, fail context.CancelCauseFunc) bool {
	// Each driver reports once: when it is struck, or else when it ends.
	reports, returned := make(chan bool), make(chan struct{})
	defer close(returned)
	start := func(takeover bool) {
		var reported atomic.Bool
		report := func(success bool) {
			if !reported.Swap(true) {
				select {
				case reports <- success:
				case <-returned:
				}
			}
		}
		d := newFaultyDriver(j)
		j.out.running.Go(func() {
			err := d.run(ctx, takeover, func() { report(false) })
			success := err == nil || errors.Is(err, driver.ErrAlreadySucceeded)
			if !success && !errors.Is(err, driver.ErrFenced) && !errors.Is(err, errDied) && !j.evicted(err) {
				fail(fmt.Errorf("a driver of %s failed: %w", j.name, err))
			}
			report(success)
		})
	}
	if start(false); j.scenario.standby {
		start(false)
	}
	for takeovers := len(j.scenario.faults); ; takeovers-- {
		select {
		case <-ctx.Done():
			return false
		case success := <-reports:
			if success {
				j.reach(succeeded, anyEpoch)
			}
			if success || j.scenario.abandoned {
				return success
			}
			// The takeovers are counted, or a driver and its standby could depose each other for ever.
			start(j.scenario.takeover && takeovers > 0)
		}
	}
}

// evicted tells whether an error is that of an abandoned job, whose directory the next job has taken.
func (j *drivenJob) evicted(err error) bool {
	return j.scenario.abandoned && errors.Is(err, driver.ErrOccupied)
}

// arm gives a driver the job's next fault, if that begins at this step and the driver has had none.
func (j *drivenJob) arm(d *faultyDriver, step string) (fault driverFault, armed bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	faults := j.scenario.faults[j.faultsArmed:]
	if len(faults) == 0 || faults[0].step != step || d.fault.Load() != nil || j.over {
		return fault, false
	}
	j.faultsArmed++
	j.faulty = append(j.faulty, d)
	d.fault.Store(&faults[0])
	return faults[0], true
}

// reach wakes the drivers of earlier epochs that were waiting for a milestone.
func (j *drivenJob) reach(m milestone, epoch uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.over = j.over || m == replaced
	j.faulty = slices.DeleteFunc(j.faulty, func(d *faultyDriver) bool {
		due := d.epoch.Load() < epoch && d.fault.Load().until <= m
		if due {
			close(d.due)
		}
		return due
	})
}

func (j *drivenJob) wakeEarlier(m milestone) {
	if j.earlier != nil {
		j.earlier.reach(m, anyEpoch)
	}
}

// heard notes a winner that the cluster has named in a reply to Commit.
func (j *drivenJob) heard(winner driver.Attempt) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if known := j.winners[winner.Partition]; !slices.Contains(known, winner.String()) {
		j.winners[winner.Partition] = append(known, winner.String())
	}
}

func (j *drivenJob) winnersHeard() map[int][]string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return maps.Clone(j.winners)
}

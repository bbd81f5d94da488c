package driver

import (
	"context"
	"errors"
	"maps"
	"time"
)

const (
	copiesAtOnce = 8
	// recheckInterval is how often the mover looks for events that do not wake Hosts.Changed: a shuffle that ends, a reader
	// that has finished fetching, or a retry that is due.
	recheckInterval = 500 * time.Millisecond
)

// mover copies a job's shuffle outputs off the hosts that are draining. It lets a host be released once no task runs
// there, each output is moved or given up, and no reader that was sent there is still fetching.
// One goroutine owns it, and copies send it their results.
type mover struct {
	job        *Job
	copyOutput CopyFunc
	index      *shuffleIndex

	started int
	running map[outputKey]*copyRun
	ended   chan *copyRun
	// setbacks has the failed copies from each host, until that host's departure ends.
	setbacks map[string]map[outputKey]setback
}

// setback records the failures to copy one output.
type setback struct {
	failures  int
	retryAt   time.Time
	permanent bool
}

type copyRun struct {
	Copy
	from   string
	cancel context.CancelCauseFunc
	err    error
}

func newMover(j *Job, copyOutput CopyFunc) *mover {
	return &mover{
		job: j, copyOutput: copyOutput, index: newShuffleIndex(),
		running: map[outputKey]*copyRun{}, ended: make(chan *copyRun), setbacks: map[string]map[outputKey]setback{},
	}
}

func (m *mover) run() (err error) {
	defer func() {
		for _, c := range m.running {
			c.cancel(err)
		}
		for range len(m.running) {
			<-m.ended
		}
	}()
	var indexedFor map[string]departure
	var recheck <-chan time.Time
	for {
		changed := m.job.hosts.Changed()
		// Count the running tasks before reading the outputs, so that a task that is just committing shows in one or the other.
		departures := m.job.hosts.departures()
		if len(departures) > 0 && !maps.Equal(departures, indexedFor) {
			if err := m.index.catchUp(m.job); err != nil {
				return err
			}
			recheck = time.After(recheckInterval)
		}
		indexedFor = departures
		m.vacate(departures)
		select {
		case <-changed:
		case c := <-m.ended:
			m.copyEnded(c)
		case <-recheck:
			indexedFor = nil
		case <-m.job.ctx.Done():
			return context.Cause(m.job.ctx)
		}
	}
}

func (m *mover) vacate(departures map[string]departure) {
	copying := map[string]bool{}
	for _, c := range m.running {
		if _, draining := departures[c.from]; !draining {
			c.cancel(errDrainOver)
		}
		copying[c.from] = true
	}
	maps.DeleteFunc(m.setbacks, func(host string, _ map[outputKey]setback) bool { return departures[host] == departure{} })
	room := true
	for host, d := range departures {
		if m.hasOutputsToCopy(host) {
			room = room && m.startCopies(host)
		} else if d.running == 0 && !copying[host] && !m.job.moves.stillRead(host) {
			m.job.hosts.markVacated(host, d)
		}
	}
}

func (m *mover) hasOutputsToCopy(host string) bool {
	for key := range m.index.byHost[host] {
		if !m.setbacks[host][key].permanent {
			return true
		}
	}
	return false
}

var errDrainOver = errors.New("the original's host is no longer draining")

// startCopies starts copying a host's outputs, and tells whether there is room for more copies.
func (m *mover) startCopies(host string) (room bool) {
	for key, original := range m.index.byHost[host] {
		if len(m.running) == copiesAtOnce {
			return false
		} else if last := m.setbacks[host][key]; m.running[key] != nil || last.permanent || time.Now().Before(last.retryAt) {
			continue
		}
		to := m.job.hosts.placeCopy(m.job.ctx, m.started)
		if to == nil {
			return false
		}
		attempt := Attempt{Partition: int(key.partition), Epoch: m.job.epoch, StageAttempt: copyStageAttempt, Number: m.started}
		c := &copyRun{Copy: Copy{Attempt: attempt, Stage: key.stage, Original: original, Executor: to.Executor}, from: host, cancel: to.cancel}
		m.running[key] = c
		m.started++
		go func() {
			c.err = m.job.moveOutput(m.copyOutput, c.Copy, host, to)
			m.ended <- c
		}()
	}
	return true
}

func (m *mover) copyEnded(c *copyRun) {
	key := outputKey{c.Stage, int32(c.Partition)}
	delete(m.running, key)
	if c.err == nil {
		m.index.drop(c.Stage, c.Original)
		return
	} else if errors.Is(c.err, errDrainOver) || m.job.ctx.Err() != nil {
		return
	}
	if m.setbacks[c.from] == nil {
		m.setbacks[c.from] = map[outputKey]setback{}
	}
	failures := m.setbacks[c.from][key].failures + 1
	_, permanent := errors.AsType[permanentError](c.err)
	m.setbacks[c.from][key] = setback{failures: failures, retryAt: time.Now().Add(retryDelay(failures)), permanent: permanent}
	if failures == 1 || permanent {
		m.job.logger.Warn("cannot copy an output", "stage", c.Stage, "partition", c.Partition, "host", c.from, "retrying", !permanent, "error", c.err)
	}
}

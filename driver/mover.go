package driver

import (
	"context"
	"errors"
	"maps"
	"time"
)

const (
	copiesAtOnce = 8
	// recheckInterval is for what wakes no watcher of hosts: a shuffle that ends, or a reader that has fetched.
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
	// failures is by the original's fencing token.
	failures map[uint64]int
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
		running: map[outputKey]*copyRun{}, ended: make(chan *copyRun), failures: map[uint64]int{},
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
		// The tasks are counted before the outputs are read, so that one that is just committing shows as one or the other.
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
	room := true
	for host, d := range departures {
		if len(m.index.byHost[host]) > 0 {
			room = room && m.startCopies(host)
		} else if d.placements == 0 && !copying[host] && !m.job.moves.stillRead(host) {
			m.job.hosts.markVacated(host, d.drainID)
		}
	}
}

var errDrainOver = errors.New("the original's host is no longer draining")

// startCopies tells whether there is room for more.
func (m *mover) startCopies(host string) (room bool) {
	for key, original := range m.index.byHost[host] {
		if len(m.running) == copiesAtOnce {
			return false
		} else if m.running[key] != nil {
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
		failures := m.failures[original.GetFencingToken()]
		go func() {
			if c.err = m.job.moveOutput(m.copyOutput, c.Copy, host, to); c.err != nil {
				_ = sleep(m.job.ctx, retryDelay(failures+1)) // The mover sees the job's end by itself.
			}
			m.ended <- c
		}()
	}
	return true
}

func (m *mover) copyEnded(c *copyRun) {
	delete(m.running, outputKey{c.Stage, int32(c.Partition)})
	token := c.Original.GetFencingToken()
	_, permanent := errors.AsType[permanentError](c.err)
	switch {
	case errors.Is(c.err, errDrainOver) || m.job.ctx.Err() != nil:
		return
	case c.err == nil:
	case !permanent && m.failures[token]+1 < DefaultMaxAttempts:
		m.failures[token]++
		return
	default:
		m.job.logger.Warn("an output cannot be copied, so it stays on its host", "stage", c.Stage, "partition", c.Partition, "host", c.from, "error", c.err)
	}
	delete(m.failures, token)
	m.index.drop(c.Stage, c.Original)
}

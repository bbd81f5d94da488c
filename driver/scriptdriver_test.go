package driver_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"

	"github.com/hashicorp/go-hclog"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/fsm"
)

// scriptJob is a job of a script. The cluster knows it by a random id, since all schedules share one cluster.
type scriptJob struct {
	name, id string
	files    []string
	repeats  *scriptJob

	mu sync.Mutex
	// winners has the content of each file whose commit Gavel granted last.
	winners map[string]string
	runID   uint64
}

func (j *scriptJob) won() map[string]string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return maps.Clone(j.winners)
}

func (j *scriptJob) content(attempt driver.Attempt) string {
	if j.repeats != nil {
		return j.repeats.won()[j.files[attempt.Partition]]
	}
	return fmt.Sprintln(j.name, j.files[attempt.Partition], attempt)
}

// scriptDriver is a driver behind a gate.
type scriptDriver struct {
	*gate
	interceptor
	job   *scriptJob
	open  func()
	ended chan struct{}
	err   error
}

func (s *schedule) start(job *scriptJob, step int) *scriptDriver {
	d := &scriptDriver{gate: newGate(), interceptor: interceptor{s.cluster, func(*gavelv1.Call) {}}, job: job, ended: make(chan struct{})}
	d.open = sync.OnceFunc(func() { close(d.opened) })
	out := s.site.output(d)
	ctx, cancel := context.WithCancel(s.t.Context())
	go func() {
		defer close(d.ended)
		d.err = d.drive(ctx, out, step)
	}()
	s.t.Cleanup(func() {
		d.kill()
		cancel()
		d.open()
		<-d.ended
	})
	return d
}

func (d *scriptDriver) wait() error {
	<-d.ended
	return d.err
}

func (d *scriptDriver) drive(ctx context.Context, out driver.Output, step int) error {
	c := client.InProcess(d)
	defer c.Close()
	context.AfterFunc(ctx, func() { _ = c.Close() }) // Or a killed driver would keep trying to release its job.
	job, err := driver.Acquire(ctx, c, d.job.id, driver.Options{
		Takeover: true, TTL: 1 << 50, Logger: onStep{hclog.NewNullLogger(), func(name string) { _ = d.step("at " + name) }},
	})
	if errors.Is(err, driver.ErrAlreadySucceeded) {
		return nil
	} else if err != nil {
		return err
	}
	defer job.Release()
	d.job.mu.Lock()
	d.job.runID = job.RunID()
	d.job.mu.Unlock()
	job.Hosts() // Wait for the first list of hosts, whose call would otherwise count as a step.
	d.holdAt(step)
	defer d.holdAt(-1)
	_, err = job.Write(driver.Stage{Name: "s", Partitions: len(d.job.files), Parallel: 1, MaxAttempts: 1}, out, func(_ context.Context, task driver.Task) error {
		return d.during("before a task", func() error {
			path := filepath.Join(task.Dir, d.job.files[task.Partition])
			return errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte(d.job.content(task.Attempt)), 0o666))
		})
	})
	if err != nil {
		return err
	}
	return job.Finish()
}

// Batch makes a step of each call, and learns the winners from Gavel's replies.
func (d *scriptDriver) Batch(ctx context.Context, calls []*gavelv1.Call) (results []*gavelv1.Result, _ error) {
	for _, call := range calls {
		send := func() error {
			result, err := d.interceptor.Batch(ctx, []*gavelv1.Call{call})
			if err == nil && result[0].GetCommit().GetVerdict() == gavelv1.Verdict_VERDICT_GRANTED {
				winner := driver.AttemptOf(result[0].GetCommit().GetSlot())
				d.job.mu.Lock()
				defer d.job.mu.Unlock()
				d.job.winners[d.job.files[winner.Partition]] = d.job.content(winner)
			}
			results = append(results, result...)
			return err
		}
		var err error
		if fsm.Wait(call) > 0 { // A watch never returns.
			err = send()
		} else {
			err = d.during(fmt.Sprintf("before %T", call.GetRequest()), send)
		}
		if err != nil {
			return nil, err
		}
	}
	return results, nil
}

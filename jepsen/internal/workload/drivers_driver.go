package workload

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/driver"
)

const (
	driverTTL = time.Second
	// stragglerTime is well past the time after which a task gets a second attempt.
	stragglerTime = 400 * time.Millisecond
)

var errDied = errors.New("the driver was cut off for good")

// faultyDriver is one driver with a client of its own. It is also that driver's logger, which is how it learns of each
// step, on the goroutine that takes it.
type faultyDriver struct {
	hclog.Logger
	job   *drivenJob
	link  *driverLink
	epoch atomic.Uint64
	fault atomic.Pointer[driverFault]

	// oneTaskLeft is closed once all partitions but one have committed, or a task has failed.
	oneTaskLeft chan struct{}

	// due is closed when the fault is to end.
	due chan struct{}
	// mayNotAppend is set once the driver wakes from a pause. By then it is deposed, or a later job has claimed the output. It may
	// finish what is logged, but it never pauses between confirming its epoch and the append that follows, so it can log nothing
	// more.
	mayNotAppend atomic.Bool
	// gaveUpSweep is set if Gavel did not tell the deposed driver in time whether it could sweep.
	gaveUpSweep atomic.Bool
}

func newFaultyDriver(job *drivenJob) *faultyDriver {
	return &faultyDriver{
		Logger: hclog.NewNullLogger(), job: job, link: newDriverLink(job.out.env), oneTaskLeft: make(chan struct{}), due: make(chan struct{}),
	}
}

// run is the driver's whole life.
func (d *faultyDriver) run(ctx context.Context, takeover bool, onStruck func()) error {
	defer d.link.cut()
	c, err := client.New(client.Config{Servers: d.link.addresses, Dial: d.link.dial, Credentials: d.job.out.env.Credentials})
	if err != nil {
		return err
	}
	var injector sync.WaitGroup
	defer injector.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	injector.Go(func() {
		select {
		case <-d.link.struck:
			onStruck()
			d.endFault(ctx, end)
		case <-ctx.Done():
		}
		<-ctx.Done()
		d.link.cut()
		_ = c.Close() // It never fails. A dead driver would otherwise wait to release its job.
	})
	if err = d.work(ctx, c, takeover); err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (d *faultyDriver) endFault(ctx context.Context, end context.CancelCauseFunc) {
	select {
	case <-d.due:
	case <-ctx.Done():
		return
	}
	if d.fault.Load().dies {
		end(errDied)
	} else {
		d.link.wake(d.job.out.newsDelay)
	}
}

// work is a driver as a user writes one.
func (d *faultyDriver) work(ctx context.Context, c *client.Client, takeover bool) error {
	job, err := driver.Acquire(ctx, c, d.job.name, driver.Options{TTL: driverTTL, Takeover: takeover, Logger: d})
	if err != nil {
		return err
	}
	defer job.Release()
	stage := driver.Stage{Name: "tasks", Partitions: d.job.partitions, Parallel: widePartitions, Speculate: d.job.scenario.straggler}
	releaseLastTask := sync.OnceFunc(func() { close(d.oneTaskLeft) })
	stage.OnProgress = func(committed int) {
		if committed >= stage.Partitions-1 {
			releaseLastTask()
		}
	}
	// A task that has failed for good will never commit, and Write waits for the last task before it says so.
	stage.OnFailure = func(*driver.TaskError) { releaseLastTask() }
	output := d.job.out.store.outputFor(d)
	output.Overwrite = true
	if _, err = job.Write(stage, output, d.task); err == nil {
		return job.Finish()
	} else if d.job.evicted(err) {
		_ = job.Discard("a later job took the directory") // It gives up in an outage, and then only leaves a job behind.
	}
	return err
}

// task writes what runTask does, and the constants, so that one check judges both.
func (d *faultyDriver) task(ctx context.Context, task driver.Task) error {
	files := map[string]string{fmt.Sprintf("part-%05d", task.Partition): task.String() + "\n", "side-" + task.String(): task.String() + "\n"}
	if task.Partition == 0 {
		maps.Copy(files, d.job.constants())
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(task.Dir, name), []byte(content), 0o666); err != nil {
			return err
		}
	}
	if d.job.scenario.straggler && task.Partition == 0 && task.Number == 0 {
		select {
		case <-time.After(stragglerTime):
		case <-ctx.Done():
		}
	}
	if d.job.scenario.staggered {
		if task.Partition < d.job.partitions-1 {
			return nil
		}
		select {
		case <-d.oneTaskLeft:
		case <-ctx.Done():
		}
	}
	if ctx.Err() == nil {
		d.step(stepTask)
	}
	return nil
}

// Debug implements hclog.Logger.
func (d *faultyDriver) Debug(message string, args ...any) {
	switch message {
	case "committed":
		d.job.heard(logged[driver.Attempt](args, "winner"))
	case stepAcquired:
		d.epoch.Store(logged[uint64](args, "epoch"))
		d.job.reach(takenOver, d.epoch.Load())
	case stepCleared:
		d.job.reach(cleared, d.epoch.Load())
	case stepPlanned:
		d.job.wakeEarlier(laterStaged)
	case stepDrafted:
		d.job.wakeEarlier(laterPlaced)
	case stepMarked:
		d.job.marked.Store(true)
	case stepLogged, stepLoggedMark:
		// Its entry may say the same as its successor's would, so the files cannot show this.
		if d.mayNotAppend.Load() {
			d.job.out.env.Recorder.Problemf("%s: the driver of epoch %d woke after it was replaced, and appended to the log", d.job.name, d.epoch.Load())
		}
	}
	d.step(message)
}

// Warn implements hclog.Logger.
func (d *faultyDriver) Warn(message string, args ...any) {
	if message == "cannot remove the staged files" && errors.Is(logged[error](args, "error"), context.DeadlineExceeded) {
		d.gaveUpSweep.Store(true)
	}
}

// died tells whether a fault has cut the driver off for good.
func (d *faultyDriver) died() bool {
	select {
	case <-d.link.struck:
		return d.fault.Load().dies
	default:
		return false
	}
}

// logged finds a value among a message's keys and values.
func logged[Value any](args []any, key string) (value Value) {
	for i := 0; i+1 < len(args); i += 2 {
		if args[i] == key {
			value, _ = args[i+1].(Value)
		}
	}
	return value
}

func (d *faultyDriver) step(name string) {
	fault, armed := d.job.arm(d, name)
	if !armed {
		return
	}
	if d.link.arm(fault); fault.pauses() && d.link.await(d.link.woken) == nil {
		d.mayNotAppend.Store(true)
	}
}

package driver_test

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/testcluster"
)

const (
	active   = gavelv1.HostState_HOST_STATE_ACTIVE
	draining = gavelv1.HostState_HOST_STATE_DECOMMISSIONING
	gone     = gavelv1.HostState_HOST_STATE_DECOMMISSIONED
)

// fleet is a driver of job "j", with a client for acting as the operator. Executors are named "host" or "host/id", and have
// one slot. Of two that are equally good, the first added gets the task. Tasks call fleet's methods from their own
// goroutines, so those methods use assert and not require.
type fleet struct {
	*driver.Job
	t      *testing.T
	client *client.Client

	mu      sync.Mutex
	started map[string][]string
}

func newFleet(t *testing.T, options driver.Options, executors ...string) *fleet {
	c := newCluster(t)
	return fleetOf(t, c, acquire(t, c, "j", options), executors...)
}

// newDeafFleet has a driver whose watches never return.
func newDeafFleet(t *testing.T, options driver.Options, executors ...string) *fleet {
	c := newCluster(t)
	return fleetOf(t, c, acquire(t, intercept(t, c, func(*gavelv1.Call) {}), "j", options), executors...)
}

func fleetOf(t *testing.T, c *client.Client, job *driver.Job, executors ...string) *fleet {
	f := &fleet{Job: job, t: t, client: c, started: map[string][]string{}}
	f.add(executors...)
	return f
}

func (f *fleet) successor(executors ...string) *fleet {
	return fleetOf(f.t, f.client, takeOver(f.t, f.client, "j"), executors...)
}

func executor(name string) driver.Executor {
	host, id, _ := strings.Cut(name, "/")
	return driver.Executor{Host: host, ID: id}
}

func where(task driver.Task) string {
	return strings.TrimSuffix(task.Executor.Host+"/"+task.Executor.ID, "/")
}

func (f *fleet) add(executors ...string) {
	for _, name := range executors {
		f.Hosts().AddExecutor(executor(name), 1)
	}
}

func remote(name string, partitions int, sources ...*driver.Shuffle) driver.Stage {
	return driver.Stage{Name: name, Partitions: partitions, OnExecutors: true, Sources: sources}
}

// recorded notes where each attempt starts. A nil task succeeds.
func (f *fleet) recorded(stage string, do task) driver.TaskFunc {
	return func(ctx context.Context, task driver.Task) ([]byte, error) {
		f.mu.Lock()
		f.started[stage] = append(f.started[stage], where(task))
		f.mu.Unlock()
		if do == nil {
			return []byte(task.String()), nil
		}
		return []byte(task.String()), do(ctx, task)
	}
}

// ran gives the executor of each attempt at a stage so far.
func (f *fleet) ran(stage string) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.started[stage]
}

func (f *fleet) shuffle(stage driver.Stage, do task) *driver.Shuffle {
	return f.Shuffle(stage, f.recorded(stage.Name, do))
}

func (f *fleet) try(stage driver.Stage, do task) error {
	_, err := f.Run(stage, f.recorded(stage.Name, do))
	return err
}

func (f *fleet) run(stage driver.Stage, do task) []*gavelv1.Slot {
	f.t.Helper()
	winners, err := f.Run(stage, f.recorded(stage.Name, do))
	require.NoError(f.t, err)
	return winners
}

func hostsOf(slots []*gavelv1.Slot) (hosts []string) {
	for _, slot := range slots {
		hosts = append(hosts, slot.GetHost())
	}
	return hosts
}

// notify does not wait for the driver to hear of the notice.
func (f *fleet) notify(host string, timeout time.Duration) {
	_, err := f.client.DecommissionHost(f.t.Context(), &gavelv1.DecommissionHostRequest{Host: host, Timeout: durationpb.New(timeout)})
	assert.NoError(f.t, err)
}

func (f *fleet) drain(host string) {
	f.notify(host, time.Hour)
	f.await(host, func(h *gavelv1.Host) bool { return h.GetState() != active })
}

func (f *fleet) recommission(host string) {
	_, err := f.client.RecommissionHost(f.t.Context(), &gavelv1.RecommissionHostRequest{Host: host})
	assert.NoError(f.t, err)
	f.await(host, in(active))
}

func in(state gavelv1.HostState) func(*gavelv1.Host) bool {
	return func(h *gavelv1.Host) bool { return h.GetState() == state }
}

// await returns once the driver's view of a host meets a condition.
func (f *fleet) await(host string, condition func(*gavelv1.Host) bool) {
	for {
		changed := f.Hosts().Changed()
		if condition(f.Hosts().Get(host)) {
			return
		}
		select {
		case <-changed:
		case <-f.Context().Done():
			assert.Fail(f.t, "gave up waiting for a host", "%v", f.Hosts().Get(host))
			return
		}
	}
}

// settled gives a host's state once the driver has sent every release that is due. It starts another drain and waits for
// its end, since the driver releases that later drain no sooner.
func (f *fleet) settled(host string) gavelv1.HostState {
	later := "later-" + rand.Text()
	f.notify(later, time.Hour)
	f.await(later, in(gone))
	return f.Hosts().Get(host).GetState()
}

// background runs a stage, and returns a function that waits for its end.
func (f *fleet) background(stage driver.Stage, do task) func() error {
	ended := make(chan error, 1)
	go func() { ended <- f.try(stage, do) }()
	return func() error { return <-ended }
}

// arrive receives from a channel with a timeout, so that a broken driver fails the test instead of hanging it.
func arrive[T any](t *testing.T, from <-chan T) (value T) {
	select {
	case value = <-from:
	case <-time.After(testcluster.Patience):
		t.Error("gave up waiting")
	}
	return value
}

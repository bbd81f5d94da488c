package driver_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/testcluster"
)

func newCluster(t *testing.T) *client.Client {
	return testcluster.Open(t, cluster.Config{DataDir: t.TempDir()}).Client()
}

func newMemoryCluster(t *testing.T) *client.Client {
	return testcluster.Open(t, cluster.Config{DataDir: testcluster.MemoryDir(t)}).Client()
}

func acquire(t *testing.T, c *client.Client, name string, options driver.Options) *driver.Job {
	t.Helper()
	job, err := driver.Acquire(testcluster.Context(t), c, name, options)
	require.NoError(t, err)
	t.Cleanup(func() { _ = job.Release() })
	return job
}

func takeOver(t *testing.T, c *client.Client, name string) *driver.Job {
	t.Helper()
	return acquire(t, c, name, driver.Options{Takeover: true})
}

// standBy returns once a second driver is waiting, with a function that gives what came of it.
func standBy(t *testing.T, c *client.Client) func() (*driver.Job, error) {
	var standby errgroup.Group
	var job *driver.Job
	waiting := make(chan string, 1)
	standby.Go(func() (err error) {
		job, err = driver.Acquire(testcluster.Context(t), c, "j", driver.Options{OnStandby: func(name string) { waiting <- name }})
		return err
	})
	require.NotEmpty(t, <-waiting)
	return func() (*driver.Job, error) {
		err := standby.Wait()
		return job, err
	}
}

func TestStandbyGetsTheJobWhenItIsReleased(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	first := acquire(t, c, "j", driver.Options{TTL: time.Hour})
	outcome := standBy(t, c)
	require.NoError(t, first.Release())
	second, err := outcome()
	require.NoError(t, err)
	require.Greater(t, second.Epoch(), first.Epoch())
	require.Equal(t, first.RunID(), second.RunID())
	require.NoError(t, second.Release())
}

func TestStandbyGetsTheJobOfADeadDriver(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	_, err := c.AcquireJob(t.Context(), &gavelv1.AcquireJobRequest{Job: "j", Driver: "dead", Ttl: durationpb.New(200 * time.Millisecond)})
	require.NoError(t, err)
	require.EqualValues(t, 2, acquire(t, c, "j", driver.Options{}).Epoch())
}

func TestStandbyLearnsHowTheJobFinished(t *testing.T) {
	t.Parallel()
	for want, finish := range map[error]func(*driver.Job) error{driver.ErrAlreadySucceeded: (*driver.Job).Finish, driver.ErrAlreadyFailed: (*driver.Job).Fail} {
		c := newCluster(t)
		first := acquire(t, c, "j", driver.Options{TTL: time.Hour})
		outcome := standBy(t, c)
		require.NoError(t, finish(first))
		_, err := outcome()
		require.ErrorIs(t, err, want)
	}
}

func TestLeaseIsRenewed(t *testing.T) {
	t.Parallel()
	renewals := make(chan struct{}, 100)
	c := intercept(t, newCluster(t), func(call *gavelv1.Call) {
		if call.GetRenewJob() != nil {
			renewals <- struct{}{}
		}
	})
	job := acquire(t, c, "j", driver.Options{TTL: 30 * time.Millisecond})
	for range 5 {
		<-renewals
	}
	require.NoError(t, job.Context().Err())
}

func TestContextEndsWhenTheDriverIsFenced(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	old := acquire(t, c, "j", driver.Options{TTL: time.Hour})
	successor := takeOver(t, c, "j")
	<-old.Context().Done()
	require.ErrorIs(t, context.Cause(old.Context()), driver.ErrFenced)
	require.ErrorIs(t, old.Finish(), driver.ErrFenced)
	require.NoError(t, old.Release())
	require.NoError(t, successor.Finish())
}

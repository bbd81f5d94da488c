package cluster_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/internal/testcluster"
)

const (
	crowdHosts, crowdJobs = 1000, 500
	// outputsOfAJob is how many outputs a job has, each on its own host.
	outputsOfAJob = 20
	// crowdLease is the lease of the half of the jobs that lose their drivers.
	crowdLease      = 2 * time.Second
	renewalInterval = 10 * time.Millisecond
)

// BenchmarkCrowdOnServers times a healthy job's renewals on three servers, while 500 other jobs each watch the hosts.
// Run it with -benchtime 1x: each step builds on the one before.
func BenchmarkCrowdOnServers(b *testing.B) {
	configs := testcluster.Configs(b, 3)
	var addresses []string
	for i := range configs {
		configs[i].ElectionTimeout = 0 // The default, since the drivers share this process.
		addresses = append(addresses, configs[i].Bind)
	}
	testcluster.OpenAll(b, configs)
	c := &crowd{b: b, client: testcluster.Client(b, addresses...)}
	c.startJobs()
	healthy := testcluster.Client(b, addresses...)
	job, err := healthy.AcquireJob(b.Context(), &gavelv1.AcquireJobRequest{Job: "healthy", Driver: "d", Ttl: durationpb.New(time.Hour)})
	require.NoError(b, err)

	for _, step := range []struct {
		name string
		do   func()
	}{
		{"the watchers start", func() { c.startWatchers(addresses) }},
		{"nothing happens", func() { time.Sleep(crowdLease) }},
		{"1,000 hosts get notice", c.giveNotices},
		{"250 leases lapse", c.lapseHalf},
	} {
		b.Run(step.name, func(b *testing.B) {
			c.b = b
			times := timeRenewals(b, healthy, &gavelv1.RenewJobRequest{Job: "healthy", Epoch: job.GetEpoch()}, step.do)
			b.ReportMetric(float64(times[len(times)/2])/float64(time.Millisecond), "median-ms")
			b.ReportMetric(float64(times[len(times)-1])/float64(time.Millisecond), "worst-ms")
		})
	}
	c.stopWatchers()
	require.ErrorIs(b, c.watchers.Wait(), context.Canceled)
}

// timeRenewals gives, in rising order, how long each renewal took while something else was done.
func timeRenewals(b *testing.B, c *client.Client, renewal *gavelv1.RenewJobRequest, do func()) (times []time.Duration) {
	doing, done := context.WithCancel(b.Context())
	defer done()
	var renewer errgroup.Group
	renewer.Go(func() error {
		for ; len(times) == 0 || doing.Err() == nil; time.Sleep(renewalInterval) {
			start := time.Now()
			if _, err := c.RenewJob(b.Context(), renewal); err != nil {
				return err
			}
			times = append(times, time.Since(start))
		}
		return nil
	})
	do()
	done()
	require.NoError(b, renewer.Wait())
	slices.Sort(times)
	return times
}

type crowd struct {
	b      *testing.B
	client *client.Client
	epochs [crowdJobs]uint64

	watchers     errgroup.Group
	stopWatchers context.CancelFunc
	// uninformed counts the watchers that have yet to see every host drain.
	uninformed sync.WaitGroup
}

func crowdJob(i int) string  { return fmt.Sprintf("job-%03d", i) }
func crowdHost(i int) string { return fmt.Sprintf("host-%03d", i%crowdHosts) }

// batch puts n calls in one log entry.
func (c *crowd) batch(n int, request func(i int) proto.Message) []*gavelv1.Result {
	batch := &gavelv1.BatchRequest{}
	for i := range n {
		batch.Calls = append(batch.Calls, protocol.NewCall(request(i)))
	}
	reply, err := c.client.Batch(testcluster.Context(c.b), batch)
	require.NoError(c.b, err)
	for _, result := range reply.GetResults() {
		require.Nil(c.b, result.GetError())
	}
	return reply.GetResults()
}

func (c *crowd) acquire(jobs int, ttl time.Duration) {
	for i, result := range c.batch(jobs, func(i int) proto.Message {
		return &gavelv1.AcquireJobRequest{Job: crowdJob(i), Driver: fmt.Sprint("after-", c.epochs[i]), Ttl: durationpb.New(ttl), ReplaceEpoch: c.epochs[i]}
	}) {
		c.epochs[i] = result.GetAcquireJob().GetEpoch()
	}
}

func (c *crowd) startJobs() {
	c.acquire(crowdJobs, time.Hour)
	c.batch(crowdJobs, func(i int) proto.Message {
		return &gavelv1.StartStageRequest{Job: crowdJob(i), Epoch: c.epochs[i], Stage: "map", Partitions: outputsOfAJob, Shuffle: true}
	})
	for partition := range outputsOfAJob {
		c.batch(crowdJobs, func(i int) proto.Message {
			return &gavelv1.CommitRequest{
				Job: crowdJob(i), Stage: "map", Partition: int32(partition), Attempt: &gavelv1.Attempt{Epoch: c.epochs[i]}, Host: crowdHost(2*i + partition),
			}
		})
	}
}

// startWatchers gives each job a client of its own, and returns once each has listed the hosts.
func (c *crowd) startWatchers(addresses []string) {
	var watching context.Context
	watching, c.stopWatchers = context.WithCancel(context.Background())
	var listed sync.WaitGroup
	for i := range crowdJobs {
		own, err := client.New(client.Config{Servers: addresses})
		require.NoError(c.b, err)
		listed.Add(1)
		c.uninformed.Add(1)
		c.watchers.Go(func() error {
			defer own.Close()
			return watchDrains(watching, own, crowdJob(i), sync.OnceFunc(listed.Done), sync.OnceFunc(c.uninformed.Done))
		})
	}
	listed.Wait()
}

func watchDrains(ctx context.Context, c *client.Client, job string, listed, sawAll func()) error {
	defer listed()
	defer sawAll()
	draining := map[string]bool{}
	for revision := uint64(0); ; listed() {
		list, err := c.ListAllHosts(ctx, &gavelv1.ListHostsRequest{Job: job, OwnWaitOnly: true, AfterRevision: revision, Wait: durationpb.New(5 * time.Second)})
		if err != nil {
			return err
		}
		revision = list.GetRevision()
		for _, h := range list.GetHosts() {
			if h.GetState() == gavelv1.HostState_HOST_STATE_DECOMMISSIONING {
				draining[h.GetHost()] = true
			}
		}
		if len(draining) == crowdHosts {
			sawAll()
		}
	}
}

func (c *crowd) giveNotices() {
	c.batch(crowdHosts, func(i int) proto.Message { return &gavelv1.DecommissionHostRequest{Host: crowdHost(i)} })
	c.uninformed.Wait()
}

// lapseHalf gives half of the jobs, in one entry, drivers that never renew.
func (c *crowd) lapseHalf() {
	c.acquire(crowdJobs/2, crowdLease)
	testcluster.WaitFor(c.b, "the leases to lapse", func() bool {
		last, err := c.client.GetJob(testcluster.Context(c.b), &gavelv1.GetJobRequest{Job: crowdJob(crowdJobs/2 - 1)})
		require.NoError(c.b, err)
		return last.GetLease() == gavelv1.LeaseState_LEASE_STATE_LAPSED
	})
	jobs, err := c.client.ListAllJobs(testcluster.Context(c.b), "job-")
	require.NoError(c.b, err)
	lapsed := slices.DeleteFunc(jobs, func(j *gavelv1.GetJobResponse) bool { return j.GetLease() != gavelv1.LeaseState_LEASE_STATE_LAPSED })
	require.Len(c.b, lapsed, crowdJobs/2)
}

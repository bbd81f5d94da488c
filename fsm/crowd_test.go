package fsm_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

// crowd is draining hosts, and half as many jobs. Each job has an output on 20 of the hosts, and has released 20 others.
type crowd struct {
	*machine
	hosts, jobs int
}

const hostsOfAJob = 20

func jobName(i int) string  { return fmt.Sprintf("job-%05d", i) }
func hostName(i int) string { return fmt.Sprintf("host-%05d", i) }

func newCrowd(m *machine, hosts int) crowd {
	c := crowd{machine: m, hosts: hosts, jobs: hosts / 2}
	for job := range c.jobs {
		m.must(&gavelv1.AcquireJobRequest{Job: jobName(job), Driver: "d"})
		m.must(&gavelv1.StartStageRequest{Job: jobName(job), Epoch: uint64(job + 1), Stage: "s", Partitions: hostsOfAJob, Shuffle: true})
	}
	for host := range hosts {
		m.must(&gavelv1.DecommissionHostRequest{Host: hostName(host), Timeout: durationpb.New(-1)})
	}
	for job := range c.jobs {
		var requests []proto.Message
		for i := range hostsOfAJob {
			requests = append(requests, c.release(job, (job*2+i+hostsOfAJob)%hosts), &gavelv1.CommitRequest{
				Job: jobName(job), Stage: "s", Partition: int32(i), Attempt: &gavelv1.Attempt{Epoch: uint64(job + 1)}, Host: hostName((job*2 + i) % hosts),
			})
		}
		m.apply(entryOf(requests...))
	}
	return c
}

func (c crowd) release(job, host int) proto.Message {
	return &gavelv1.ReleaseHostRequest{Job: jobName(job), Epoch: uint64(job + 1), Host: hostName(host), KeepOutputs: true, OwnWaitOnly: true}
}

func entryOf(requests ...proto.Message) *fsm.Entry {
	entry := &fsm.Entry{}
	for _, request := range requests {
		entry.Calls = append(entry.Calls, protocol.NewCall(request))
	}
	return entry
}

// each gives n entries of one call.
func each(n int, request func(i int) proto.Message) (entries []*fsm.Entry) {
	for i := range n {
		entries = append(entries, entryOf(request(i)))
	}
	return entries
}

// timeEntries times how long the entries take to apply, without their encoding.
func (m *machine) timeEntries(entries ...*fsm.Entry) time.Duration {
	var log [][]byte
	for _, entry := range entries {
		entry.UnixNanos, entry.QuotaBytes = m.now, m.quota
		data, err := fsm.EncodeEntry(entry)
		require.NoError(m.t, err)
		log = append(log, data)
	}
	runtime.GC() // Keep the garbage of the set-up out of the timing.
	var answers []fsm.Answer
	start := time.Now()
	for _, data := range log {
		some, err := m.Apply(data)
		require.NoError(m.t, err)
		answers = append(answers, some...)
	}
	elapsed := time.Since(start)
	for _, answer := range answers {
		require.Nil(m.t, answer.Result().GetError())
	}
	return elapsed
}

// BenchmarkCrowd times each event among 1,000 draining hosts and 500 jobs, and again with ten times the hosts, the jobs
// and the events. So the ratio should be near 10. Both times are medians: run it with -benchtime 5x.
func BenchmarkCrowd(b *testing.B) {
	lapseHalf := func(c crowd) time.Duration { return c.timeEntries(&fsm.Entry{Lapsed: c.Leases()[:c.jobs/2]}) }
	for _, event := range []struct {
		name string
		time func(crowd) time.Duration
	}{
		{"half the leases lapse", lapseHalf},
		{"their graces end", func(c crowd) time.Duration {
			lapseHalf(c)
			c.now += int64(10 * time.Minute)
			return c.timeEntries(&fsm.Entry{})
		}},
		{"half the jobs finish", func(c crowd) time.Duration {
			return c.timeEntries(each(c.jobs/2, func(i int) proto.Message {
				return &gavelv1.FinishJobRequest{Job: jobName(i), Epoch: uint64(i + 1), Outcome: gavelv1.Outcome_OUTCOME_SUCCEEDED}
			})...)
		}},
		{"as many jobs start", func(c crowd) time.Duration {
			return c.timeEntries(each(c.jobs/2, func(i int) proto.Message { return &gavelv1.AcquireJobRequest{Job: fmt.Sprint("new-", i), Driver: "d"} })...)
		}},
		{"a job releases every host", func(c crowd) time.Duration {
			return c.timeEntries(each(c.hosts, func(i int) proto.Message { return c.release(0, i) })...)
		}},
		{"blacklisting ends for every job", func(c crowd) time.Duration {
			c.now += int64(2 * time.Hour)
			return c.timeEntries(&fsm.Entry{})
		}},
		{"a job with a stage for each host finishes", func(c crowd) time.Duration {
			for i := range c.hosts {
				stage := fmt.Sprint("stage-", i)
				c.apply(entryOf(c.release(0, 0), &gavelv1.StartStageRequest{Job: jobName(0), Epoch: 1, Stage: stage, Partitions: 1, Shuffle: true},
					&gavelv1.CommitRequest{Job: jobName(0), Stage: stage, Attempt: &gavelv1.Attempt{Epoch: 1}, Host: hostName(0)}))
			}
			return c.timeEntries(entryOf(&gavelv1.FinishJobRequest{Job: jobName(0), Epoch: 1, Outcome: gavelv1.Outcome_OUTCOME_SUCCEEDED}))
		}},
	} {
		b.Run(event.name, func(b *testing.B) {
			var small, large []time.Duration
			for b.Loop() {
				small, large = append(small, event.time(newCrowd(newMachine(b), 1000))), append(large, event.time(newCrowd(newMachine(b), 10_000)))
			}
			b.ReportMetric(0, "ns/op") // It would be mostly the set-up.
			b.ReportMetric(median(small)/float64(time.Millisecond), "ms")
			b.ReportMetric(median(large)/median(small), "ratio-10x")
		})
	}
}

// BenchmarkLapsesAmongReleases has 1,000 draining hosts and 500 jobs with no outputs, of which 250 lapse. The others have
// released every host, so each drain ends, and drops its 250 releases.
func BenchmarkLapsesAmongReleases(b *testing.B) {
	for name, entriesOf := range map[string]func([]*fsm.Lease) []*fsm.Entry{
		"together": func(leases []*fsm.Lease) []*fsm.Entry { return []*fsm.Entry{{Lapsed: leases}} },
		"in turn": func(leases []*fsm.Lease) (entries []*fsm.Entry) {
			for one := range slices.Chunk(leases, 1) {
				entries = append(entries, &fsm.Entry{Lapsed: one})
			}
			return entries
		},
	} {
		b.Run(name, func(b *testing.B) {
			var times []time.Duration
			for b.Loop() {
				c := crowd{machine: newMachine(b), hosts: 1000, jobs: 500}
				for job := range c.jobs {
					c.must(&gavelv1.AcquireJobRequest{Job: jobName(job), Driver: "d"})
				}
				for host := range c.hosts {
					requests := []proto.Message{&gavelv1.DecommissionHostRequest{Host: hostName(host)}}
					for job := c.jobs / 2; job < c.jobs; job++ {
						requests = append(requests, c.release(job, host))
					}
					c.apply(entryOf(requests...))
				}
				times = append(times, c.timeEntries(entriesOf(c.Leases()[:c.jobs/2])...))
				require.Equal(b, c.hosts, c.Census().Hosts[decommissioned])
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(times)/float64(time.Millisecond), "ms")
		})
	}
}

func median(times []time.Duration) float64 {
	return float64(slices.Sorted(slices.Values(times))[len(times)/2])
}

func TestWatcherOfACrowdHearsNothingOfOtherJobs(t *testing.T) {
	c := newCrowd(newMachine(t), 400)
	watch := &gavelv1.ListHostsRequest{Job: jobName(c.jobs - 1), OwnWaitOnly: true}
	list := c.must(watch).GetListHosts()
	require.Len(t, list.GetHosts(), c.hosts)
	require.Less(t, proto.Size(list), 150*c.hosts)
	require.Equal(t, watch.GetJob(), list.GetHosts()[0].GetWaitingFor()[0].GetJob(), "its own wait, though it is not among the first 100")
	require.Len(t, c.must(&gavelv1.ListHostsRequest{}).GetListHosts().GetHosts()[0].GetWaitingFor(), 100)

	watch.AfterRevision = list.GetRevision()
	c.must(&gavelv1.AcquireJobRequest{Job: jobName(c.jobs), Driver: "d"})
	for host := range c.hosts {
		c.must(c.release(c.jobs, host))
	}
	c.apply(&fsm.Entry{Lapsed: c.Leases()[:c.jobs/2]})
	require.True(t, c.Unchanged(protocol.NewCall(watch)))
}

package notice

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

const (
	putToken       = "PUT /latest/api/token"
	getSpot        = "GET /latest/meta-data/spot/instance-action"
	getLifecycle   = "GET /latest/meta-data/autoscaling/target-lifecycle-state"
	getScheduled   = "GET /latest/meta-data/events/maintenance/scheduled"
	getRebalance   = "GET /latest/meta-data/events/recommendations/rebalance"
	getMaintenance = "GET /computeMetadata/v1/instance/maintenance-event"
	getPreempted   = "GET /computeMetadata/v1/instance/preempted"
	getName        = "GET /metadata/instance/compute/name?api-version=2020-07-01&format=text"
	getEvents      = "GET /metadata/scheduledevents?api-version=2020-07-01"
)

func mockEC2(t *testing.T) (*mock, Source) {
	m := newMock(t, func(m *mock, r *http.Request) bool {
		if r.Method == http.MethodPut {
			return r.Header.Get("X-aws-ec2-metadata-token-ttl-seconds") == "21600"
		}
		return r.Header.Get("X-aws-ec2-metadata-token") == m.replies[putToken].body
	})
	m.set(putToken, reply{body: "first=="})
	return m, m.source(t, EC2)
}

func mockGCE(t *testing.T) (*mock, Source) {
	m := newMock(t, withHeader("Metadata-Flavor", "Google"))
	m.set(getPreempted, reply{body: "FALSE"})
	return m, m.source(t, GCE)
}

func mockAzure(t *testing.T) (*mock, Source) {
	m := newMock(t, withHeader("Metadata", "true"))
	m.set(getName, reply{body: "pool_1"})
	m.set(getEvents, events())
	return m, m.source(t, Azure)
}

func spot(action string, in time.Duration) reply {
	return reply{body: fmt.Sprintf(`{"action":%q,"time":%q}`, action, time.Now().Add(in).UTC().Format(time.RFC3339))}
}

func event(id, kind, vm, notBefore string) string {
	status := "Scheduled"
	if notBefore == "" {
		status = "Started"
	}
	return fmt.Sprintf(`{"EventId":%q,"EventType":%q,"EventStatus":%q,"Resources":["other",%q],"NotBefore":%q}`,
		id, kind, status, vm, notBefore)
}

func events(list ...string) reply {
	return reply{body: `{"DocumentIncarnation":1,"Events":[` + strings.Join(list, ",") + `]}`}
}

func httpTimeIn(wait time.Duration) string {
	return time.Now().Add(wait).UTC().Format(http.TimeFormat)
}

func TestEC2KeepsItsTokenUntilItIsRefused(t *testing.T) {
	m, source := mockEC2(t)
	requireNoNotice(t, source)
	requireNoNotice(t, source)
	m.set(putToken, reply{body: "second=="})
	requireNoNotice(t, source)
	assert.Equal(t, []string{
		putToken, getSpot, getLifecycle, getScheduled,
		getSpot, getLifecycle, getScheduled,
		getSpot, putToken, getSpot, getLifecycle, getScheduled,
	}, m.seen())
}

func TestEC2Spot(t *testing.T) {
	m, source := mockEC2(t)
	m.set(getSpot, spot("terminate", 2*time.Minute))
	notice := requireNotice(t, source)
	assert.InDelta(t, 120, notice.Timeout.Seconds(), 20)
	assert.Equal(t, "EC2 Spot interruption: terminate", notice.Reason)
	assert.Equal(t, notice.ID, requireNotice(t, m.source(t, EC2)).ID, "after a restart")

	m.set(getSpot, spot("stop", -time.Minute))
	assert.Zero(t, requireNotice(t, source).Timeout)
	m.set(getSpot, spot("hibernate", 2*time.Minute))
	assert.Zero(t, requireNotice(t, source).Timeout)
	m.set(getSpot, reply{status: 404})
	requireNoNotice(t, source)
}

func TestEC2AutoScaling(t *testing.T) {
	m, source := mockEC2(t)
	for _, state := range []string{"Terminated", "Warmed:Terminated", "Warmed:Stopped", "Warmed:Hibernated"} {
		m.set(getLifecycle, reply{body: state})
		assert.Equal(t, DefaultTimeout, requireNotice(t, source).Timeout, state)
	}
	for _, state := range []string{"InService", "Standby", "Detached", "Warmed:Running"} {
		m.set(getLifecycle, reply{body: state})
		requireNoNotice(t, source)
	}
}

func TestEC2GivesTheSoonerNoticeWhicheverEndpointFails(t *testing.T) {
	m, source := mockEC2(t)
	m.set(getSpot, reply{status: 500})
	m.set(getLifecycle, reply{body: "Terminated"})
	scaling := requireNotice(t, source)

	m.set(getSpot, spot("stop", 2*time.Minute))
	joined := requireNotice(t, source)
	assert.NotEqual(t, scaling.ID, joined.ID)
	assert.Less(t, joined.Timeout, scaling.Timeout)

	m.set(getLifecycle, reply{status: 500})
	assert.Equal(t, joined.ID, requireNotice(t, source).ID)
	m.set(getLifecycle, reply{body: "Terminated"})
	m.set(getSpot, reply{status: 500})
	assert.Equal(t, joined.ID, requireNotice(t, source).ID)
}

func scheduled(state string, in time.Duration) string {
	return fmt.Sprintf(`{"EventId":"e","Code":"instance-retirement","State":%q,"NotBefore":%q}`, state, time.Now().Add(in).UTC().Format(ec2Time))
}

func (m *mock) sourceWith(t *testing.T, cloud Cloud, open func(Cloud) (Source, error)) Source {
	return m.source(t, func(url string) (Source, error) {
		cloud.URL = url
		return open(cloud)
	})
}

func TestEC2ScheduledEvents(t *testing.T) {
	m, source := mockEC2(t)
	m.set(getScheduled, reply{body: "[" + scheduled("active", 30*time.Minute) + "," + scheduled("active", time.Minute) + "]"})
	notice := requireNotice(t, source)
	assert.InDelta(t, 60, notice.Timeout.Seconds(), 20)
	assert.Equal(t, "EC2 scheduled event: instance-retirement", notice.Reason)
	for _, none := range []string{"", scheduled("completed", -time.Hour), scheduled("canceled", time.Minute), scheduled("active", 14*24*time.Hour)} {
		m.set(getScheduled, reply{body: "[" + none + "]"})
		requireNoNotice(t, source)
	}
	m.set(getScheduled, reply{body: `[{"State":"active","NotBefore":"soon"}]`})
	requireUnclear(t, source, `"soon" for a time`)
}

func TestEC2RebalanceCountsOnlyIfAskedFor(t *testing.T) {
	m, source := mockEC2(t)
	m.set(getRebalance, reply{body: `{"noticeTime":"2026-12-25T08:22:00Z"}`})
	requireNoNotice(t, source)
	source = m.sourceWith(t, Cloud{Rebalance: true}, Cloud.EC2)
	assert.Equal(t, DefaultTimeout, requireNotice(t, source).Timeout)
	m.set(getSpot, spot("terminate", 2*time.Minute))
	assert.Contains(t, requireNotice(t, source).Reason, "Spot")
}

func TestGCEMaintenance(t *testing.T) {
	m, source := mockGCE(t)
	m.set(getMaintenance, reply{body: "TERMINATE_ON_HOST_MAINTENANCE"})
	assert.Equal(t, time.Hour, requireNotice(t, source).Timeout)
	for _, none := range []string{"NONE", "MIGRATE_ON_HOST_MAINTENANCE"} {
		m.set(getMaintenance, reply{body: none})
		requireNoNotice(t, source)
	}
	m.set(getMaintenance, reply{body: "MELT"})
	requireUnclear(t, source, "MELT")
	m.set(getPreempted, reply{body: "TRUE"})
	assert.Equal(t, 2*time.Minute, requireNotice(t, m.sourceWith(t, Cloud{PreemptionTimeout: 2 * time.Minute}, Cloud.GCE)).Timeout)
}

func TestAnEventThatIsFarOffGivesNoticeOnlyWithinTheLead(t *testing.T) {
	const week = 7 * 24 * time.Hour
	m, source := mockAzure(t)
	m.set(getEvents, events(event("a", "Redeploy", "pool_1", httpTimeIn(week))))
	requireNoNotice(t, source)
	assert.InDelta(t, week, requireNotice(t, m.sourceWith(t, Cloud{Lead: 2 * week}, Cloud.Azure)).Timeout, float64(time.Minute))

	// With no date to wait for, the notice cannot be put off.
	m, _ = mockEC2(t)
	m.set(getLifecycle, reply{body: "Terminated"})
	requireNotice(t, m.sourceWith(t, Cloud{Lead: time.Second}, Cloud.EC2))
}

func TestGCE(t *testing.T) {
	m, source := mockGCE(t)
	requireNoNotice(t, source)
	m.set(getPreempted, reply{body: "TRUE\n"})
	notice := requireNotice(t, source)
	assert.Equal(t, 30*time.Second, notice.Timeout)
	assert.Equal(t, notice, requireNotice(t, m.source(t, GCE)), "after a restart")
}

func TestAzureEventIsScheduledStartsAndVanishes(t *testing.T) {
	m, source := mockAzure(t)
	m.set(getEvents, events(event("a", "Reboot", "POOL_1", httpTimeIn(15*time.Minute))))
	scheduled := requireNotice(t, source)
	assert.InDelta(t, 900, scheduled.Timeout.Seconds(), 20)

	m.set(getEvents, events(event("a", "Reboot", "POOL_1", "")))
	started := requireNotice(t, source)
	assert.Zero(t, started.Timeout)
	assert.NotEqual(t, scheduled.ID, started.ID)

	m.set(getEvents, events())
	requireNoNotice(t, source)
	assert.Equal(t, []string{getName, getEvents, getEvents, getEvents}, m.seen(), "the name once, and no POST")
}

func TestAzureIgnoresFreezesAndOtherVMs(t *testing.T) {
	m, source := mockAzure(t)
	m.set(getEvents, events(event("a", "Freeze", "pool_1", ""), event("b", "Terminate", "pool_10", "")))
	requireNoNotice(t, source)
}

func TestAzureGivesTheEarliestEventInAnyOrder(t *testing.T) {
	m, source := mockAzure(t)
	soon := httpTimeIn(time.Minute)
	late, first := event("a", "Redeploy", "pool_1", httpTimeIn(time.Hour)), event("b", "Preempt", "pool_1", soon)
	tied, unknown := event("c", "Terminate", "pool_1", soon), event("d", "Melt", "pool_1", "")
	m.set(getEvents, events(late, first, tied))
	notice := requireNotice(t, source)
	assert.Equal(t, "Azure scheduled event: Preempt", notice.Reason)
	m.set(getEvents, events(unknown, tied, first, late))
	assert.Equal(t, notice.ID, requireNotice(t, m.source(t, Azure)).ID)
}

func TestUnclearAnswersAreErrors(t *testing.T) {
	type answers map[reply]string
	for _, c := range []struct {
		start   func(*testing.T) (*mock, Source)
		request string
		answers answers
	}{
		{mockEC2, putToken, answers{{status: 404}: "404"}},
		{mockEC2, getSpot, answers{{body: `{"action":"stop"}`}: "with a time", {body: `{"action":"st`}: "with a time"}},
		{mockEC2, getLifecycle, answers{{body: "Termin"}: "Termin"}},
		{mockGCE, getPreempted, answers{{status: 404}: "404"}},
		{mockAzure, getName, answers{{status: 404}: "404"}},
		{mockAzure, getEvents, answers{
			{status: 404}:                                  "404",
			events(`{}`):                                   "no Resources",
			events(event("a", "Melt", "pool_1", "")):       "unknown type",
			events(event("a", "Reboot", "pool_1", "soon")): "for a time",
		}},
	} {
		t.Run(c.request, func(t *testing.T) {
			for _, body := range []string{"", "{}", "<html>Sign in</html>"} {
				c.answers[reply{body: body}] = "sent"
			}
			c.answers[reply{status: 401}] = "401"
			c.answers[reply{status: 503}] = "503"
			c.answers[reply{status: 302, to: "/elsewhere"}] = "302"
			c.answers[reply{body: strings.Repeat("x", 1<<20+1)}] = "limit of 1.0 MiB"
			for answer, cause := range c.answers {
				m, source := c.start(t)
				m.set(c.request, answer)
				requireUnclear(t, source, cause)
				assert.NotContains(t, m.seen(), "GET /elsewhere")
			}
		})
	}
}

func TestMalformedMetadataAddresses(t *testing.T) {
	for _, cloud := range []func(string) (Source, error){EC2, GCE, Azure} {
		for _, address := range []string{"127.0.0.1:80", "http://", "ftp://127.0.0.1", "http://127.0.0.1:x", "http://127.0.0.1?a=b"} {
			_, err := cloud(address)
			assert.ErrorContains(t, err, address)
		}
	}
}

func TestPollLeavesNothingRunning(t *testing.T) {
	_, source := mockEC2(t)
	before := goleak.IgnoreCurrent()
	requireNoNotice(t, source)
	assert.NoError(t, goleak.Find(before))
}

func TestSilentServerIsAnError(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer server.Close()
	source, err := GCE(server.URL)
	require.NoError(t, err)
	_, err = source.Poll(t.Context())
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestMinorItemThatHangsDelaysNoUrgentNotice(t *testing.T) {
	for _, comesAfter := range []time.Duration{0, 1500 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			urgent := func(context.Context) (*warning, error) {
				if time.Since(start) < comesAfter {
					return nil, nil
				}
				return &warning{id: "preempted", timeout: time.Minute}, nil
			}
			hangs := func(ctx context.Context) (*warning, error) {
				ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
				defer cancel()
				<-ctx.Done()
				return nil, ctx.Err()
			}
			source := Cloud{}.source("cloud", time.Second, urgent, hangs, hangs, hangs)
			assert.Equal(t, "preempted", requireNotice(t, source).ID)
			assert.Equal(t, comesAfter.Round(time.Second), time.Since(start), "it is seen at the next interval")
			assert.Equal(t, "preempted", requireNotice(t, source).ID, "the others' failures do not hide it")
		})
	}
}

package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/internal/testcluster"
)

// mockService is a server on loopback. It answers by path, and with 404 if it has no body for one.
type mockService struct {
	url    string
	bodies sync.Map
}

func newMockService(t *testing.T, bodies map[string]string) *mockService {
	m := &mockService{}
	for path, body := range bodies {
		m.bodies.Store(path, body)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, ok := m.bodies.Load(r.URL.Path); ok {
			fmt.Fprint(w, body)
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	m.url = server.URL
	return m
}

func (s *site) agent(host string, args ...string) *testcluster.Process {
	return s.start(append([]string{"agent", "--host", host, "--join", s.address}, args...)...)
}

func TestAgentKilledMakesItsHostLost(t *testing.T) {
	s := newSite(t)
	bind := testcluster.Span(t, 1)
	agent := s.agent("A.", "--bind", bind, "--advertise", "127.0.0.1")
	s.await("a", "active alive 1")
	require.Contains(t, s.run(exitFailure, "agent", "--join", s.address, "--bind", bind), "address already in use")
	agent.Kill()
	s.await("a", "lost dead 2")
	require.Regexp(t, `\na +lost +- +2 +dead +no +its agent's death\n`, s.run(0, "host", "list"))
	s.agent("a", "--bind", bind)
	s.await("a", "active alive 2")
}

func TestAgentStoppedLeavesItsHostAsItWas(t *testing.T) {
	s := newSite(t)
	for _, boot := range []struct{ id, generation string }{{"first", "1"}, {"first", "1"}, {"second", "2"}} {
		agent := s.agent("a", "--boot-id", boot.id, "--log-level", "off")
		s.await("a", "active alive "+boot.generation)
		agent.Signal(syscall.SIGTERM)
		require.Zero(t, agent.Wait())
		require.Empty(t, agent.Stderr())
		s.await("a", "active stopped "+boot.generation)
	}
}

func TestAgentDrainFile(t *testing.T) {
	s := newSite(t)
	agent := s.agent("a", "--drain-file", "drain")
	s.await("a", "active alive 1")
	drain := func(args ...string) []string {
		return append([]string{"agent", "drain", "--drain-file", "drain"}, args...)
	}

	s.run(0, drain("--timeout", "10m", "--reason", "kernel upgrade")...)
	host := s.await("a", "decommissioning alive 1")
	require.WithinDuration(t, time.Now().Add(10*time.Minute), host.GetDeadline().AsTime(), testcluster.Patience)
	require.Equal(t, "notice from agent:file (kernel upgrade)", causes(host))
	require.Contains(t, s.run(0, drain("--cancel")...), "Removed")
	require.Contains(t, s.run(0, drain("--cancel")...), "Nothing to cancel")
	s.await("a", "active alive 1")

	wait := s.start(drain("--wait", "--host", "A", "--timeout", "never")...)
	wait.WaitForText("a waits for job etl (not released), with no deadline.")
	s.run(0, drain("--cancel")...)
	require.Equal(t, exitFailure, wait.Wait())
	require.Contains(t, wait.Stderr(), "recommissioned")

	wait = s.start(drain("--wait", "--host", "a")...)
	wait.WaitForText("a waits for job etl (not released), until ")
	agent.Signal(syscall.SIGTERM)
	require.Zero(t, wait.Wait())
	require.Equal(t, "a:decommissioned", s.states())
}

func TestAgentDrainSaysWhyNothingHappens(t *testing.T) {
	s := newSite(t)
	s.agent("a", "--drain-file", "drain")
	s.await("a", "active alive 1")
	wrongFile := s.start("agent", "drain", "--drain-file", "other", "--wait", "--host", "a", "--connect-timeout", "3s")
	wrongHost := s.start("agent", "drain", "--drain-file", "other", "--wait", "--host", "b", "--connect-timeout", "3s")
	wrongFile.WaitForText("it must watch the same file")
	wrongHost.WaitForText(`no running agent for host "b"`)
	require.Equal(t, []int{exitFailure, exitFailure}, []int{wrongFile.Wait(), wrongHost.Wait()})

	require.Contains(t, s.run(exitFailure, "agent", "drain", "--drain-file", "absent/drain"), "no such file or directory")
	require.NoError(t, os.Mkdir(filepath.Join(s.dir, "folder"), 0o777))
	require.Contains(t, s.run(exitFailure, "agent", "drain", "--drain-file", "folder", "--cancel"), "not a regular file")
	require.NoError(t, syscall.Mkfifo(filepath.Join(s.dir, "pipe"), 0o666))
	require.Contains(t, s.run(exitFailure, "agent", "drain", "--drain-file", "pipe"), "not a regular file")
}

func TestAgentHearsEachCloud(t *testing.T) {
	s, soon := newSite(t), time.Now().Add(10*time.Minute).UTC()
	metadata := newMockService(t, map[string]string{
		"/latest/api/token":                      "token",
		"/computeMetadata/v1/instance/preempted": "FALSE",
		"/metadata/instance/compute/name":        "vm",
		"/metadata/scheduledevents":              `{"Events":[]}`,
	})
	reasons := map[string]string{"ec2": "EC2 Spot interruption: terminate", "gce": "GCE preemption", "azure": "Azure scheduled event: Preempt"}
	for cloud := range reasons {
		s.agent(cloud, "--notice", cloud, "--notice-url", metadata.url, "--drain-file", "drain")
	}
	for cloud := range reasons {
		s.await(cloud, "active alive 1")
	}
	metadata.bodies.Store("/latest/meta-data/spot/instance-action", fmt.Sprintf(`{"action":"terminate","time":%q}`, soon.Format(time.RFC3339)))
	metadata.bodies.Store("/computeMetadata/v1/instance/preempted", "TRUE")
	metadata.bodies.Store("/metadata/scheduledevents",
		fmt.Sprintf(`{"Events":[{"EventId":"e","EventType":"Preempt","Resources":["vm"],"NotBefore":%q}]}`, soon.Format(http.TimeFormat)))
	for cloud, reason := range reasons {
		require.Equal(t, fmt.Sprintf("notice from agent:%s (%s)", cloud, reason), causes(s.await(cloud, "decommissioning alive 1")))
	}
}

func TestHostCommandsTakeAnAgentsAliases(t *testing.T) {
	s := newSite(t)
	exclude := filepath.Join(t.TempDir(), "exclude.xml")
	require.NoError(t, os.WriteFile(exclude, []byte("<hosts><host><name>a.example</name></host></hosts>"), 0o600))
	s.run(0, "host", "sync", "--yarn-exclude", exclude)
	s.agent("a", "--alias", "A.example,127.0.0.9", "--alias", "other")
	s.await("a", "active alive 1")
	require.Regexp(t, `ALIASES\na +active .* a.example,127.0.0.9,other\n`, s.run(0, "host", "list"))

	// The notice that was given before the alias was known moves to the host.
	require.Contains(t, s.run(0, "host", "sync", "--yarn-exclude", exclude), "Gave 1 notice, and withdrew 1.")
	s.await("a", "decommissioning alive 1")
	require.Contains(t, s.run(0, "host", "recommission", "a.example"), `"a.example" is an alias of host "a", and stands for it`)
	s.await("a", "active alive 1")
	require.Regexp(t, `\na +active .* exclusion `, s.run(0, "host", "exclude", "other"))
	require.NotContains(t, s.run(0, "host", "include", "other"), "exclusion")
	require.Contains(t, s.run(0, "host", "decommission", "127.0.0.9", "--timeout", "0", "--wait"), "a is decommissioned.")
}

func TestTimeInWhichTheServerIsPausedLosesNoSilentHost(t *testing.T) {
	const wait = 2 * time.Second
	s := newSite(t, "--lost-after", "2s", "--silent-lost-after", wait.String())
	agents := []*testcluster.Process{s.agent("a"), s.agent("b")}
	s.await("a", "active alive 1")
	s.await("b", "active alive 1")
	for _, agent := range agents {
		agent.Kill()
	}
	s.await("a", "active silent 1")
	require.Regexp(t, `\na +active +- +1 +silent +no +its agent's silence\n`, s.run(0, "host", "list"))
	testcluster.WaitFor(t, "the wait to begin", func() bool { return strings.Contains(s.run(0, "status"), "are lost after 2s") })

	s.server.Signal(syscall.SIGSTOP)
	time.Sleep(wait) // The length of the pause.
	resumed := time.Now()
	s.server.Signal(syscall.SIGCONT)
	s.await("a", "lost dead 2")
	require.Greater(t, time.Since(resumed), wait/2)
}

func TestAgentsNoticeFlags(t *testing.T) {
	s, tomorrow := newSite(t), time.Now().Add(24*time.Hour).UTC()
	metadata := newMockService(t, map[string]string{
		"/latest/api/token": "token",
		"/latest/meta-data/events/recommendations/rebalance": `{"noticeTime":"2026-12-25T08:22:00Z"}`,
		"/latest/meta-data/events/maintenance/scheduled":     tomorrow.Format(`[{"Code":"system-reboot","State":"active","NotBefore":"2 Jan 2006 15:04:05 GMT"}]`),
		"/computeMetadata/v1/instance/preempted":             "TRUE",
	})
	plain := s.agent("plain", "--notice-url", metadata.url, "--notice", "ec2")
	for host, c := range map[string]struct {
		flags  []string
		reason string
		left   time.Duration
	}{
		"lead":       {[]string{"--notice", "ec2", "--notice-lead", "25h"}, "EC2 scheduled event: system-reboot", 24 * time.Hour},
		"rebalance":  {[]string{"--notice", "ec2", "--notice-rebalance"}, "EC2 rebalance recommendation", time.Hour},
		"preemption": {[]string{"--notice", "gce", "--notice-preemption", "10m"}, "GCE preemption", 10 * time.Minute},
	} {
		s.agent(host, append(c.flags, "--notice-url", metadata.url)...)
		draining := s.await(host, "decommissioning alive 1")
		require.Equal(t, c.reason, draining.GetNotices()[0].GetReason())
		require.WithinDuration(t, time.Now().Add(c.left), draining.GetDeadline().AsTime(), testcluster.Patience)
	}
	s.await("plain", "active alive 1")
	plain.Signal(syscall.SIGTERM) // It polls once more before it stops.
	s.await("plain", "active stopped 1")

	for want, flags := range map[string][]string{
		"needs --notice ec2":                       {"--notice-rebalance"},
		"--notice-lead and":                        {"--notice-lead", "0"},
		"and --notice-preemption must be positive": {"--notice-preemption", "-1s"},
	} {
		require.Contains(t, s.run(exitUsage, append([]string{"agent", "--join", s.address, "--notice", "gce", "--notice-url", metadata.url}, flags...)...), want)
	}
}

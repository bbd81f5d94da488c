package cli

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/internal/testcluster"
)

// site is a server process, with a job "etl" whose lease keeps drains waiting. Its commands all find that server.
type site struct {
	t            *testing.T
	address, dir string
	server       *testcluster.Process
	client       *client.Client
}

func newSite(t *testing.T, serverFlags ...string) *site {
	t.Parallel()
	s := &site{t: t, address: testcluster.Span(t, 1), dir: t.TempDir()}
	s.startServer(serverFlags...)
	s.client = testcluster.Client(t, s.address)
	_, err := s.client.AcquireJob(testcluster.Context(t), &gavelv1.AcquireJobRequest{Job: "etl", Driver: "d", Ttl: durationpb.New(time.Hour)})
	require.NoError(t, err)
	return s
}

func (s *site) startServer(flags ...string) {
	s.server = testcluster.Start(s.t, s.dir, nil, append([]string{"server", "--data-dir", "data", "--bind", s.address}, flags...)...)
}

func (s *site) start(args ...string) *testcluster.Process {
	return testcluster.Start(s.t, s.dir, []string{"GAVEL_SERVERS=" + s.address}, args...)
}

// run returns all that the command printed.
func (s *site) run(wantStatus int, args ...string) string {
	s.t.Helper()
	p := s.start(args...)
	require.Equal(s.t, wantStatus, p.Wait(), p.Stderr())
	return p.Stderr() + p.Stdout()
}

// states gives every host's state, as in "a:active b:lost".
func (s *site) states() string {
	list, err := s.client.ListAllHosts(testcluster.Context(s.t), &gavelv1.ListHostsRequest{})
	require.NoError(s.t, err)
	return statesOf(list)
}

func statesOf(list *gavelv1.ListHostsResponse) string {
	var states []string
	for _, host := range list.GetHosts() {
		states = append(states, host.GetHost()+":"+enumWord(host.GetState()))
	}
	return strings.Join(states, " ")
}

// await watches for a host's state, its agent's, and its generation, as in "lost dead 2".
func (s *site) await(name, want string) *gavelv1.Host {
	s.t.Helper()
	return testcluster.AwaitHost(s.t, s.client, name, func(h *gavelv1.Host) bool {
		return fmt.Sprint(enumWord(h.GetState()), " ", enumWord(h.GetAgentState()), " ", h.GetGeneration()) == want
	})
}

func (s *site) release(host string, keepOutputs bool) {
	_, err := s.client.ReleaseHost(testcluster.Context(s.t), &gavelv1.ReleaseHostRequest{Job: "etl", Epoch: 1, Host: host, KeepOutputs: keepOutputs})
	require.NoError(s.t, err)
}

func hostsPrinted(t *testing.T, p *testcluster.Process) *gavelv1.ListHostsResponse {
	t.Helper()
	require.Zero(t, p.Wait(), p.Stderr())
	list := &gavelv1.ListHostsResponse{}
	require.NoError(t, protojson.Unmarshal([]byte(p.Stdout()), list))
	return list
}

func TestHostDecommissionAndRecommission(t *testing.T) {
	s := newSite(t)
	require.Contains(t, s.run(0, "host", "decommission", "A.", "b,a", "--reason", "new\x1b[2J\nrack"), `never heard of "a", "b".`)
	require.NotContains(t, s.run(0, "host", "decommission", "b", "--source", "scaler", "--timeout", "10m"), "warning")
	s.run(0, "host", "decommission", "c", "--timeout", "never")
	require.Equal(t, "d\x1b:decommissioned", statesOf(hostsPrinted(t, s.start("host", "decommission", "d\x1b", "--timeout", "0", "--json"))))

	list := s.run(0, "host", "list")
	require.NotContains(t, list, "\x1b")
	require.Regexp(t, `\na +decommissioning +[-\d]+ [:\d]+ \(in (59m\d+s|1h0m0s)\) +1 +- +no +notice from operator \("new\\x1b\[2J\\nrack"\) +job etl \(not released\)\n`, list)
	require.Regexp(t, `\nb .*\(in (9m\d+s|10m0s)\) .* notice from operator .*; notice from scaler +job etl \(not released\)\n`, list)
	require.Regexp(t, `\nc +decommissioning +never `, list)
	require.Regexp(t, `\n"d\\x1b" +decommissioned +- +2 `, list)
	completion := s.start("__complete", "host", "recommission", "a", "")
	require.Zero(t, completion.Wait())
	require.Regexp(t, `^b\nc\n:\d+\n$`, completion.Stdout())

	require.Contains(t, s.run(0, "host", "recommission", "b", "--source", "operator"), "b is still blacklisted by: notice from scaler\n")
	require.NotContains(t, s.run(0, "host", "recommission", "a", "b", "d\x1b"), "warning")
	require.Contains(t, s.run(0, "host", "recommission", "typo"), `never heard of "typo"`)
	s.run(0, "host", "decommission", "a") // If this reused the withdrawn notice's id, it would do nothing.
	require.Equal(t, "a:decommissioning b:active c:decommissioning d\x1b:active", statesOf(hostsPrinted(t, s.start("host", "list", "--json"))))
}

func TestHostExcludeAndInclude(t *testing.T) {
	s := newSite(t)
	s.run(0, "host", "exclude", "a", "--reason", "bad disk")
	s.run(0, "host", "exclude", "a", "b", "--job", "etl")
	bar := hostsPrinted(t, s.start("host", "exclude", "c", "--executor", "7", "--timeout", "5m", "--json")).GetHosts()[0].GetExclusions()[0]
	require.WithinDuration(t, time.Now().Add(5*time.Minute), bar.GetDeadline().AsTime(), testcluster.Patience)

	list := s.run(0, "host", "list")
	require.Regexp(t, `\na +active .* no +exclusion \(bad disk\); exclusion for job etl until \d`, list)
	require.Regexp(t, `\nb +active .* yes +exclusion for job etl `, list)
	require.Regexp(t, `\nc +active .* yes +exclusion of executor 7 until \d`, list)
	require.Regexp(t, `\nb +active .* no +exclusion for job etl `, s.run(0, "host", "list", "--job", "etl"))
	require.Contains(t, s.run(exitFailure, "host", "exclude", "a", "--job", "elt"), `there is no job "elt"`)

	require.Contains(t, s.run(0, "host", "recommission", "a"), "a is still blacklisted by: exclusion (bad disk)")
	require.Contains(t, s.run(0, "host", "include", "a"), "a is still blacklisted by: exclusion for job etl")
	require.NotContains(t, s.run(0, "host", "include", "a", "b", "--job", "etl"), "warning")
	s.run(0, "host", "include", "c", "--executor", "7")
	require.NotContains(t, s.run(0, "host", "list"), "exclusion")
}

func TestHostWaitShowsWhatHoldsItAndOutlastsAnOutage(t *testing.T) {
	s, ctx := newSite(t), testcluster.Context(t)
	_, err := s.client.StartStage(ctx, &gavelv1.StartStageRequest{Job: "etl", Epoch: 1, Stage: "map", Partitions: 2, Shuffle: true})
	require.NoError(t, err)
	wait := s.start("host", "decommission", "a", "b", "--timeout", "never", "--wait", "--json", "--connect-timeout", "3s")
	wait.WaitForText("b waits for")

	// The client warns after more than 3 s of silence, which is past --connect-timeout.
	s.server.Kill()
	wait.WaitForText("not answering")
	s.startServer()

	_, err = s.client.Commit(ctx, &gavelv1.CommitRequest{Job: "etl", Stage: "map", Attempt: &gavelv1.Attempt{Epoch: 1}, Host: "a"})
	require.NoError(t, err)
	wait.WaitForText("a waits for job etl (not released, 1 shuffle output)")
	s.release("a", true)
	wait.WaitForText("a waits for job etl (still needs 1 shuffle output)")
	s.release("b", false)
	wait.WaitForText("b is decommissioned.")
	require.False(t, wait.Exited())
	s.release("a", false)
	require.Equal(t, "a:decommissioned b:decommissioned", statesOf(hostsPrinted(t, wait)))
	require.Equal(t, 1, strings.Count(wait.Stderr(), "b waits for job etl (not released), with no deadline.\n"))
	require.Equal(t, 1, strings.Count(wait.Stderr(), "never heard of"))
}

func TestHostWaitEndsAtTheDeadlineARecommissionOrASignal(t *testing.T) {
	s := newSite(t)
	require.Regexp(t, `\na +decommissioned `, s.run(0, "host", "decommission", "a", "--timeout", "300ms", "--wait"))

	recommissioned, interrupted := s.start("host", "decommission", "b", "--wait"), s.start("host", "decommission", "c", "--wait")
	recommissioned.WaitForText("b waits for job etl (not released), until ")
	s.run(0, "host", "recommission", "b")
	require.Equal(t, exitFailure, recommissioned.Wait())
	require.Contains(t, recommissioned.Stderr(), `host "b" is active again: it was recommissioned`)

	interrupted.WaitForText("c waits for")
	interrupted.Signal(syscall.SIGINT)
	require.Equal(t, exitInterrupted, interrupted.Wait())
	require.Equal(t, "a:decommissioned b:active c:decommissioning", s.states())
}

func TestHostAndAgentUsage(t *testing.T) {
	s := newSite(t)
	// Each --notice has an address on loopback, so that a broken check cannot reach a real metadata service.
	agent, metadata := "agent --join "+s.address, newMockService(t, nil).url
	for line, want := range map[string]string{
		"host decommission":                               "name one or more hosts",
		"host decommission a .":                           "name one or more hosts",
		"host decommission a --timeout 120":               "such as 90s",
		"host decommission a --timeout -1s":               "such as 90s",
		"host decommission a --connect-timeout 0":         "must be positive",
		"host recommission a --source=":                   "it is empty",
		"host exclude a --job=":                           "it is empty",
		"host drain a":                                    "unknown command",
		"host sync":                                       "either --yarn-exclude or --yarn-url",
		"host sync --yarn-exclude f --interval 1s":        "needs --watch",
		"host sync --yarn-exclude f --watch --interval 0": "must be positive",
		"agent":       "--join",
		"agent drain": "--drain-file",
		"agent drain --drain-file f --cancel --wait":        "either --cancel or --wait",
		"host sync --yarn-exclude f --yarn-url " + metadata: "either --yarn-exclude or --yarn-url",
		agent + " --host=":                                                  "it is empty",
		agent + " --notice-url=":                                            "it is empty",
		agent + " --notice-url " + metadata:                                 "needs --notice",
		agent + " --notice aws --notice-url " + metadata:                    "ec2, gce or azure",
		agent + " --notice gce --notice-url " + metadata + "?recursive=yes": "cannot have a query",
	} {
		require.Contains(t, s.run(exitUsage, strings.Fields(line)...), want, line)
	}
	require.Empty(t, s.states())
}

func TestWaitAndListShowAJobInItsGrace(t *testing.T) {
	s, ctx := newSite(t), testcluster.Context(t)
	_, err := s.client.StartStage(ctx, &gavelv1.StartStageRequest{Job: "etl", Epoch: 1, Stage: "map", Partitions: 1, Shuffle: true})
	require.NoError(t, err)
	_, err = s.client.Commit(ctx, &gavelv1.CommitRequest{Job: "etl", Stage: "map", Attempt: &gavelv1.Attempt{Epoch: 1}, Host: "a"})
	require.NoError(t, err)
	wait := s.start("host", "decommission", "a", "--wait")
	wait.WaitForText("a waits for job etl (not released, 1 shuffle output)")
	_, err = s.client.ReleaseJob(ctx, &gavelv1.ReleaseJobRequest{Job: "etl", Epoch: 1})
	require.NoError(t, err)
	const inGrace = "job etl (no driver; 1 shuffle output, held until 2"
	wait.WaitForText("a waits for " + inGrace)
	require.Contains(t, s.run(0, "host", "list"), inGrace)
}

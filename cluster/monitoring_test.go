package cluster_test

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/testcluster"
)

func TestReadinessFollowsTheLeaderAndLivenessDoesNot(t *testing.T) {
	t.Parallel()
	configs := testcluster.Configs(t, 2)
	node := testcluster.Open(t, configs[0])
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	h2c := &http.Client{Transport: &http.Transport{Protocols: protocols}}
	defer h2c.CloseIdleConnections()
	health := grpchealth.NewClient(h2c, "http://"+node.Address(), connect.WithGRPC())
	await := func(status int, text string, serving grpchealth.Status) {
		testcluster.WaitFor(t, text, func() bool {
			gotStatus, gotText := get(t, node, "/readyz")
			reply, err := health.Check(t.Context(), &grpchealth.CheckRequest{Service: "gavel.v1.CoordinatorService"})
			require.NoError(t, err)
			return gotStatus == status && strings.Contains(gotText, text) && reply.Status == serving
		})
		live, _ := get(t, node, "/livez")
		require.Equal(t, http.StatusOK, live)
	}
	await(http.StatusServiceUnavailable, "no cluster yet", grpchealth.StatusNotServing)
	other := testcluster.Open(t, configs[1])
	await(http.StatusOK, "ok", grpchealth.StatusServing)
	other.Crash()
	await(http.StatusServiceUnavailable, "no leader", grpchealth.StatusNotServing)
}

func TestMetricsHaveAllThatAlertsAndDocsNameAndNoUsersNames(t *testing.T) {
	t.Parallel()
	s := newSecured(t, 1).open()
	c, scrape := s.nodes[0].Client(), func() string {
		_, text := s.send(s.nodes[0], s.store("admin").Token(), "/metrics", nil)
		return string(text)
	}
	use := func(name string) {
		_, err := c.AcquireJob(testcluster.Context(t), &gavelv1.AcquireJobRequest{Job: name, Driver: name})
		require.NoError(t, err)
		_, err = c.ExcludeHost(testcluster.Context(t), &gavelv1.ExcludeHostRequest{Host: name})
		require.NoError(t, err)
		_, err = c.GetStage(testcluster.Context(t), &gavelv1.GetStageRequest{Job: name, Stage: name})
		require.Error(t, err)
	}
	use("private")
	lines := strings.Count(scrape(), "\ngavel_")
	for i := range 20 {
		use(fmt.Sprint("private", i))
	}
	metrics := scrape()
	require.Equal(t, lines, strings.Count(metrics, "\ngavel_"))
	require.NotContains(t, metrics, "private")
	for _, line := range []string{`gavel_calls_total{code="not_found",method="GetStage"} 21`, `gavel_hosts{state="active"} 21`, "gavel_is_leader 1"} {
		require.Contains(t, metrics, "\n"+line+"\n")
	}

	for _, path := range []string{"../deploy/alerts.yaml", "../docs/monitoring.md"} {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		for _, name := range regexp.MustCompile(`gavel_\w+`).FindAllString(string(text), -1) {
			require.Regexp(t, `(?m)^(# TYPE )?`+name+`[ {]`, metrics, path)
		}
	}
}

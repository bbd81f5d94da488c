package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/testcluster"
)

func TestJobsOnADevCluster(t *testing.T) {
	t.Parallel()
	dir, temporary := workspace(t), t.TempDir()
	server := testcluster.Span(t, devNodes*devPortStep)
	dev := testcluster.Start(t, "", []string{"TMPDIR=" + temporary}, "dev", "--bind", server)
	dev.WaitForText("export GAVEL_SERVERS=" + server + ",")
	at := func(status int, args ...string) string {
		return gavel(t, dir, status, append([]string{args[0], "--servers", server}, args[1:]...)...)
	}
	require.Equal(t, 3, strings.Count(at(0, "status"), " yes "))

	const awkward = "night\x1b[2J\nly"
	at(0, "run", "--job", awkward, "--out", "out", "a", "b", "--", "cat")
	c := testcluster.Client(t, server)
	job, err := c.AcquireJob(testcluster.Context(t), &gavelv1.AcquireJobRequest{Job: "spark", Driver: "d"})
	require.NoError(t, err)
	_, err = c.StartStage(testcluster.Context(t), &gavelv1.StartStageRequest{Job: "spark", Epoch: job.GetEpoch(), Stage: "s"})
	require.NoError(t, err)
	_, err = c.SealStage(testcluster.Context(t), &gavelv1.SealStageRequest{Job: "spark", Epoch: job.GetEpoch(), Stage: "s"})
	require.NoError(t, err)

	require.Regexp(t, `\n"night\\x1b\[2J\\nly" +succeeded +2/2 `, at(0, "job", "list"))
	require.NotContains(t, at(0, "job", "list", "sp"), "night")
	require.Regexp(t, `\ntasks +published +2/2 `, at(0, "job", "show", awkward))
	var shown struct {
		Job    struct{ Job, Outcome string }
		Stages []struct{ Committed int }
	}
	require.NoError(t, json.Unmarshal([]byte(at(0, "job", "show", "--json", awkward)), &shown))
	require.Equal(t, "{{"+awkward+" OUTCOME_SUCCEEDED} [{2}]}", fmt.Sprint(shown))
	require.Contains(t, gavel(t, "", 0, "__complete", "job", "show", "--servers", server, "s"), "spark\n")

	require.Contains(t, at(exitFailure, "run", "--job", "spark", "--overwrite", "--takeover", "--out", "other", "a", "--", "cat"), "another program's")
	require.Contains(t, at(exitFailure, "run", "--job", awkward, "--out", "other", "a", "b", "--", "cat"), "another output directory")
	require.NoError(t, os.RemoveAll(dir+"/out"))
	require.Contains(t, at(exitFailure, "run", "--job", awkward, "--out", "out", "a", "b", "--", "cat"), "recorded as published")

	require.Contains(t, at(exitFailure, "job", "delete", "spark"), "--force")
	at(0, "job", "delete", "--force", "spark")
	at(0, "job", "delete", awkward)
	require.Contains(t, at(exitFailure, "job", "show", "spark"), `there is no job "spark"`)
	require.JSONEq(t, `{"jobs":[],"nextPageToken":""}`, at(0, "job", "list", "--json"))

	dev.Signal(syscall.SIGINT)
	require.Zero(t, dev.Wait())
	left, _ := os.ReadDir(temporary)
	require.Empty(t, left)
}

func TestVersionCompletionAndUsage(t *testing.T) {
	t.Parallel()
	require.Contains(t, gavel(t, "", 0, "version"), "data format 1")
	require.Contains(t, gavel(t, "", 0, "completion", "bash"), "__start_gavel")
	require.Contains(t, gavel(t, "", exitUsage, "job", "remove"), "unknown command")
	require.Contains(t, gavel(t, "", exitUsage, "server"), "--data-dir")
	p := testcluster.Start(t, "", []string{"GAVEL_EXPECT=three"}, "server")
	require.Equal(t, exitUsage, p.Wait())
	require.Contains(t, p.Stderr(), "GAVEL_EXPECT")
}

func TestStandbyLeavesAJobThatTurnsOutToBeAnotherProgramsAlone(t *testing.T) {
	t.Parallel()
	node, ctx := testcluster.Open(t, cluster.Config{DataDir: t.TempDir(), Bind: "127.0.0.1:0"}), testcluster.Context(t)
	job, err := driver.Acquire(ctx, node.Client(), "etl", driver.Options{})
	require.NoError(t, err)
	standby := testcluster.Start(t, workspace(t), nil, "run", "--servers", node.Address(), "--job", "etl", "--out", "out", "a", "--", "cat")
	standby.WaitForText("Waiting as standby")
	_, err = job.Run(driver.Stage{Name: "map"}, nil)
	require.NoError(t, errors.Join(err, job.Release()))

	require.Equal(t, exitFailure, standby.Wait())
	after, err := node.Client().GetJob(ctx, &gavelv1.GetJobRequest{Job: "etl"})
	require.NoError(t, err)
	require.EqualValues(t, 1, after.GetOpenStages())
}

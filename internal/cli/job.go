package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/driver"
)

type jobCommands struct {
	*remote
	force bool
	// ofRun is the value of --of-run: the output directory of a "gavel run" that had no servers.
	ofRun string
}

func newJobCommand() *cobra.Command {
	command := newGroup("job", "List, show and delete a cluster's jobs")
	j := &jobCommands{remote: addRemoteFlags(command, 10*time.Second)}
	remove := j.command("delete NAME", "Forget a job and free its name. No file is touched", cobra.ExactArgs(1), j.delete)
	remove.Flags().BoolVar(&j.force, "force", false, "delete it even if it has a live driver, which is fenced, or is in the middle of publishing")
	command.AddCommand(
		j.command("list [PREFIX]", "List the jobs", cobra.MaximumNArgs(1), j.list),
		j.withRunFlag(j.command("show NAME", "Show a job, what it waits for, and its stages", j.nameOrRun, j.show)),
		j.withRunFlag(j.command("history NAME", "Show a job's drivers, stages and failures, in order", j.nameOrRun, j.history)),
		remove,
	)
	return command
}

func (j *jobCommands) command(use, short string, args cobra.PositionalArgs, do func(context.Context, *client.Client, io.Writer, string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: usage(args), ValidArgsFunction: j.completeName,
		RunE: func(command *cobra.Command, args []string) error {
			if j.ofRun != "" {
				return j.withRun(command.Context(), append(args, "")[0], func(ctx context.Context, c *client.Client, name string) error {
					return do(ctx, c, command.OutOrStdout(), name)
				})
			}
			return j.with(command.Context(), func(ctx context.Context, c *client.Client) error {
				return do(ctx, c, command.OutOrStdout(), append(args, "")[0])
			})
		},
	}
}

func (j *jobCommands) completeName(command *cobra.Command, args []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
	if len(args) == 0 && ReadEnvironment(command.Flags()) == nil {
		j.timeout = time.Second
		_ = j.with(command.Context(), func(ctx context.Context, c *client.Client) error { // With no answer, offer nothing.
			page, err := c.ListJobs(ctx, &gavelv1.ListJobsRequest{Prefix: prefix})
			for _, job := range page.GetJobs() {
				if cell(job.GetJob()) == job.GetJob() {
					names = append(names, job.GetJob())
				}
			}
			return err
		})
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (j *jobCommands) list(ctx context.Context, c *client.Client, to io.Writer, prefix string) error {
	jobs, err := c.ListAllJobs(ctx, prefix)
	if err != nil {
		return err
	}
	if j.json {
		return printJSON(to, apiJSON{&gavelv1.ListJobsResponse{Jobs: jobs}})
	}
	rows := [][]any{{"JOB", "STATE", "COMMITTED", "CREATED", "DRIVER"}}
	for _, job := range jobs {
		rows = append(rows, []any{job.GetJob(), stateOf(job), fraction(job.GetCommitted(), job.GetPartitions()), localTime(job.GetCreatedAt().AsTime()), job.GetDriver()})
	}
	return printTable(to, rows)
}

func (j *jobCommands) show(ctx context.Context, c *client.Client, to io.Writer, name string) error {
	job, err := c.GetJob(ctx, &gavelv1.GetJobRequest{Job: name})
	if err != nil {
		return err
	}
	stages, err := c.ListAllStages(ctx, name)
	if err != nil {
		return err
	}
	if j.json {
		listed := make([]apiJSON, len(stages))
		for i, stage := range stages {
			listed[i] = apiJSON{stage}
		}
		return printJSON(to, map[string]any{"job": apiJSON{job}, "stages": listed})
	}
	rows := [][]any{
		{"Job", job.GetJob()}, {"State", stateOf(job)}, {"Driver", job.GetDriver()}, {"Epoch", job.GetEpoch()},
		{"Run", job.GetRunId()}, {"Lease", job.GetTtl().AsDuration()}, {"Created", localTime(job.GetCreatedAt().AsTime())},
	}
	if job.GetFinishedAt() != nil {
		rows = append(rows, []any{"Finished", localTime(job.GetFinishedAt().AsTime())})
	}
	if job.GetOutput() != "" {
		rows = append(rows, []any{"Output", job.GetOutput()})
	}
	if wait := describeJobWait(job); wait != "" {
		rows = append(rows, []any{"Waiting for", wait})
	}
	rows = append(rows, nil, []any{"STAGE", "STATE", "COMMITTED", "HELD", "ATTEMPT"})
	for _, s := range stages {
		rows = append(rows, []any{s.GetStage(), enumWord(s.GetState()), fraction(s.GetCommitted(), s.GetPartitions()), s.GetHeld(), s.GetStageAttempt()})
	}
	if err = printTable(to, rows); err == nil && job.GetFailure() != "" {
		_, err = fmt.Fprintf(to, "\nIts last run failed: %s\n", indented(job.GetFailure()))
	}
	return err
}

func describeJobWait(job *gavelv1.GetJobResponse) string {
	what, since := job.GetWaitingFor(), job.GetWaitingSince()
	if job.GetLease() != gavelv1.LeaseState_LEASE_STATE_LIVE && job.GetOutcome() == gavelv1.Outcome_OUTCOME_UNSPECIFIED {
		what, since = "a new driver", job.GetLeaseChangedAt()
	}
	if since == nil {
		return what
	}
	return what + ", since " + localTime(since.AsTime())
}

func (j *jobCommands) delete(ctx context.Context, c *client.Client, to io.Writer, name string) error {
	job, err := c.GetJob(ctx, &gavelv1.GetJobRequest{Job: name})
	if err != nil {
		return err
	}
	_, err = c.DeleteJob(ctx, &gavelv1.DeleteJobRequest{Job: name, RunId: job.GetRunId()})
	if reason := client.Reason(err); reason == gavelv1.ErrorReason_ERROR_REASON_LEASE_LIVE || reason == gavelv1.ErrorReason_ERROR_REASON_STAGE_SEALED {
		if !j.force {
			return fmt.Errorf("%w\nPass --force to delete it even so", err)
		}
		var taken *driver.Job
		if taken, err = driver.Acquire(ctx, c, name, driver.Options{Takeover: true}); err == nil {
			err = taken.Discard("gavel job delete --force")
		}
	}
	if err != nil {
		return err
	}
	if j.json {
		return printJSON(to, apiJSON{&gavelv1.DeleteJobResponse{Deleted: true}})
	}
	_, err = fmt.Fprintf(to, "Deleted job %q.\n", name)
	return err
}

func stateOf(job *gavelv1.GetJobResponse) string {
	switch {
	case job.GetOutcome() != gavelv1.Outcome_OUTCOME_UNSPECIFIED:
		return enumWord(job.GetOutcome())
	case job.GetLease() != gavelv1.LeaseState_LEASE_STATE_LIVE:
		return enumWord(job.GetLease())
	case job.GetSealedStages() > 0:
		return "publishing"
	default:
		return "running"
	}
}

func fraction[N int32 | int64](part, whole N) string {
	return fmt.Sprintf("%d/%d", part, whole)
}

func localTime(t time.Time) string {
	return t.Local().Format(time.DateTime)
}

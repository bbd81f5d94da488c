package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/datacopy"
)

func (j *jobCommands) withRunFlag(command *cobra.Command) *cobra.Command {
	command.Flags().Var((*nonEmpty)(&j.ofRun), "of-run", "in place of NAME: the job of a gavel run with no servers, whose output is this `DIR`")
	return command
}

// nameOrRun checks the arguments. Cobra calls it before the GAVEL_ variables are read, so it reads them itself: one may
// give --of-run.
func (j *jobCommands) nameOrRun(command *cobra.Command, args []string) error {
	if ReadEnvironment(command.Flags()) == nil && j.ofRun != "" {
		return cobra.MaximumNArgs(1)(command, args)
	}
	return cobra.ExactArgs(1)(command, args)
}

// withRun opens a copy of the embedded node that "gavel run" keeps in its output directory. If name is empty, it
// uses that node's only job.
func (j *jobCommands) withRun(ctx context.Context, name string, do func(ctx context.Context, c *client.Client, name string) error) error {
	dataDir := filepath.Join(j.ofRun, driver.PrivateDir, "node")
	if _, err := os.Stat(dataDir); err != nil {
		return fmt.Errorf("%q has no record of a run without servers: %w", j.ofRun, err)
	}
	err := datacopy.With(ctx, dataDir, func(copied string) error {
		node, err := cluster.Open(cluster.Config{DataDir: copied})
		if err != nil {
			return fmt.Errorf("reading a copy of %q: %w", dataDir, err)
		}
		return cmp.Or(j.withRunJob(ctx, node.Client(), name, do), node.Close())
	})
	if errors.Is(err, cluster.ErrLocked) {
		return fmt.Errorf("gavel run is still using %q: ask again once it has ended", j.ofRun)
	}
	return err
}

func (j *jobCommands) withRunJob(ctx context.Context, c *client.Client, name string, do func(context.Context, *client.Client, string) error) error {
	ctx, cancel := context.WithTimeout(ctx, j.timeout)
	defer cancel()
	if name == "" {
		jobs, err := c.ListAllJobs(ctx, "")
		if err != nil {
			return err
		} else if len(jobs) != 1 {
			return fmt.Errorf("%q has a record of %s: give a name", j.ofRun, count(len(jobs), "job"))
		}
		name = jobs[0].GetJob()
	}
	return do(ctx, c, name)
}

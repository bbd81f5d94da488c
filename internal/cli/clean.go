package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/leftovers"
)

type cleanCommand struct {
	remote
	options leftovers.Options
}

func newCleanCommand() *cobra.Command {
	c := &cleanCommand{}
	command := &cobra.Command{
		Use:   "clean LOCATION...",
		Short: "List what jobs have left in directories or on S3, and remove what none needs",
		Long: "Lists the staging, saved shuffles and pending uploads under each LOCATION, a directory or s3://BUCKET/PREFIX, and says whether a job needs them.\n" +
			"It changes nothing without --remove. Spark's staging is beside its output, so give the output's parent directory.",
		Example: "  gavel clean out\n  gavel clean --servers a:7600,b:7600,c:7600 --remove /warehouse s3://bucket/warehouse",
		Args:    usage(cobra.MinimumNArgs(1)),
		RunE: func(command *cobra.Command, args []string) error {
			return c.run(command.Context(), command.OutOrStdout(), args)
		},
	}
	flags := command.Flags()
	flags.BoolVar(&c.options.Remove, "remove", false, "remove what is unneeded; without it, this is a dry run")
	flags.BoolVar(&c.options.GiveUp, "give-up", false, "discard the commits of each interrupted gavel run that had no servers, unless that run has begun to publish")
	flags.StringVar(&c.options.WorkDir, "work-dir", "", "the local `DIR` that the jobs were given as their --work-dir (default for S3: gavel in your cache directory)")
	flags.Var(&addressList{addresses: &c.servers}, "servers", "the cluster that ran the jobs; without it, only the leftovers of a gavel run that had no servers are judged")
	addCredentials(flags, &c.credentials)
	flags.DurationVar(&c.timeout, "connect-timeout", 20*time.Second, "how long to wait for an answer")
	flags.BoolVar(&c.json, "json", false, "print JSON")
	_ = command.MarkFlagDirname("work-dir")
	return command
}

func (c *cleanCommand) run(ctx context.Context, to io.Writer, locations []string) (err error) {
	if c.timeout <= 0 {
		return usagef("--connect-timeout must be positive")
	}
	for i, location := range locations {
		if locations[i], err = leftovers.Resolve(location); err != nil {
			return usageError{err}
		}
	}
	if len(c.servers) > 0 {
		if c.options.Servers, err = c.connect(); err != nil {
			return err
		}
		defer c.options.Servers.Client.Close()
	}

	items := []leftovers.Item{}
	var unlisted error
	for _, location := range locations {
		found, err := leftovers.Clean(ctx, location, c.options)
		if items = append(items, found...); err != nil {
			unlisted = errors.Join(unlisted, fmt.Errorf("cannot list all of %q: %w", location, err))
		}
	}
	if c.json {
		err = printJSON(to, map[string]any{"leftovers": items})
	} else if len(items) > 0 || unlisted == nil {
		err = printLeftovers(to, items)
	}
	if failed := totalOf(items, leftovers.Failed); failed.items > 0 {
		err = errors.Join(err, fmt.Errorf("could not judge or remove %s", count(failed.items, "leftover")))
	}
	return errors.Join(unlisted, err)
}

func (c *cleanCommand) connect() (_ *leftovers.Cluster, err error) {
	servers := &leftovers.Cluster{Patience: c.timeout}
	if c.credentials != "" {
		grant, err := credentials.ReadGrant(c.credentials)
		if err != nil {
			return nil, err
		}
		servers.JobPrefix = grant.Prefix
	}
	servers.Client, err = client.New(client.Config{Servers: c.servers, Credentials: c.credentials})
	return servers, err
}

func printLeftovers(to io.Writer, items []leftovers.Item) error {
	if len(items) == 0 {
		_, err := fmt.Fprintln(to, "No job has left anything there. Spark's staging is in the directory above its output.")
		return err
	}
	rows := [][]any{{"STATE", "KIND", "JOB", "FILES", "SIZE", "AGE", "PATH", "WHY"}}
	for _, item := range items {
		size, age := humanize.IBytes(uint64(item.Bytes)), "-"
		if item.State == leftovers.Unknown && item.Bytes == 0 {
			size = "-"
		}
		if !item.Modified.IsZero() {
			age = humanize.RelTime(item.Modified, time.Now(), "ago", "ahead")
		}
		rows = append(rows, []any{item.State, item.Kind, cmp.Or(item.Job, "-"), item.Files, size, age, item.Path, item.Reason})
	}
	if err := printTable(to, rows); err != nil {
		return err
	}
	kept := totalOf(items, leftovers.Live, leftovers.Resumable, leftovers.Publishing, leftovers.Unknown, leftovers.Failed)
	summary := fmt.Sprintf("Removed %v, and kept %v.", totalOf(items, leftovers.Removed), kept)
	if unneeded := totalOf(items, leftovers.Unneeded); unneeded.items > 0 {
		summary = fmt.Sprintf("Nothing was changed. --remove would remove %v, and keep %v.", unneeded, kept)
	} else if kept.items == len(items) {
		summary = fmt.Sprintf("Nothing can be removed. Kept %v.", kept)
	}
	_, err := fmt.Fprintf(to, "\n%s\n", summary)
	return err
}

type leftoverTotal struct {
	items int
	bytes int64
}

func totalOf(items []leftovers.Item, states ...leftovers.State) (total leftoverTotal) {
	for _, item := range items {
		if slices.Contains(states, item.State) {
			total.items, total.bytes = total.items+1, total.bytes+item.Bytes
		}
	}
	return total
}

func (t leftoverTotal) String() string {
	return fmt.Sprintf("%s (%s)", count(t.items, "leftover"), humanize.IBytes(uint64(t.bytes)))
}

package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/backup"
)

func newSnapshotCommand() *cobra.Command {
	command := newGroup("snapshot", "Back up a cluster, and restore one")
	command.AddCommand(newSaveCommand(), newInspectCommand(), newRestoreCommand())
	return command
}

func newSaveCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "save FILE",
		Short: "Write a backup with every decision that the cluster has answered so far",
		Long:  "Write a backup with every decision that the cluster has answered so far.\nAn existing FILE is replaced only if it is a backup, and only once the new backup is complete, checked and synced.",
		Args:  usage(cobra.ExactArgs(1)),
	}
	remote := addServerFlags(command, 20*time.Second)
	command.RunE = func(command *cobra.Command, args []string) error {
		if args[0] == "-" {
			return usagef("give a file: a backup is checked after it is written, so it cannot go to standard output")
		}
		return remote.with(command.Context(), func(first context.Context, c *client.Client) error {
			// The timeout applies only to this first answer, since saving a large state takes long.
			if _, err := c.ListMembers(first, &gavelv1.ListMembersRequest{}); err != nil && client.Reason(err) != gavelv1.ErrorReason_ERROR_REASON_PERMISSION_DENIED {
				return err
			}
			ctx, cancel := context.WithTimeout(command.Context(), time.Hour)
			defer cancel()
			return remote.report(command, nil, c.SaveSnapshot(ctx, args[0]), "Saved %s.", cell(args[0]))
		})
	}
	return command
}

// inspection is the output of "gavel snapshot inspect --json".
type inspection struct {
	ClusterID      string    `json:"clusterId"`
	TakenAt        time.Time `json:"takenAt"`
	Version        string    `json:"version"`
	Level          uint32    `json:"level"`
	Jobs           int       `json:"jobs"`
	UnfinishedJobs int       `json:"unfinishedJobs"`
	Hosts          int       `json:"hosts"`
	Bytes          int64     `json:"bytes"`
	Checksum       string    `json:"checksum"`
}

func newInspectCommand() *cobra.Command {
	command := &cobra.Command{Use: "inspect FILE", Short: "Check a backup, and say what it holds", Args: usage(cobra.ExactArgs(1))}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		file, err := backup.Read(args[0])
		if err != nil {
			return err
		}
		census := file.State.Census()
		i := inspection{
			ClusterID: file.Header.GetClusterId(), TakenAt: time.Unix(0, file.Header.GetTakenUnixNanos()).UTC(), Version: file.Header.GetVersion(),
			Level: file.State.Level(), UnfinishedJobs: census.Running + census.Waiting, Jobs: census.Running + census.Waiting + census.Finished,
			Bytes: file.Bytes, Checksum: file.Checksum,
		}
		for _, count := range census.Hosts {
			i.Hosts += count
		}
		if *asJSON {
			return printJSON(command.OutOrStdout(), i)
		}
		return printTable(command.OutOrStdout(), [][]any{
			{"Cluster", i.ClusterID}, {"Taken", i.TakenAt.Format(time.RFC3339)}, {"Version", fmt.Sprintf("%s, at feature level %d", i.Version, i.Level)},
			{"Jobs", fmt.Sprintf("%d, of which %d unfinished", i.Jobs, i.UnfinishedJobs)}, {"Hosts", i.Hosts},
			{"Size", humanize.IBytes(uint64(i.Bytes))}, {"Checksum", i.Checksum + ", correct"},
		})
	}
	return command
}

func newRestoreCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "restore FILE --data-dir DIR",
		Short: "Make one server's data directory from a backup",
		Long:  "Make one server's data directory from a backup. DIR must be new or empty.\n\n" + rebuildHelp,
		Args:  usage(cobra.ExactArgs(1)),
	}
	return asRebuild(command, func(args []string, config cluster.RebuildConfig) (*cluster.Rebuilt, error) {
		return cluster.Restore(args[0], config)
	})
}

func newRecoverCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "recover --data-dir DIR",
		Short: "Start again from one surviving server, once the quorum is lost for good",
		Long:  "Start again from one surviving server, which must be stopped. --dry-run shows where its data ends,\nwhich helps to pick the best of several survivors.\n\n" + rebuildHelp,
		Args:  usage(cobra.NoArgs),
	}
	return asRebuild(command, func(_ []string, config cluster.RebuildConfig) (*cluster.Rebuilt, error) {
		return cluster.Recover(config)
	})
}

const rebuildHelp = `Do this on one server only, with all the old ones stopped. It becomes a cluster of one, which the others
join from empty directories. Every driver from before is fenced, and no epoch or fencing token is reused.`

func asRebuild(command *cobra.Command, rebuild func([]string, cluster.RebuildConfig) (*cluster.Rebuilt, error)) *cobra.Command {
	var config cluster.RebuildConfig
	command.Flags().StringVar(&config.DataDir, "data-dir", "", "the server's data `DIR`ectory (required)")
	command.Flags().BoolVar(&config.DryRun, "dry-run", false, "only say what would be kept and lost")
	command.Flags().Uint64Var(&config.Floor, "floor", 0, "start epochs and fencing tokens above `N` (default: the current time in Unix nanoseconds)")
	_ = command.MarkFlagDirname("data-dir")
	command.RunE = func(command *cobra.Command, args []string) error {
		if config.DataDir == "" {
			return usagef("give a directory with --data-dir")
		}
		done, err := rebuild(args, config)
		if err != nil {
			return err
		}
		return printRebuilt(command.OutOrStdout(), done, config)
	}
	return command
}

func printRebuilt(to io.Writer, done *cluster.Rebuilt, config cluster.RebuildConfig) error {
	fmt.Fprintf(to, "The data ends at %s", done.AsOf.UTC().Format(time.RFC3339))
	if done.Index > 0 {
		fmt.Fprintf(to, ", in term %d at index %d", done.Term, done.Index)
	}
	fmt.Fprint(to, `.
Whatever the cluster decided after that is lost: a task that committed may run again, a job that
finished may run and publish again, and a host's notice may have to be given again.

`)
	if len(done.Unfinished) > 0 {
		fmt.Fprint(to, "These jobs were unfinished then. Stop their old drivers, and look at their output before you run them again:\n\n")
		rows := [][]any{{"JOB", "COMMITTED", "PARTITIONS", "SEALED STAGES"}}
		for _, job := range done.Unfinished {
			rows = append(rows, []any{job.GetJob(), job.GetCommitted(), job.GetPartitions(), job.GetSealedStages()})
		}
		if err := printTable(to, rows); err != nil {
			return err
		}
		fmt.Fprintln(to)
	}
	if config.DryRun {
		fmt.Fprintln(to, "Nothing was changed.")
	} else {
		fmt.Fprintf(to, "%s now holds a cluster of one, with epochs and tokens above %d.\nStart its server. Then start the others on empty directories.\n", cell(config.DataDir), done.Floor)
	}
	return nil
}

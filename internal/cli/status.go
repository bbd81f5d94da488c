package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/gavel/gavel/internal/status"
)

func newStatusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "status",
		Short: "Show the servers and their leader, or why there is none",
		Long:  "Show the servers and their leader, or why there is none. It fails only if no server answers.",
		Args:  usage(cobra.NoArgs),
	}
	remote := addRemoteFlags(command, 2*time.Second)
	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx, cancel := context.WithTimeout(command.Context(), remote.timeout)
		defer cancel()
		report, err := status.Gather(ctx, remote.servers, remote.credentials)
		if err != nil {
			return err
		}
		if remote.json {
			err = printJSON(command.OutOrStdout(), report)
		} else {
			err = printStatus(command.OutOrStdout(), report)
		}
		if !slices.ContainsFunc(report.Servers, status.Server.Reachable) {
			return errors.New("no server answers: check --servers and --credentials")
		}
		return err
	}
	return command
}

func printStatus(to io.Writer, report status.Report) error {
	if report.Leader != "" {
		fmt.Fprintf(to, "Cluster %s, leader %s\n\n", cell(report.ClusterID), cell(report.Leader))
	} else {
		fmt.Fprintf(to, "No leader: %s\n\n", cell(report.Problem))
	}
	for _, alarm := range report.Alarms {
		fmt.Fprintf(to, "ALARM: %s\n\n", cell(alarm))
	}
	rows := [][]any{{"ADDRESS", "ID", "ROLE", "VOTER", "TERM", "APPLIED", "STATE", "VERSION"}}
	var failures []string
	for _, s := range report.Servers {
		voter := map[bool]string{true: "yes", false: "no"}[s.Voter]
		if s.Reachable() {
			size := humanize.IBytes(uint64(s.StateBytes)) + " of " + humanize.IBytes(uint64(s.QuotaBytes))
			rows = append(rows, []any{s.Address, s.ID, s.Role, voter, s.Term, s.AppliedIndex, size, s.Version})
		} else {
			rows, failures = append(rows, []any{s.Address, s.ID, s.Role, voter, "-", "-", "-", "-"}), append(failures, s.Error)
		}
	}
	err := printTable(to, rows)
	for i, failure := range failures {
		if i == 0 {
			fmt.Fprintln(to)
		}
		fmt.Fprintln(to, cell(failure))
	}
	return err
}

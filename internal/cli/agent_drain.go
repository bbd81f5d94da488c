package cli

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/gavel/gavel/internal/hostctl"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/notice"
)

func newDrainCommand() *cobra.Command {
	var path, reason, host string
	var timeout timeoutFlag
	var cancel, wait bool
	command := &cobra.Command{
		Use:   "drain --drain-file PATH [--timeout D] [--reason TEXT] [--wait | --cancel] [flags]",
		Short: "Tell this host's agent that the host is leaving",
		Long: `Tell this host's agent that the host is leaving, by writing the file that the agent watches.

It suits a shutdown script or a preStop hook. It contacts the servers only with --wait.`,
		Example:               "  gavel agent drain --drain-file /run/gavel.drain --timeout 5m --reason shutdown --wait --servers a.example:7600",
		Args:                  usage(cobra.NoArgs),
		DisableFlagsInUseLine: true,
	}
	flags := command.Flags()
	flags.StringVar(&path, "drain-file", "", "the `PATH` that the agent watches (required)")
	flags.Var(&timeout, "timeout", "how long the drain may last: a duration, 0, or never (default: 1h)")
	flags.StringVar(&reason, "reason", "", "`TEXT` to show in the list of hosts")
	flags.BoolVar(&cancel, "cancel", false, "remove the file, which withdraws the notice")
	flags.BoolVar(&wait, "wait", false, "block until the host is gone")
	flags.Var((*nonEmpty)(&host), "host", "with --wait: the agent's --host `NAME` (default: this machine's host name)")
	remote := addServerFlags(command, 30*time.Second)

	command.RunE = func(command *cobra.Command, _ []string) error {
		switch {
		case path == "":
			return usagef("give the agent's file with --drain-file")
		case cancel && wait:
			return usagef("give either --cancel or --wait")
		case cancel:
			return cancelDrain(command, path)
		}
		// Write the file first: the host is leaving even if the servers cannot be reached for the wait.
		if err := hostctl.WriteDrainFile(path, protocol.DurationOr(timeout.value, notice.DefaultTimeout), reason); err != nil {
			return err
		}
		fmt.Fprintf(command.OutOrStdout(), "Wrote %s. The agent that watches it gives notice.\n", cell(path))
		if !wait {
			return nil
		}
		return awaitDrain(command, remote, host)
	}
	return command
}

func cancelDrain(command *cobra.Command, path string) error {
	existed, err := hostctl.RemoveDrainFile(path)
	if existed {
		fmt.Fprintf(command.OutOrStdout(), "Removed %s. The agent that watches it withdraws its notice.\n", cell(path))
	} else if err == nil {
		fmt.Fprintf(command.OutOrStdout(), "Nothing to cancel: there is no %s.\n", cell(path))
	}
	return err
}

func awaitDrain(command *cobra.Command, remote *remote, host string) (err error) {
	if host == "" {
		if host, err = os.Hostname(); err != nil {
			return fmt.Errorf("give --host: %w", err)
		}
	}
	host = protocol.HostName(host)
	return remote.withHosts(warnings(command), func(c hostctl.Cluster) error {
		if err := c.AwaitNotice(command.Context(), host); err != nil {
			return err
		}
		_, err := c.AwaitGone(command.Context(), []string{host}, showWaits(command.ErrOrStderr()))
		return err
	})
}

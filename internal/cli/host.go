package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/hostctl"
	"github.com/gavel/gavel/internal/protocol"
)

type hostCommands struct{ *remote }

func newHostCommand() *cobra.Command {
	command := newGroup("host", "List a cluster's hosts, take them out of work and put them back")
	h := hostCommands{addRemoteFlags(command, 10*time.Second)}
	command.AddCommand(h.list(), h.history(), h.decommission(), h.recommission(), h.exclude(), h.include(), h.sync())
	return command
}

func (h hostCommands) list() *cobra.Command {
	var job string
	command := &cobra.Command{Use: "list", Short: "List the hosts, and why any are blacklisted", Args: usage(cobra.NoArgs)}
	command.Flags().Var((*nonEmpty)(&job), "job", "show the hosts as the job of this `NAME` sees them, with its settings and exclusions")
	command.RunE = func(command *cobra.Command, _ []string) error {
		return h.withHosts(nil, func(c hostctl.Cluster) error {
			list, err := c.List(command.Context(), job)
			if err != nil {
				return err
			} else if h.json {
				return printJSON(command.OutOrStdout(), apiJSON{list})
			}
			return printHosts(command.OutOrStdout(), list.GetHosts())
		})
	}
	return command
}

func (h hostCommands) decommission() *cobra.Command {
	request := &gavelv1.DecommissionHostRequest{}
	var timeout timeoutFlag
	var wait bool
	command := h.command("decommission HOST...", "Give notice that hosts are leaving: no new tasks, while running ones finish")
	command.Long = command.Short + ".\nA reboot ends the notice. To keep work off a bad machine, use \"gavel host exclude\"."
	flags := command.Flags()
	flags.Var(&timeout, "timeout", "how long the drain may last, from this source's first notice: a duration, 0, or never (default: 1h)")
	flags.StringVar(&request.Reason, "reason", "", "`TEXT` to show in the list of hosts")
	flags.Var((*nonEmpty)(&request.Source), "source", "the `NAME` of whoever gives the notice (default: operator)")
	flags.BoolVar(&wait, "wait", false, "block until the hosts are gone")
	command.RunE = h.change(func(ctx context.Context, c hostctl.Cluster, names []string) (hostctl.Outcome, error) {
		request.Timeout = timeout.value
		outcome, err := c.Decommission(ctx, names, request)
		if err != nil || !wait {
			return outcome, err
		}
		explainNames(command.ErrOrStderr(), outcome) // Warn now, since the wait may be long.
		names = nil
		for _, host := range outcome.Hosts { // Some may have been named by an alias.
			names = append(names, host.GetHost())
		}
		gone, err := c.AwaitGone(ctx, names, showWaits(command.ErrOrStderr()))
		return hostctl.Outcome{Hosts: gone}, err
	})
	return command
}

func (h hostCommands) recommission() *cobra.Command {
	var source string
	command := h.command("recommission HOST...", "Withdraw hosts' notices, or make lost hosts active")
	command.Flags().Var((*nonEmpty)(&source), "source", "withdraw only the notices given under this `NAME` (default: all)")
	command.RunE = h.change(func(ctx context.Context, c hostctl.Cluster, names []string) (hostctl.Outcome, error) {
		outcome, err := c.Recommission(ctx, names, source)
		warnOfBars(command.ErrOrStderr(), outcome.Hosts)
		return outcome, err
	})
	return command
}

func (h hostCommands) exclude() *cobra.Command {
	request := &gavelv1.ExcludeHostRequest{}
	var timeout timeoutFlag
	command := h.command("exclude HOST...", "Keep new tasks off hosts that are not leaving. Their outputs stay")
	command.Long = command.Short + ".\nUse this for a bad machine: unlike a notice, an exclusion lasts through a reboot."
	flags := command.Flags()
	flags.Var((*nonEmpty)(&request.Job), "job", "exclude the hosts only for the job of this `NAME` (default: every job)")
	flags.Var((*nonEmpty)(&request.Executor), "executor", "exclude only the executor of this `NAME` (default: the whole host)")
	flags.Var(&timeout, "timeout", "how long the exclusion lasts: a duration, or never (default: never; with --job, 1h)")
	flags.StringVar(&request.Reason, "reason", "", "`TEXT` to show in the list of hosts")
	command.RunE = h.change(func(ctx context.Context, c hostctl.Cluster, names []string) (hostctl.Outcome, error) {
		request.Timeout = timeout.value
		return c.Exclude(ctx, names, request)
	})
	return command
}

func (h hostCommands) include() *cobra.Command {
	var job, executor string
	command := h.command("include HOST...", "Lift the exclusion that has the same --job and --executor")
	command.Flags().Var((*nonEmpty)(&job), "job", "lift the exclusion for the job of this `NAME` (default: the one for every job)")
	command.Flags().Var((*nonEmpty)(&executor), "executor", "lift the exclusion of the executor of this `NAME` (default: that of the whole host)")
	command.RunE = h.change(func(ctx context.Context, c hostctl.Cluster, names []string) (hostctl.Outcome, error) {
		outcome, err := c.Include(ctx, names, job, executor)
		warnOfBars(command.ErrOrStderr(), outcome.Hosts)
		return outcome, err
	})
	return command
}

func (h hostCommands) command(use, short string) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: cobra.ArbitraryArgs, ValidArgsFunction: h.completeName}
}

func (h hostCommands) change(do func(context.Context, hostctl.Cluster, []string) (hostctl.Outcome, error)) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		names := hostNames(args)
		if len(names) == 0 || slices.Contains(names, "") {
			return usagef("name one or more hosts")
		}
		return h.withHosts(warnings(command), func(c hostctl.Cluster) error {
			outcome, err := do(command.Context(), c, names)
			if err != nil && len(outcome.Hosts) == 0 {
				return err
			}
			explainNames(command.ErrOrStderr(), outcome)
			if h.json {
				return errors.Join(err, printJSON(command.OutOrStdout(), map[string]any{"hosts": hostsJSON(outcome.Hosts)}))
			}
			return errors.Join(err, printHosts(command.OutOrStdout(), outcome.Hosts))
		})
	}
}

// hostNames reads a,b as two hosts, as --servers does. If it were read as one name, the command would drain nothing and
// report success.
func hostNames(args []string) (names []string) {
	for _, name := range splitList(strings.Join(args, ",")) {
		names = append(names, protocol.HostName(name))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (h hostCommands) completeName(command *cobra.Command, args []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
	if ReadEnvironment(command.Flags()) == nil {
		h.timeout = time.Second
		_ = h.withHosts(nil, func(c hostctl.Cluster) error { // With no answer, offer nothing.
			list, err := c.List(command.Context(), "")
			for _, host := range list.GetHosts() {
				if name := host.GetHost(); strings.HasPrefix(name, prefix) && cell(name) == name && !slices.Contains(args, name) {
					names = append(names, name)
				}
			}
			return err
		})
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// warnings gives the client a logger, so that it can report servers that do not answer during a wait that has no time limit.
func warnings(command *cobra.Command) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Level: hclog.Warn, Output: command.ErrOrStderr()})
}

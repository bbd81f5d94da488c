package cli

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/brief"
	"github.com/gavel/gavel/internal/hostctl"
)

func (h hostCommands) sync() *cobra.Command {
	var file, name string
	var urls []string
	var watch bool
	var interval time.Duration
	command := &cobra.Command{
		Use:   "sync (--yarn-exclude FILE | --yarn-url URL[,URL]) [--watch] [flags]",
		Short: "Decommission and recommission hosts as YARN does",
		Long: `Give notice for the hosts that YARN is taking away, and withdraw it for those that are back.

Other sources' notices stay. If the file or the ResourceManager cannot be read, no host is changed.`,
		Example: `  gavel host sync --yarn-exclude /etc/hadoop/conf/yarn.exclude.xml
  gavel host sync --yarn-url rm1.example:8088,rm2.example:8088 --watch`,
		Args:                  usage(cobra.NoArgs),
		DisableFlagsInUseLine: true,
	}
	flags := command.Flags()
	flags.Var((*nonEmpty)(&file), "yarn-exclude", "YARN's exclude `FILE`: XML if its name ends in .xml, and plain otherwise")
	flags.Var(&addressList{addresses: &urls}, "yarn-url", "the ResourceManagers' web addresses, each a `URL` or HOST:PORT")
	flags.Var((*nonEmpty)(&name), "source", "the `NAME` under which the notices are given (default: yarn-exclude or yarn-url)")
	flags.BoolVar(&watch, "watch", false, "keep syncing, through any error")
	flags.DurationVar(&interval, "interval", 5*time.Second, "with --watch: the pause between syncs")
	logs := addLogFlags(command, hclog.Info)

	command.RunE = func(command *cobra.Command, _ []string) error {
		switch {
		case (file == "") == (len(urls) == 0):
			return usagef("give either --yarn-exclude or --yarn-url")
		case flags.Changed("interval") && !watch:
			return usagef("--interval needs --watch")
		case interval <= 0:
			return usagef("--interval must be positive")
		}
		source := hostctl.ExcludeFile(file)
		if file == "" {
			source = hostctl.ResourceManager(urls)
		}
		source.Name = cmp.Or(name, source.Name)
		return h.withHosts(nil, func(c hostctl.Cluster) error {
			if watch {
				c.Follow(command.Context(), source, interval, logs.logger(command.ErrOrStderr()), func(outcome hostctl.Outcome) {
					_ = h.printSync(command, source.Name, outcome) // A failure to print must not stop the syncing.
				})
				return nil
			}
			outcome, err := c.Sync(command.Context(), source)
			if len(outcome.Skipped) > 0 {
				fmt.Fprintf(command.ErrOrStderr(), "gavel: warning: skipped part of the list: %s.\n", brief.List(outcome.Skipped, "; ", hostctl.ShownInWarning))
			}
			if err != nil && len(outcome.Hosts) == 0 {
				return err
			}
			return errors.Join(err, h.printSync(command, source.Name, outcome))
		})
	}
	return command
}

func (h hostCommands) printSync(command *cobra.Command, source string, outcome hostctl.Outcome) error {
	var given, withdrawn []*gavelv1.Host
	for _, host := range outcome.Hosts {
		if hostctl.NoticeFrom(host, source) != nil {
			given = append(given, host)
		} else {
			withdrawn = append(withdrawn, host)
		}
	}
	explainNames(command.ErrOrStderr(), outcome)
	warnOfBars(command.ErrOrStderr(), withdrawn)
	switch to := command.OutOrStdout(); {
	case h.json:
		return printJSON(to, map[string]any{"given": hostsJSON(given), "withdrawn": hostsJSON(withdrawn)})
	case len(outcome.Hosts) == 0:
		_, err := fmt.Fprintln(to, "Already in sync.")
		return err
	default:
		fmt.Fprintf(to, "Gave %s, and withdrew %d.\n", count(len(given), "notice"), len(withdrawn))
		return printHosts(to, outcome.Hosts)
	}
}

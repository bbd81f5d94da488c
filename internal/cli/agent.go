package cli

import (
	"maps"
	"slices"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/notice"
)

func newAgentCommand() *cobra.Command {
	clouds := map[string]func(notice.Cloud) (notice.Source, error){"ec2": notice.Cloud.EC2, "gce": notice.Cloud.GCE, "azure": notice.Cloud.Azure}
	var config cluster.AgentConfig
	var metadata notice.Cloud
	var cloud, drainFile string
	command := &cobra.Command{
		Use:   "agent --join A,B,C [--host NAME] [--bind HOST:PORT] [flags]",
		Short: "Run this host's agent, which tells the servers that the host is alive, or is leaving",
		Long: `Run this host's agent, which tells the servers that the host is alive, or is leaving.

If the agent dies, its host is lost. If the agent is stopped by a signal, a host that was decommissioning
becomes decommissioned, and a host in any other state stays as it is.`,
		Example:               "  gavel agent --credentials /etc/gavel/agent --bind w1.example:7602 --join a.example:7600,b.example:7600,c.example:7600 --drain-file /run/gavel.drain",
		Args:                  usage(cobra.NoArgs),
		DisableFlagsInUseLine: true,
	}
	flags := command.Flags()
	flags.Var((*nonEmpty)(&config.Host), "host", "the `NAME` by which drivers know this machine (default: its host name)")
	flags.Var(&addressList{addresses: &config.Aliases}, "alias", "another `NAME` or address by which drivers may know this machine; repeat the flag, or separate several with commas")
	flags.Var((*nonEmpty)(&config.Bind), "bind", "gossip's `HOST:PORT`, TCP and UDP (default: a free port on loopback)")
	flags.StringVar(&config.Advertise, "advertise", "", "the `HOST` at which others reach this agent (default: the bound one)")
	flags.Var(&addressList{addresses: &config.Join}, "join", "the API addresses of the cluster's servers (required)")
	flags.Var((*nonEmpty)(&config.BootID), "boot-id", "an `ID` that changes whenever this host's shuffle outputs vanish (default: Linux's boot id)")
	flags.Var((*nonEmpty)(&cloud), "notice", "watch this `CLOUD`'s metadata service: ec2, gce or azure")
	flags.Var((*nonEmpty)(&metadata.URL), "notice-url", "with --notice: the metadata service's `URL` (default: the cloud's own)")
	flags.DurationVar(&metadata.Lead, "notice-lead", notice.DefaultLead, "with --notice: how long before a scheduled event its notice begins")
	flags.BoolVar(&metadata.Rebalance, "notice-rebalance", false, "with --notice ec2: treat a rebalance recommendation as a notice")
	flags.DurationVar(&metadata.PreemptionTimeout, "notice-preemption", notice.DefaultPreemptionTimeout, "with --notice gce: how long this machine has once it is preempted")
	flags.Var((*nonEmpty)(&drainFile), "drain-file", "give notice for as long as a file is at `PATH`")
	addCredentials(flags, &config.Credentials)
	addInsecure(flags, &config.Insecure)
	logs := addLogFlags(command, hclog.Info)
	complete(command, "notice", slices.Sorted(maps.Keys(clouds))...)

	command.RunE = func(command *cobra.Command, _ []string) error {
		switch {
		case len(config.Join) == 0:
			return usagef("give the servers' API addresses with --join")
		case cloud == "" && metadata.URL != "":
			return usagef("--notice-url needs --notice")
		case cloud != "" && clouds[cloud] == nil:
			return usagef("--notice must be ec2, gce or azure, not %q", cloud)
		case metadata.Rebalance && cloud != "ec2":
			return usagef("--notice-rebalance needs --notice ec2")
		case metadata.Lead <= 0 || metadata.PreemptionTimeout <= 0:
			return usagef("--notice-lead and --notice-preemption must be positive")
		case cloud != "":
			source, err := clouds[cloud](metadata)
			if err != nil {
				return usagef("--notice-url: %w", err)
			}
			config.Notices = append(config.Notices, source)
		}
		if drainFile != "" {
			config.Notices = append(config.Notices, notice.File(drainFile))
		}
		config.Logger = logs.logger(command.ErrOrStderr())
		agent, err := cluster.OpenAgent(config)
		if err != nil {
			return err
		}
		<-command.Context().Done()
		return agent.Close()
	}
	command.AddCommand(newDrainCommand())
	return command
}

package cli

import (
	"context"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/wire"
)

func newServerCommand(clock func() time.Time) *cobra.Command {
	config := cluster.Config{
		QuotaBytes: cluster.DefaultQuotaBytes, SnapshotBytes: cluster.DefaultSnapshotBytes, Clock: clock,
		KeepFinished: cluster.DefaultKeepFinished, KeepAbandoned: cluster.DefaultKeepAbandoned, KeepHosts: cluster.DefaultKeepHosts,
	}
	silentLostAfter := timeoutFlag{durationpb.New(cluster.DefaultSilentLostAfter)}
	command := &cobra.Command{
		Use:   "server --data-dir DIR [--bind HOST:PORT] [--join A,B,C --expect 3]",
		Short: "Run a server",
		Long: `Run a server. Without --join it is a cluster of one.

For three servers, give each the same --join and --expect, and start them in any order.
Beyond loopback it needs --credentials. On SIGTERM, a leader transfers leadership before it stops.`,
		Example:               "  gavel server --data-dir /var/lib/gavel --credentials /etc/gavel/server --bind a.example:7600 --join a.example:7600,b.example:7600,c.example:7600 --expect 3",
		Args:                  usage(cobra.NoArgs),
		DisableFlagsInUseLine: true,
	}
	flags := command.Flags()
	flags.StringVar(&config.DataDir, "data-dir", "", "the `DIR`ectory for this server's log and identity (required)")
	flags.StringVar(&config.Bind, "bind", wire.DefaultAddress, "the API's `HOST:PORT`")
	flags.StringVar(&config.RaftBind, "raft-bind", "", "Raft's `HOST:PORT` (default: the API's port + 1)")
	flags.StringVar(&config.GossipBind, "gossip-bind", "", "gossip's `HOST:PORT`, TCP and UDP (default: the API's port + 2)")
	flags.StringVar(&config.Advertise, "advertise", "", "the `HOST` at which others reach this server (default: the bound one)")
	flags.Var(&addressList{addresses: &config.Join}, "join", "the API addresses of the cluster's servers")
	flags.IntVar(&config.Expect, "expect", 0, "how many servers must meet to form a new cluster (default: only join one that exists)")
	flags.Var((*byteSize)(&config.QuotaBytes), "quota", "refuse new jobs, stages, grants and jobs' own exclusions once the state is this large")
	flags.Var((*keepFlag)(&config.KeepFinished), "keep-finished", "how long a finished job is remembered, or forever")
	flags.DurationVar(&config.ElectionTimeout, "election-timeout", cluster.DefaultElectionTimeout, "how long a leader may be silent before it is replaced")
	flags.Var((*byteSize)(&config.SnapshotBytes), "snapshot-after", "replace the log with a snapshot once it is this large, and as large as the state")
	flags.DurationVar(&config.LostAfter, "lost-after", cluster.DefaultLostAfter, "how long an agent may be silent before its host is lost")
	flags.Var(&silentLostAfter, "silent-lost-after", "when most agents fall silent together: how long the servers must agree on that before the hosts are lost, or never")
	flags.Var((*keepFlag)(&config.KeepAbandoned), "keep-abandoned", "how long an unfinished job is remembered with no driver and no change, or forever")
	flags.Var((*keepFlag)(&config.KeepHosts), "keep-hosts", "how long a host is remembered while it has no change, live agent, exclusion or output, or forever")
	addCredentials(flags, &config.Credentials)
	addInsecure(flags, &config.Insecure)
	profile := flags.Bool("pprof", false, "serve Go's profiles to administrators, under /debug/pprof/")
	logs := addLogFlags(command, hclog.Info)
	_ = command.MarkFlagDirname("data-dir")

	command.RunE = func(command *cobra.Command, _ []string) error {
		if config.DataDir == "" || config.Bind == "" {
			return usagef("give a directory with --data-dir, and an address if you give --bind")
		}
		if config.SilentLostAfter = silentLostAfter.value.AsDuration(); config.SilentLostAfter == 0 {
			return usagef("--silent-lost-after must be positive, or never")
		}
		config.Logger = logs.logger(command.ErrOrStderr())
		if *profile {
			config.Profiler = profiler()
		}
		go tuneCollector(command.Context())
		err := serve(command.Context(), config)
		if err != nil && logs.format == "json" {
			config.Logger.Error("the server has stopped", "error", err)
			return errLogged
		}
		return err
	}
	return command
}

func serve(ctx context.Context, config cluster.Config) error {
	node, err := cluster.Open(config)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-node.Done():
	}
	return node.Close()
}

func profiler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}

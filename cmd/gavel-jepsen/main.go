// Command gavel-jepsen runs a Gavel cluster under faults, and checks that what its clients saw is correct.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/gavel/gavel/internal/cli"
	"github.com/gavel/gavel/internal/version"
	"github.com/gavel/gavel/jepsen/suite"
)

var errFailed = errors.New("a check failed")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	if err := newRoot().ExecuteContext(ctx); errors.Is(err, errFailed) {
		os.Exit(1)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "gavel-jepsen:", err)
		os.Exit(2)
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "gavel-jepsen --out DIR [--time 30s] [--seed N]",
		Short: "Run three Gavel servers under faults, and check what their clients saw",
		Long: "Run three Gavel servers under faults, and check what their clients saw. DIR gets report.html, the history and the logs.\n\n" +
			"It exits with 0 if every check holds, 1 if one fails, and 2 if it could not run.\n\nFaults: " + strings.Join(suite.Faults(), ", "),
		Version: version.String(), Args: cobra.NoArgs, SilenceErrors: true, SilenceUsage: true, DisableFlagsInUseLine: true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error { return cli.ReadEnvironment(command.Flags()) },
	}
	options, flags := suite.Options{Progress: os.Stderr}, root.Flags()
	flags.StringVar(&options.Dir, "out", "", "a new or empty `DIR`ectory (required)")
	flags.DurationVar(&options.Time, "time", 30*time.Second, "how long to inject faults")
	flags.Uint64Var(&options.Seed, "seed", 0, "determines the order of the faults (default: a random one)")
	flags.StringSliceVar(&options.Workloads, "workloads", suite.Workloads(), "the clients to run; there is also "+suite.S3Workload+", which needs SeaweedFS's weed program")
	flags.StringSliceVar(&options.Faults, "faults", nil, "the faults to inject (default: all)")
	flags.BoolVar(&options.Secure, "secure", false, "turn on TLS, tokens and encrypted gossip")
	netns := flags.Bool("netns", false, "run in a new network namespace, and cut links with nftables; needs root, unshare, ip and nft")
	flags.BoolVar(&options.Nftables, "in-netns", false, "")
	_ = flags.MarkHidden("in-netns")
	timeout := root.PersistentFlags().Duration("check-timeout", 10*time.Minute, "fail if the linearizability check takes longer")

	root.RunE = func(command *cobra.Command, _ []string) error {
		if options.Dir == "" {
			return errors.New("give a directory with --out")
		} else if *netns && !options.Nftables {
			return restartInNamespace()
		} else if !flags.Changed("seed") {
			options.Seed = rand.Uint64N(1e9)
		}
		fmt.Fprintf(os.Stderr, "Seed %d, for %v.\n", options.Seed, options.Time)
		if err := suite.Run(command.Context(), options); err != nil {
			return err
		}
		verdict := judge(context.WithoutCancel(command.Context()), options.Dir, *timeout) // A run that was interrupted still gets its report.
		return cmp.Or(context.Cause(command.Context()), verdict)
	}
	root.AddCommand(&cobra.Command{
		Use: "check DIR", Short: "Check an earlier run's history again, and rewrite its report", Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error { return judge(command.Context(), args[0], *timeout) },
	})
	return root
}

func judge(ctx context.Context, dir string, timeout time.Duration) error {
	passed, err := suite.Check(ctx, dir, timeout, os.Stdout)
	if err != nil {
		return err
	}
	verdict := "PASSED"
	if !passed {
		verdict, err = "FAILED", errFailed
	}
	fmt.Printf("%s: see %s\n", verdict, filepath.Join(dir, "report.html"))
	return err
}

// restartInNamespace returns only if it fails. The namespace ends with its last process.
func restartInNamespace() error {
	self, err := os.Executable()
	unshare, missing := exec.LookPath("unshare")
	if err := errors.Join(err, missing); err != nil {
		return err
	} else if os.Geteuid() != 0 {
		return errors.New("--netns needs root")
	}
	args := []string{unshare, "--net", "sh", "-c", `ip link set lo up && exec "$@"`, "sh", self, "--in-netns"}
	return syscall.Exec(unshare, append(args, os.Args[1:]...), os.Environ())
}

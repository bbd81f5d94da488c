// Command bench times Gavel beside etcd, and at scale. Run it in this folder, on Linux: docs/benchmarks.md has the method.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"text/tabwriter"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"
)

// run is what every benchmark is given.
type run struct {
	workshop
	short  bool
	only   []string
	chart  string
	logger hclog.Logger
}

func (r run) wants(key string) bool {
	return len(r.only) == 0 || slices.Contains(r.only, key)
}

// result also marshals as JSON.
type result interface{ table() [][]any }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := newCommand().ExecuteContext(ctx)
	if stop(); err != nil {
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	var r run
	var parent string
	var asJSON bool
	define := func(use, short string, measure func(run, context.Context) (result, error), keys ...string) *cobra.Command {
		command := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, SilenceUsage: true}
		if len(keys) > 0 {
			command.Flags().StringSliceVar(&r.only, "only", nil, fmt.Sprint("run only some of ", keys))
		}
		command.RunE = func(command *cobra.Command, _ []string) (err error) {
			for _, key := range r.only {
				if !slices.Contains(keys, key) {
					return fmt.Errorf("--only takes some of %v, and not %q", keys, key)
				}
			}
			if parent, err = filepath.Abs(parent); err != nil {
				return err
			} else if r.dir, err = os.MkdirTemp(parent, "gavel-bench"); err != nil {
				return err
			}
			defer func() { _ = os.RemoveAll(r.dir) }()
			if err := r.build(command.Context()); err != nil {
				return err
			}
			r.logger = hclog.New(&hclog.LoggerOptions{Output: command.ErrOrStderr()})
			outcome, err := measure(r, command.Context())
			if outcome == nil {
				return err
			}
			return errors.Join(err, report(command.OutOrStdout(), outcome, asJSON))
		}
		return command
	}
	var loadKeys, faultKeys []string
	for _, l := range loads() {
		loadKeys = append(loadKeys, l.key)
	}
	for _, f := range faults() {
		faultKeys = append(faultKeys, f.key)
	}
	root := define("bench", "Compare the decisions a second of Gavel and etcd", run.compare, loadKeys...)
	root.Flags().StringVar(&r.chart, "chart", "", "also draw the figures in an SVG `FILE`")
	root.CompletionOptions.DisableDefaultCmd = true
	root.AddCommand(
		define("failover", "Compare the gaps that a caller sees when the leader fails", run.failOver, faultKeys...),
		define("standby", "Time a standby's first commit after its driver is killed", run.standBy),
		define("scale", "Measure Gavel with 1, 3 and 10 million committed partitions", run.scale, "1", "3", "10"),
		define("endure", "Give Gavel ten minutes of full load on a busy machine", run.endure),
		newDriverCommand(),
	)
	flags := root.PersistentFlags()
	flags.BoolVar(&r.short, "short", false, "do less, for a rough figure in under two minutes")
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	flags.StringVar(&parent, "dir", "/var/tmp", "where the servers' data goes: a real disk, since a sync in memory costs nothing")
	return root
}

func report(to io.Writer, outcome result, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(to)
		encoder.SetIndent("", "  ")
		return encoder.Encode(outcome)
	}
	table := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	for _, row := range outcome.table() {
		for _, cell := range row {
			fmt.Fprint(table, cell, "\t")
		}
		fmt.Fprintln(table)
	}
	return table.Flush()
}

func ratio(a, b float64) float64 {
	return math.Floor(100*a/b) / 100 // Never rounded up to a target.
}

func machine() string {
	return fmt.Sprintf("%s/%s, %d cores, %s", runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version())
}

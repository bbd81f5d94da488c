package cli

import (
	"context"
	"errors"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/internal/bench"
)

const (
	maxBenchCallers = 16384
	maxBenchClients = 1024
	// benchPartitions keeps the benchmark job's share of the quota under 200 MB.
	benchPartitions = 1_000_000
	// maxBenchTime bounds the memory for latencies.
	maxBenchTime = 5 * time.Minute
)

func newBenchCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "bench",
		Short: "Measure how many commits a second a cluster decides",
		Long: `Measure how many commits a second a cluster decides, and how long each takes.

Callers commit partitions of a new job, one call at a time each, with manifests of 100 bytes. A tenth of the partitions
get competing commits. The winners are read back and checked, and the job is removed. It takes up to 200 MB of the quota, and
slows other jobs while it runs.`,
		Example: "  gavel bench --servers a.example:7600,b.example:7600,c.example:7600 --callers 1024",
		Args:    usage(cobra.NoArgs),
	}
	remote, flags := addRemoteFlags(command, 10*time.Second), command.Flags()
	callers := flags.Int("callers", 64, "how many calls are under way at once")
	clients := flags.Int("clients", 1, "how many separate clients share the callers; one client sends its callers' calls together")
	duration := flags.Duration("time", 10*time.Second, "how long to commit")
	prefix := flags.String("job-prefix", "bench/", "the start of the job's name")

	command.RunE = func(command *cobra.Command, _ []string) error {
		switch {
		case *callers < 1 || *callers > maxBenchCallers:
			return usagef("--callers must be from 1 to %d", maxBenchCallers)
		case *clients < 1 || *clients > min(*callers, maxBenchClients):
			return usagef("--clients must be from 1 to %d, and at most --callers", maxBenchClients)
		case *duration <= 0 || *duration > maxBenchTime:
			return usagef("--time must be positive, and at most %v", maxBenchTime)
		}
		config := client.Config{Servers: remote.servers, Credentials: remote.credentials}
		job, err := bench.OpenJob(command.Context(), config, *clients, *prefix, remote.timeout)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(command.Context(), 2*(*duration+remote.timeout)) // The cluster may lose its quorum.
		defer cancel()
		sample, err := bench.Measure(ctx, job, benchPartitions, *callers, *duration)
		if err := errors.Join(err, job.Close(remote.timeout)); err != nil {
			return err
		}
		f, gap := sample.Figures(), bench.Millis(sample.LongestGap())
		if remote.json {
			return printJSON(command.OutOrStdout(), struct {
				Callers int `json:"callers"`
				Clients int `json:"clients"`
				bench.Figures
				LongestGapMillis float64 `json:"longestGapMillis"`
			}{*callers, *clients, f, gap})
		}
		return printTable(command.OutOrStdout(), [][]any{
			{"CALLERS", "CLIENTS", "DECISIONS", "A SECOND", "P50 MS", "P99 MS", "LONGEST GAP MS"},
			{*callers, *clients, humanize.Comma(int64(f.Decisions)), humanize.Commaf(f.DecisionsPerSecond), f.P50Millis, f.P99Millis, gap},
		})
	}
	return command
}

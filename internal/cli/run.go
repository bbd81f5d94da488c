package cli

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/run"
)

func newRunCommand() *cobra.Command {
	var spec run.Spec
	var lists []string
	command := &cobra.Command{
		Use:   "run --out DIR [flags] INPUT... -- COMMAND [ARG...]",
		Short: "Run a command once for each input, with exactly-once output",
		Long: `Run COMMAND once for each INPUT, on this machine, and publish the results in DIR.

{} in an argument is the input's path; without {}, the input is on standard input. No shell is involved.
Standard output becomes DIR/part-00000 and so on, in input order. Files written under $GAVEL_TASK_DIR are
published too. DIR/_SUCCESS comes last, and lists every file.

If a run is killed at any moment, the same command resumes it, and runs no committed task again.
With --incremental, inputs may also be added, edited or dropped, and only the new and the edited ones run.`,
		Example: `  gavel run --out counts docs/*.md -- wc -w
  gavel run --out packed --name '{name}.gz' logs/*.log -- gzip -c {}
  gavel run --out s3://bucket/counts docs/*.md -- wc -w
  find . -name '*.go' | gavel run --out /tmp/sums --inputs - -- sha256sum {}`,
		DisableFlagsInUseLine: true,
	}
	flags := command.Flags()
	flags.StringVar(&spec.Out, "out", "", "the output `DIR`ectory, or s3://BUCKET/PREFIX (required)")
	flags.StringVar(&spec.WorkDir, "work-dir", "", "the local `DIR` in which tasks write; for S3 without --servers, the record of commits is kept there too")
	flags.StringArrayVar(&lists, "inputs", nil, "read more inputs from `FILE`, one to a line; - is standard input (repeatable)")
	flags.StringVar(&spec.Name, "name", run.DefaultName, "`TEMPLATE` for naming the file of each task's standard output, with the fields {index}, {name}, {stem}, {path}")
	flags.IntVar(&spec.Parallel, "parallel", runtime.GOMAXPROCS(0), "tasks to run at once")
	flags.IntVar(&spec.Attempts, "attempts", driver.DefaultMaxAttempts, "how many times a task may fail before the run stops")
	flags.DurationVar(&spec.Timeout, "timeout", 0, "end an attempt that has run this long, and count it as failed (variable: GAVEL_ATTEMPT_TIMEOUT)")
	_ = flags.SetAnnotation("timeout", ownVariable, []string{"GAVEL_ATTEMPT_TIMEOUT"})
	flags.BoolVar(&spec.KeepGoing, "keep-going", false, "try every input even after a task has failed, and list the failures")
	flags.BoolVar(&spec.Incremental, "incremental", false, "update an earlier run's output, and keep the results of unchanged inputs")
	flags.StringArrayVar(&spec.DependsOn, "depends-on", nil, "a file or directory whose edit makes --incremental run tasks again; {} in the `PATH` stands for the input's path (repeatable)")
	flags.BoolVar(&spec.EmptySuccess, "empty-success", false, "leave _SUCCESS empty, for readers that would read it as data")
	flags.BoolVar(&spec.Speculate, "speculate", false, "near the end, give slow tasks a second attempt")
	flags.BoolVar(&spec.Overwrite, "overwrite", false, "discard an earlier run that differs, and allow a DIR with other files")
	flags.Var(&addressList{addresses: &spec.Servers}, "servers", "keep the record of commits on these servers, not under DIR/_gavel")
	flags.StringVar(&spec.Job, "job", "", "the job's `NAME` (default: from DIR's path)")
	flags.BoolVar(&spec.Takeover, "takeover", false, "with --servers: replace a running copy, instead of waiting as its standby")
	flags.DurationVar(&spec.TTL, "ttl", fsm.DefaultTTL, "with --servers: the lease, which is how long a standby waits after this copy falls silent")
	flags.DurationVar(&spec.ConnectTimeout, "connect-timeout", 20*time.Second, "with --servers: how long to wait for their first answer")
	addCredentials(flags, &spec.Credentials)
	logs := addLogFlags(command, hclog.Warn)
	_ = command.MarkFlagDirname("out")
	_ = command.MarkFlagDirname("work-dir")

	command.RunE = func(command *cobra.Command, args []string) error {
		dash := command.ArgsLenAtDash()
		switch {
		case dash < 0 || dash == len(args):
			return usagef("give the command after --, as in: gavel run --out DIR INPUT... -- wc -l")
		case spec.Out == "":
			return usagef("give the output directory with --out")
		case spec.Job == "" && flags.Changed("job"):
			return usagef("--job is empty")
		case spec.Parallel < 1 || spec.Attempts < 1:
			return usagef("--parallel and --attempts must be at least 1")
		case spec.Timeout < 0:
			return usagef("--timeout cannot be negative")
		case spec.TTL < minTTL || spec.ConnectTimeout <= 0:
			return usagef("--ttl must be at least %v, and --connect-timeout must be positive", minTTL)
		}
		spec.Inputs, spec.Command = args[:dash:dash], args[dash:]
		for _, list := range lists {
			// Reading a pipe may block for ever, and a signal must still end the command.
			listed, err := untilDone(command.Context(), func() ([]string, error) { return readList(list) })
			if err != nil {
				return fmt.Errorf("--inputs: %w", err)
			}
			spec.Inputs = append(spec.Inputs, listed...)
		}
		if len(spec.Inputs) == 0 {
			return usagef("there are no inputs: give them before --, or with --inputs")
		}
		return runAndReport(command, spec, logs)
	}
	return command
}

func runAndReport(command *cobra.Command, spec run.Spec, logs *logging) error {
	ctx := command.Context()
	addProcessors(spec.Parallel)
	go tuneCollector(ctx)
	progress := newProgress(ctx, command.ErrOrStderr())
	summary, err := run.Run(ctx, spec, progress, logs.logger(progress))
	progress.close()
	if _, mistake := errors.AsType[run.UsageError](err); mistake {
		return usageError{err}
	} else if err != nil {
		return err
	}
	stdout, files, ran := newImpatientWriter(ctx, command.OutOrStdout()), count(len(summary.Files), "file"), max(0, progress.commits-summary.Reused)
	if summary.AlreadyDone {
		fmt.Fprintf(stdout, "Already done, nothing to do: %s has its %s.\n", cell(spec.Out), files)
	} else {
		fmt.Fprintf(stdout, "Published %s in %s: %s ran now, %d earlier.\n", files, cell(spec.Out), count(ran, "task"), max(0, summary.Tasks-ran))
	}
	return nil
}

// addProcessors raises GOMAXPROCS, to make up for threads that hold one of Go's processors while they wait. Starting a
// command holds one until the kernel has run the child, and so does each short wait for the disk.
func addProcessors(parallel int) {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + min(parallel, maxExtraProcs))
	}
}

const maxExtraProcs = 16

const minTTL = 100 * time.Millisecond

func readList(path string) ([]string, error) {
	switch path {
	case "":
		return nil, nil
	case "-":
		return run.ReadList(os.Stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return run.ReadList(file)
}

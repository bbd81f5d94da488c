// Package cli has the gavel command's flags and printing. Package jepsen also uses it, to run the command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/version"
)

const (
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130
)

// Program is the command, with what it takes from its surroundings.
type Program struct {
	Stdout, Stderr io.Writer
	// Clock is the clock of "gavel server". Nil means the system's.
	Clock func() time.Time
}

// Run returns the exit status.
func (p Program) Run(args []string) int {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // It is ignored under nohup.
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	root := p.newRoot()
	root.SetArgs(args)
	root.SetOut(p.Stdout)
	root.SetErr(p.Stderr)
	command, err := root.ExecuteContextC(ctx)
	stderr := newImpatientWriter(ctx, p.Stderr)
	_, isUsage := errors.AsType[usageError](err)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errLogged):
		return exitFailure
	case ctx.Err() != nil:
		fmt.Fprintln(stderr, "gavel: interrupted")
		return exitInterrupted
	case isUsage || command.CalledAs() == "":
		fmt.Fprintf(stderr, "gavel: %s\nSee '%s --help'.\n", printable(err.Error()), command.CommandPath())
		return exitUsage
	default:
		fmt.Fprintf(stderr, "gavel: %s\n", printable(err.Error()))
		return exitFailure
	}
}

func (p Program) newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "gavel",
		Short: "Exactly-once output for batch jobs",
		Long: "Gavel decides which attempt of a batch task commits its output, and remembers it when drivers and servers die.\n\n" +
			"Every flag can also be set by an environment variable: --data-dir by GAVEL_DATA_DIR, and so on.",
		Version:           version.String(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error { return ReadEnvironment(command.Flags()) },
	}
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usageError{err} })
	root.AddCommand(newAgentCommand(), newHostCommand(), newCredentialsCommand(), newMemberCommand(), newSnapshotCommand(), newRecoverCommand(), newBenchCommand(), newCleanCommand())
	root.AddCommand(newRunCommand(), newServerCommand(p.Clock), newDevCommand(), newStatusCommand(), newJobCommand(), &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  usage(cobra.NoArgs),
		Run: func(command *cobra.Command, _ []string) {
			fmt.Fprintf(command.OutOrStdout(), "gavel %s (data format %d, feature level %d, %s, %s/%s, commit %s)\n",
				version.String(), fsm.Format, fsm.Built().Level, runtime.Version(), runtime.GOOS, runtime.GOARCH, version.Commit())
		},
	})
	return root
}

// newGroup makes a command that has only subcommands.
func newGroup(use, short string) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: usage(cobra.NoArgs), RunE: func(command *cobra.Command, _ []string) error { return command.Help() }}
}

// ownVariable is the annotation that gives a flag an environment variable of its own. It is for a flag whose usual variable
// means something else to another command.
const ownVariable = "variable"

// ReadEnvironment sets the flags that were not given from their GAVEL_ variables.
func ReadEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "GAVEL_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if own := flag.Annotations[ownVariable]; own != nil {
			name = own[0]
		}
		_, isCobras := flag.Annotations[cobra.FlagSetByCobraAnnotation]
		if value := os.Getenv(name); value != "" && !flag.Changed && !isCobras {
			if invalid := flags.Set(flag.Name, value); invalid != nil {
				err = usagef("%s: %w", name, invalid)
			}
		}
	})
	return err
}

// errLogged stands for a failure that was already logged as JSON. Printing it again would put plain text among the JSON lines.
var errLogged = errors.New("the failure was logged")

// usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

func usage(check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if err := check(command, args); err != nil {
			return usageError{err}
		}
		return nil
	}
}

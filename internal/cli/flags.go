package cli

import (
	"fmt"
	"io"
	"math"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/gavel/gavel/notice"
)

// addressList is HOST:PORT,HOST:PORT. A repeated flag adds to it.
type addressList struct {
	addresses *[]string
	given     bool
}

func (l *addressList) Type() string   { return "addresses" }
func (l *addressList) String() string { return strings.Join(*l.addresses, ",") }

func (l *addressList) Set(text string) error {
	if !l.given {
		*l.addresses, l.given = nil, true
	}
	*l.addresses = append(*l.addresses, splitList(text)...)
	if len(*l.addresses) == 0 {
		// The cause is most likely an unset shell variable. Treating that as no flag would quietly make a cluster of one.
		return fmt.Errorf("no address was given")
	}
	return nil
}

func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// nonEmpty is a string flag that refuses "". Leaving the flag out has a meaning of its own, which an unset shell variable
// must not select by accident.
type nonEmpty string

func (s *nonEmpty) Type() string   { return "string" }
func (s *nonEmpty) String() string { return string(*s) }

func (s *nonEmpty) Set(text string) error {
	if *s = nonEmpty(text); text == "" {
		return fmt.Errorf("it is empty")
	}
	return nil
}

// timeoutFlag is a duration, or "never". It holds nil until it is set, which leaves the default to the cluster.
type timeoutFlag struct{ value *durationpb.Duration }

func (t *timeoutFlag) Type() string { return "duration" }

func (t *timeoutFlag) String() string {
	switch {
	case t.value == nil:
		return ""
	case t.value.AsDuration() < 0:
		return "never"
	}
	return t.value.AsDuration().String()
}

func (t *timeoutFlag) Set(text string) error {
	timeout, err := time.ParseDuration(text)
	if strings.EqualFold(text, "never") {
		timeout = notice.Never
	} else if err != nil || timeout < 0 {
		return fmt.Errorf("give a duration such as 90s or 1h30m, 0, or never")
	}
	t.value = durationpb.New(timeout)
	return nil
}

// keepFlag is how long to remember something. It refuses 0, which some users would mean as "not at all" and some as "forever".
type keepFlag time.Duration

func (k *keepFlag) Type() string   { return "duration" }
func (k *keepFlag) String() string { return time.Duration(*k).String() }

func (k *keepFlag) Set(text string) error {
	keep, err := time.ParseDuration(text)
	if strings.EqualFold(text, "forever") {
		keep = -1
	} else if err != nil || keep <= 0 {
		return fmt.Errorf("give a positive duration such as 720h, or forever")
	}
	*k = keepFlag(keep)
	return nil
}

// byteSize is a number of bytes such as 512MiB.
type byteSize int64

func (s *byteSize) Type() string   { return "size" }
func (s *byteSize) String() string { return humanize.IBytes(uint64(*s)) }

func (s *byteSize) Set(text string) error {
	size, err := humanize.ParseBytes(text)
	if err != nil || size == 0 || size > math.MaxInt64 {
		return fmt.Errorf("give a size such as 512MiB")
	}
	*s = byteSize(size)
	return nil
}

// logging is the flags of a command that logs.
type logging struct {
	level  logLevel
	format logFormat
}

func addLogFlags(command *cobra.Command, level hclog.Level) *logging {
	l := &logging{level: logLevel(level), format: "text"}
	command.Flags().Var(&l.level, "log-level", "trace, debug, info, warn, error or off")
	command.Flags().Var(&l.format, "log-format", "text, or json for one object a line")
	complete(command, "log-level", "trace", "debug", "info", "warn", "error", "off")
	complete(command, "log-format", "text", "json")
	return l
}

func complete(command *cobra.Command, flag string, choices ...string) {
	_ = command.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

func (l *logging) logger(to io.Writer) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Level: hclog.Level(l.level), JSONFormat: l.format == "json", Output: to})
}

type logFormat string

func (f *logFormat) Type() string   { return "format" }
func (f *logFormat) String() string { return string(*f) }

func (f *logFormat) Set(text string) error {
	if *f = logFormat(strings.ToLower(text)); *f != "text" && *f != "json" {
		return fmt.Errorf("give text or json")
	}
	return nil
}

type logLevel hclog.Level

func (l *logLevel) Type() string   { return "level" }
func (l *logLevel) String() string { return hclog.Level(*l).String() }

func (l *logLevel) Set(text string) error {
	if *l = logLevel(hclog.LevelFromString(text)); *l == logLevel(hclog.NoLevel) {
		return fmt.Errorf("give trace, debug, info, warn, error or off")
	}
	return nil
}

// addCredentials takes a directory, so that no secret is ever on a command line or in the environment.
func addCredentials(flags *pflag.FlagSet, dir *string) {
	flags.Var((*nonEmpty)(dir), "credentials", "a `DIR`ectory from \"gavel credentials\", for a secured cluster")
	_ = cobra.MarkFlagDirname(flags, "credentials")
}

func addInsecure(flags *pflag.FlagSet, insecure *bool) {
	flags.BoolVar(insecure, "insecure", false, "listen beyond loopback without --credentials, where anyone who connects can do anything")
}

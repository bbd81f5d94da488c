package main

import (
	"fmt"
	"io"
	"math"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"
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
	*l.addresses = append(*l.addresses, strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })...)
	if len(*l.addresses) == 0 {
		// Most likely an unset shell variable. Taken as no flag, it would quietly make a cluster of one.
		return fmt.Errorf("no address was given")
	}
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

type logLevel hclog.Level

func addLogLevel(command *cobra.Command, level hclog.Level) *logLevel {
	command.Flags().Var((*logLevel)(&level), "log-level", "trace, debug, info, warn, error or off")
	_ = command.RegisterFlagCompletionFunc("log-level",
		cobra.FixedCompletions([]string{"trace", "debug", "info", "warn", "error", "off"}, cobra.ShellCompDirectiveNoFileComp))
	return (*logLevel)(&level)
}

func (l *logLevel) Type() string   { return "level" }
func (l *logLevel) String() string { return hclog.Level(*l).String() }

func (l *logLevel) Set(text string) error {
	if *l = logLevel(hclog.LevelFromString(text)); *l == logLevel(hclog.NoLevel) {
		return fmt.Errorf("give trace, debug, info, warn, error or off")
	}
	return nil
}

func (l *logLevel) logger(to io.Writer) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Level: hclog.Level(*l), Output: to})
}

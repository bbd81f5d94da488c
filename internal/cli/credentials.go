package cli

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gavel/gavel/internal/credentials"
)

func newCredentialsCommand() *cobra.Command {
	command := newGroup("credentials", "Make a secured cluster's certificates, keys and tokens")
	command.Long = command.Short + ".\n\nEach holder gets a directory, which it names with --credentials. These commands contact no server."
	command.AddCommand(newCredentialsInitCommand(), newCredentialsServerCommand(), newCredentialsTokenCommand(), &cobra.Command{
		Use:   "show DIR",
		Short: "Show a token's id, role and expiry, or when a server's certificate expires",
		Args:  usage(cobra.ExactArgs(1)),
		RunE: func(command *cobra.Command, args []string) error {
			if server, err := credentials.Open(args[0], credentials.Server, nil); err == nil {
				printServer(command.OutOrStdout(), args[0], server.Expiry())
				return nil
			}
			grant, err := credentials.ReadGrant(args[0])
			if err == nil {
				printGrant(command.OutOrStdout(), args[0], grant)
			}
			return err
		},
	})
	return command
}

const hostsHelp = "Gavel's own clients accept the certificate at any address. Browsers, curl and Prometheus accept it at\neach HOST, and on loopback."

func newCredentialsInitCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "init DIR [HOST...]",
		Short:   "Make a cluster's certificate authority, and credentials for its servers and an administrator",
		Long:    "Make a cluster's certificate authority, and credentials for its servers and an administrator, in a new directory.\n\n" + hostsHelp,
		Example: "  gavel credentials init keys a.example b.example c.example",
		Args:    usage(cobra.MinimumNArgs(1)),
		RunE: func(command *cobra.Command, args []string) error {
			admin, err := credentials.Init(args[0], splitList(strings.Join(args[1:], ",")))
			if err != nil {
				return err
			}
			return printTable(command.OutOrStdout(), [][]any{
				{filepath.Join(args[0], credentials.AuthorityDir), "issues all other credentials: keep it safe, and off the servers"},
				{filepath.Join(args[0], credentials.ServerDir), "is for each server's --credentials, and lasts a year"},
				{filepath.Join(args[0], credentials.AdminDir), "is for your own --credentials; its token's id is " + admin.ID},
			})
		},
	}
}

// issuing is the flags of the commands that use the authority.
type issuing struct {
	authority, out string
	valid          time.Duration
}

func addIssuingFlags(command *cobra.Command, valid time.Duration, validHelp string) *issuing {
	i := &issuing{}
	command.Flags().StringVar(&i.authority, "authority", "", "the authority's `DIR`ectory (required)")
	command.Flags().StringVar(&i.out, "out", "", "the `DIR`ectory to make or renew (required)")
	command.Flags().DurationVar(&i.valid, "valid", valid, validHelp)
	_, _ = command.MarkFlagDirname("authority"), command.MarkFlagDirname("out")
	return i
}

func (i *issuing) open(command *cobra.Command) (credentials.Authority, error) {
	if i.authority == "" || i.out == "" {
		return credentials.Authority{}, usagef("give --authority and --out")
	} else if command.Flags().Changed("valid") && i.valid <= 0 {
		return credentials.Authority{}, usagef("--valid must be positive")
	}
	return credentials.OpenAuthority(i.authority)
}

func newCredentialsServerCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "server --authority DIR --out DIR [HOST...]",
		Short: "Make or renew a server's credentials",
		Long:  "Make or renew a server's credentials. A renewal keeps the shared keys, and also the HOSTs unless you give new ones.\nA running server loads the renewed credentials by itself.\n\n" + hostsHelp,
	}
	flags := addIssuingFlags(command, credentials.ServerValidity, "how long the certificate lasts")
	command.RunE = func(command *cobra.Command, args []string) error {
		authority, err := flags.open(command)
		if err != nil {
			return err
		} else if err := authority.IssueServer(flags.out, splitList(strings.Join(args, ",")), flags.valid); err != nil {
			return err
		}
		printServer(command.OutOrStdout(), flags.out, time.Now().Add(flags.valid))
		return nil
	}
	return command
}

func newCredentialsTokenCommand() *cobra.Command {
	var role, prefix string
	command := &cobra.Command{
		Use:   "token --authority DIR --out DIR --role ROLE [--prefix TEXT]",
		Short: "Make a client's or an agent's credentials",
		Long: `Make a client's or an agent's credentials.

  read    reads everything, and changes nothing
  agent   gives and withdraws notices for any host, and gets the gossip key
  driver  runs jobs: any, or those whose names start with --prefix
  admin   does anything`,
		Example: "  gavel credentials token --authority keys/authority --out keys/etl --role driver --prefix etl/",
		Args:    usage(cobra.NoArgs),
	}
	flags := addIssuingFlags(command, 0, "how long the token lasts (default: until it is revoked)")
	command.Flags().StringVar(&role, "role", "", "read, agent, driver or admin (required)")
	command.Flags().Var((*nonEmpty)(&prefix), "prefix", "for a driver: the `TEXT` that its jobs' names must start with")
	complete(command, "role", "read", "agent", "driver", "admin")
	command.RunE = func(command *cobra.Command, _ []string) error {
		authority, err := flags.open(command)
		if err != nil {
			return err
		}
		replaced, _ := credentials.ReadGrant(flags.out)
		grant, err := authority.IssueToken(flags.out, credentials.Role(role), prefix, flags.valid)
		if err != nil {
			return err
		}
		if printGrant(command.OutOrStdout(), flags.out, grant); replaced != nil {
			fmt.Fprintf(command.OutOrStdout(), "It replaces token %s, which still works until it expires or is revoked.\n", cell(replaced.ID))
		}
		return nil
	}
	return command
}

func printServer(to io.Writer, dir string, until time.Time) {
	fmt.Fprintf(to, "%s has a server's credentials, valid until %s.\n", cell(dir), until.UTC().Format(time.RFC3339))
}

func printGrant(to io.Writer, dir string, grant *credentials.Grant) {
	jobs, until := "", "it is revoked"
	if grant.Prefix != "" {
		jobs = fmt.Sprintf(" of jobs that start with %q", grant.Prefix)
	}
	if grant.ExpiresAt != nil {
		until = grant.ExpiresAt.UTC().Format(time.RFC3339)
	}
	fmt.Fprintf(to, "%s has token %s: %s%s, until %s.\n", cell(dir), cell(grant.ID), cell(string(grant.Role)), jobs, until)
}

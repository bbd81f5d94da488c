package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/internal/hostctl"
	"github.com/gavel/gavel/internal/wire"
)

// remote holds the flags of the commands that ask a cluster something.
type remote struct {
	servers     []string
	credentials string
	timeout     time.Duration
	json        bool
}

func addRemoteFlags(command *cobra.Command, timeout time.Duration) *remote {
	r := addServerFlags(command, timeout)
	command.PersistentFlags().BoolVar(&r.json, "json", false, "print JSON")
	return r
}

func addServerFlags(command *cobra.Command, timeout time.Duration) *remote {
	r := &remote{servers: []string{wire.DefaultAddress}}
	flags := command.PersistentFlags()
	flags.Var(&addressList{addresses: &r.servers}, "servers", "the API addresses of the cluster's servers")
	addCredentials(flags, &r.credentials)
	flags.DurationVar(&r.timeout, "connect-timeout", timeout, "how long to wait for an answer")
	return r
}

func (r *remote) with(ctx context.Context, do func(context.Context, *client.Client) error) error {
	c, err := client.New(client.Config{Servers: r.servers, Credentials: r.credentials})
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	return do(ctx, c)
}

// withHosts applies the timeout to each answer and not to the whole command, which may wait for hours. The logger may be nil.
func (r *remote) withHosts(logger hclog.Logger, do func(hostctl.Cluster) error) error {
	if r.timeout <= 0 {
		return usagef("--connect-timeout must be positive")
	}
	c, err := client.New(client.Config{Servers: r.servers, Credentials: r.credentials, Logger: logger})
	if err != nil {
		return err
	}
	defer c.Close()
	return do(hostctl.Cluster{Client: c, Patience: r.timeout})
}

// report prints a call's response as JSON, or a line about it.
func (r *remote) report(command *cobra.Command, response proto.Message, err error, format string, args ...any) error {
	if err != nil {
		return err
	} else if r.json {
		return printJSON(command.OutOrStdout(), apiJSON{response})
	}
	fmt.Fprintf(command.OutOrStdout(), format+"\n", args...)
	return nil
}

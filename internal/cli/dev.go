package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/wire"
)

const (
	devNodes    = 3
	devPortStep = 10
)

func newDevCommand() *cobra.Command {
	var dataDir, bind string
	command := &cobra.Command{
		Use:   "dev",
		Short: "Run three servers on loopback, to try things out",
		Args:  usage(cobra.NoArgs),
	}
	command.Flags().StringVar(&dataDir, "data-dir", "", "keep the servers' data in `DIR` (default: a temporary one, removed at exit)")
	command.Flags().StringVar(&bind, "bind", wire.DefaultAddress, "the first server's `HOST:PORT`; the others are 10 and 20 ports higher")
	logs := addLogFlags(command, hclog.Error)
	_ = command.MarkFlagDirname("data-dir")

	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		host, port, err := wire.SplitAddress(bind)
		if err != nil || port == 0 || port > math.MaxUint16-devNodes*devPortStep {
			return usagef("--bind must be HOST:PORT, with room for %d ports after it", devNodes*devPortStep)
		}
		if ip, err := net.ResolveIPAddr("ip", host); err == nil && !ip.IP.IsLoopback() {
			return usagef("--bind must be on loopback, since these servers have no security: use \"gavel server\"")
		}
		var addresses []string
		for i := range devNodes {
			addresses = append(addresses, net.JoinHostPort(host, strconv.Itoa(int(port)+i*devPortStep)))
		}
		if dataDir == "" {
			if dataDir, err = os.MkdirTemp("", "gavel-dev-"); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, os.RemoveAll(dataDir)) }()
		}
		return serveDev(command, dataDir, addresses, logs.logger(command.ErrOrStderr()))
	}
	return command
}

func serveDev(command *cobra.Command, dataDir string, addresses []string, logger hclog.Logger) (err error) {
	ctx, stop := context.WithCancel(command.Context())
	defer stop()
	var nodes []*cluster.Node
	defer func() {
		logger.SetLevel(hclog.Off) // Each server would log the loss of the others.
		for _, node := range nodes {
			err = errors.Join(err, node.Close())
		}
	}()
	for i, address := range addresses {
		name := fmt.Sprintf("node%d", i+1)
		node, err := cluster.Open(cluster.Config{
			DataDir: filepath.Join(dataDir, name), Bind: address, Join: addresses, Expect: devNodes, Logger: logger.Named(name),
		})
		if err != nil {
			return err
		}
		nodes = append(nodes, node)
		go func() {
			<-node.Done()
			stop()
		}()
	}
	if _, err := nodes[0].Client().ListJobs(ctx, &gavelv1.ListJobsRequest{PageSize: 1}); err == nil {
		fmt.Fprintf(command.OutOrStdout(), "Three servers are ready. Stop them with Ctrl-C. In another shell:\n\n  export GAVEL_SERVERS=%s\n  gavel status\n\n",
			strings.Join(addresses, ","))
	}
	<-ctx.Done()
	return nil
}

package run

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/datacopy"
	"github.com/gavel/gavel/internal/durable"
	"github.com/gavel/gavel/internal/protocol"
)

// maxNodeBytes is the size past which the embedded node is dropped, once its job has succeeded.
const maxNodeBytes = 32 << 20

func (r *runner) connectToServers(ctx context.Context) (disconnect func() error, err error) {
	if r.client, err = client.New(client.Config{Servers: r.Servers, Credentials: r.Credentials, Logger: r.logger}); err != nil {
		return nil, err
	}
	first, cancel := context.WithTimeout(ctx, r.ConnectTimeout)
	defer cancel()
	if _, err := r.client.ListJobs(first, &gavelv1.ListJobsRequest{Prefix: r.Job, PageSize: 1}); protocol.Refusal(err) != nil {
		return nil, errors.Join(err, r.client.Close())
	} else if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot reach the cluster within %v: %w", r.ConnectTimeout, err), r.client.Close())
	}
	return r.client.Close, nil
}

func (r *runner) nodeDir() string { return filepath.Join(r.privateDir(), "node") }

func (r *runner) openNode() (closeNode func() error, err error) {
	if _, err := os.Stat(r.nodeDir()); err != nil { // Leave nothing behind in a directory that will be refused.
		if err := r.output.CheckEmpty(); err != nil {
			return nil, err
		}
	}
	// Make the directory here, since the node would make it private, and other users' readers fail on a directory that they
	// cannot search.
	if err := durable.MkdirAll(r.nodeDir(), r.dirMode()); err != nil {
		return nil, err
	}
	// The node takes no snapshots, since a reader's **/*.json would match their files.
	node, err := cluster.Open(cluster.Config{DataDir: r.nodeDir(), SnapshotBytes: math.MaxInt64})
	if err != nil {
		return nil, err
	}
	r.client = node.Client()
	r.Takeover = true // Any earlier driver is dead, since it held the node's lock that this one now has.
	return node.Close, nil
}

// dropLargeNode removes a large embedded node, whose Raft log is never compacted. The output itself shows that the job is done.
func (r *runner) dropLargeNode() error {
	if info, err := os.Stat(filepath.Join(r.nodeDir(), datacopy.DatabaseFile)); err != nil || info.Size() <= maxNodeBytes {
		return nil
	}
	dropped := r.nodeDir() + "-dropped" // So that a kill leaves all of the node, or none.
	if err := errors.Join(os.RemoveAll(dropped), os.Rename(r.nodeDir(), dropped)); err != nil {
		return err
	}
	return os.RemoveAll(dropped)
}

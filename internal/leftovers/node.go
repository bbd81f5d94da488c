package leftovers

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"syscall"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/paths"
)

const (
	nodeDatabase = "gavel.db"
	// nodePatience allows for a long log to be replayed.
	nodePatience = 5 * time.Minute
)

var errNotItsNode = errors.New("the writer belongs to no embedded node here")

// embeddedNode is the real path of the data directory in which "gavel run" keeps its commits without servers.
type embeddedNode string

// judge asks a copy of the node. Opening the node itself would write to it, upgrade its format, and lock out a "gavel run".
func (n embeddedNode) judge(ctx context.Context, g *group) (verdict, error) {
	copied, err := os.MkdirTemp("", "gavel-clean-")
	if err != nil {
		return verdict{}, err
	}
	defer func() { _ = os.RemoveAll(copied) }()
	if err := n.copyTo(copied); err != nil {
		return verdict{}, err
	}
	return embeddedNode(copied).ask(ctx, g, false)
}

// giveUp deletes the writer's job from the node itself, unless the job has meanwhile begun to publish or stopped.
func (n embeddedNode) giveUp(ctx context.Context, g *group) (verdict, error) {
	return n.ask(ctx, g, true)
}

// copyTo takes a shared lock on the database, which a run locks exclusively, so no run can change the node during the copy.
func (n embeddedNode) copyTo(dir string) error {
	name := filepath.Join(string(n), nodeDatabase)
	if target, err := paths.Real(name); err != nil {
		return err
	} else if target != name {
		return errNotItsNode
	}
	database, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return errNotItsNode
	} else if err != nil {
		return err
	}
	defer database.Close()
	if err := syscall.Flock(int(database.Fd()), syscall.LOCK_SH|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return cluster.ErrLocked
	} else if err != nil {
		return fmt.Errorf("cannot lock %q: %w", name, err)
	}
	return os.CopyFS(dir, os.DirFS(string(n)))
}

func (n embeddedNode) ask(ctx context.Context, g *group, giveUp bool) (_ verdict, err error) {
	node, err := cluster.Open(cluster.Config{DataDir: string(n), SnapshotBytes: math.MaxInt64})
	if err != nil {
		return verdict{}, err
	}
	defer func() { err = errors.Join(err, node.Close()) }()
	jobs, err := newRoster(ctx, Cluster{Client: node.Client(), Patience: nodePatience})
	if err != nil {
		return verdict{}, err
	} else if jobs.id != g.writer.GetCluster() {
		return verdict{}, errNotItsNode
	}
	v := jobs.judge(ctx, g)
	if v.state != Live && v.state != Resumable {
		return v, nil
	}
	// The lock was free, so the driver is dead, whatever its lease says.
	if job := jobs.byRun[g.writer.GetRunId()]; job.GetSealedStages() > 0 {
		return judgeStage(nil, gavelv1.StageState_STAGE_STATE_SEALED), nil
	} else if !giveUp {
		return verdict{state: Resumable, reason: "a rerun would resume from it; --give-up gives that up"}, nil
	}
	job, err := driver.Acquire(ctx, node.Client(), g.writer.GetJob(), driver.Options{Takeover: true})
	if err != nil {
		return verdict{}, err
	}
	return givenUp, job.Discard("gavel clean --give-up")
}

var givenUp = verdict{state: Unneeded, reason: "its run is given up"}

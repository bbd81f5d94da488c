package leftovers

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/datacopy"
	"github.com/gavel/gavel/internal/paths"
)

// nodePatience allows for a long log to be replayed.
const nodePatience = 5 * time.Minute

var errNotItsNode = errors.New("the writer belongs to no embedded node here")

// embeddedNode is the real path of the data directory in which "gavel run" keeps its commits without servers.
type embeddedNode string

// judge asks a copy of the node.
func (n embeddedNode) judge(ctx context.Context, g *group) (v verdict, err error) {
	if err := n.checkDatabase(); err != nil {
		return verdict{}, err
	}
	err = datacopy.With(ctx, string(n), func(copied string) error {
		v, err = embeddedNode(copied).ask(ctx, g, false)
		return err
	})
	return v, err
}

// giveUp deletes the writer's job from the node itself, unless the job has meanwhile begun to publish or stopped.
func (n embeddedNode) giveUp(ctx context.Context, g *group) (verdict, error) {
	return n.ask(ctx, g, true)
}

// checkDatabase refuses a link to another node's database, to which giveUp would write.
func (n embeddedNode) checkDatabase() error {
	name := filepath.Join(string(n), datacopy.DatabaseFile)
	target, err := paths.Real(name)
	if err != nil {
		return err
	} else if _, err = os.Stat(name); target != name || errors.Is(err, fs.ErrNotExist) {
		return errNotItsNode
	}
	return err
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

package leftovers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/publish"
	"github.com/gavel/gavel/internal/run"
)

// Options are the flags of "gavel clean". With none set, nothing is changed.
type Options struct {
	// Servers is nil if none were given. Then only the jobs of embedded nodes can be judged.
	Servers *Cluster
	Remove  bool
	// GiveUp deletes the jobs that an embedded node keeps for a rerun, so that their files can be removed.
	GiveUp bool
	// WorkDir is the work directory that drivers on this machine were given, if any.
	WorkDir string
	// S3 may be nil, for a client with the SDK's usual settings.
	S3 *s3.Client
}

// cleaner cleans one location.
type cleaner struct {
	Options
	store store
	// uploads is nil on a file system.
	uploads *pendingUploads
	// jobs lists the cluster's jobs, once. It must not be called until the location has been listed.
	jobs func() (*roster, error)
}

// Clean judges every leftover under a location from [Resolve], and with Options.Remove removes the unneeded ones. An error
// means that the list may be incomplete. A failure that concerns only one item is not an error: that item's state is
// Failed.
func Clean(ctx context.Context, location string, options Options) (items []Item, err error) {
	c := &cleaner{Options: options, store: disk(location)}
	c.jobs = sync.OnceValues(func() (*roster, error) { return newRoster(ctx, *c.Servers) })
	if publish.InBucket(location) {
		if c.S3 == nil {
			if c.S3, err = publish.NewS3Client(ctx); err != nil {
				return nil, err
			}
		}
		c.store = newBucket(c.S3, location)
	}
	groups, unlisted := findGroups(ctx, c.store)
	if b, ok := c.store.(bucket); ok {
		if unlisted != nil {
			return nil, unlisted
		} else if c.uploads, err = listPending(ctx, b); err != nil {
			return nil, err
		}
	}
	for _, g := range groups {
		if err := ctx.Err(); err != nil {
			return items, err
		}
		if v, isLeftover := c.judge(ctx, g); isLeftover {
			items = append(items, c.carryOut(ctx, g, v)...)
		}
	}
	if c.uploads != nil {
		items = append(items, c.uploads.unassigned()...)
	}
	return items, unlisted
}

// carryOut removes an unneeded group's parts if asked to, and gives an item for each. It removes no more after a part
// fails, since the later parts are what shows who owns that one.
func (c *cleaner) carryOut(ctx context.Context, g *group, v verdict) (items []Item) {
	if v.state == Unneeded && c.Remove {
		v.state = Removed
	}
	for _, p := range g.parts {
		if v.state == Removed {
			if err := p.store.remove(ctx, p); err != nil {
				v = failure(err)
			}
		}
		items = append(items, g.item(p, v))
	}
	return items
}

func (c *cleaner) judge(ctx context.Context, g *group) (_ verdict, isLeftover bool) {
	dir, err := publish.Open(ctx, publish.Config{Dir: c.store.locate(g.dir), S3: c.S3})
	if err != nil {
		return failure(err), true
	} else if g.family == logWork {
		v, isLeftover := judgeWork(ctx, dir, g)
		return unlessPublished(g, v), isLeftover
	} else if err := c.complete(ctx, dir, g); err != nil {
		return failure(err), true
	}
	v := unlessPublished(g, c.askGavel(ctx, g))
	if v.state != Unneeded || v.published || g.family == sparkShuffles {
		return v, true
	}
	return c.askLog(ctx, dir, g, v), true
}

func unlessPublished(g *group, v verdict) verdict {
	if v.state == Unneeded && g.amongPublished {
		return verdict{state: Unknown, reason: "it is inside another job's output, and may be among the files that were published there"}
	}
	return v
}

// complete adds a group's writer, and its parts that are not files in the location.
func (c *cleaner) complete(ctx context.Context, dir *publish.Output, g *group) error {
	if err := g.identify(ctx, c.store); err != nil {
		return err
	}
	if c.uploads != nil {
		if err := c.uploads.assign(ctx, g); err != nil {
			return err
		}
	}
	if g.family != goStaging {
		return nil
	}
	if writer, err := dir.Audit().WriterOf(ctx, g.id); err != nil {
		return err
	} else if writer != nil {
		g.writer = writer
	}
	private, err := c.privateDir(g)
	if err != nil {
		return err
	}
	return addScratch(ctx, g, private, filepath.Dir(filepath.Dir(private)), c.WorkDir, os.TempDir())
}

// privateDir is where "gavel run" keeps a Go output's local files.
func (c *cleaner) privateDir(g *group) (dir string, err error) {
	if dir = c.store.locate(g.dir); publish.InBucket(dir) {
		dir, err = run.BucketDir(c.WorkDir, dir)
	}
	return filepath.Join(dir, publish.PrivateDir), err
}

// askGavel asks the cluster that ran the group's job: either the servers, or the node that is embedded in the group's output.
func (c *cleaner) askGavel(ctx context.Context, g *group) verdict {
	if c.Servers != nil {
		jobs, err := c.jobs()
		if err == nil && g.writer == nil {
			g.writer, err = jobs.writerOfTag(ctx, g.id)
		}
		if err != nil {
			return failure(err)
		} else if g.writer.GetCluster() == jobs.id {
			return jobs.judge(ctx, g)
		}
	}
	if g.family == goStaging {
		switch v, err := c.askNode(ctx, g); {
		case err == nil:
			return v
		case errors.Is(err, cluster.ErrLocked):
			return verdict{state: Live, reason: "a gavel run is using its output"}
		case !errors.Is(err, errNotItsNode):
			return failure(fmt.Errorf("the embedded node of gavel run: %w", err))
		}
	}
	switch {
	case c.Servers == nil:
		return verdict{state: Unknown, reason: "only its cluster can tell whether it is needed: give --servers"}
	case g.writer == nil:
		return verdict{state: Unknown, reason: "it has no owner record, and no job that can be listed has its tag"}
	}
	return verdict{state: Unknown, reason: fmt.Sprintf("it belongs to another cluster, %q", g.writer.GetCluster())}
}

func (c *cleaner) askNode(ctx context.Context, g *group) (verdict, error) {
	private, err := c.privateDir(g)
	if err != nil {
		return verdict{}, err
	}
	node := embeddedNode(filepath.Join(private, "node"))
	v, err := node.judge(ctx, g)
	switch {
	case err != nil || v.state != Resumable || !c.GiveUp || g.amongPublished:
		return v, err
	case !c.Remove:
		return givenUp, nil
	}
	return node.giveUp(ctx, g)
}

// askLog checks a staging whose drivers the servers now refuse. If they had logged a publish, the next job finishes it, and
// needs the staged files.
func (c *cleaner) askLog(ctx context.Context, dir *publish.Output, g *group, v verdict) verdict {
	audit, stagingDir := dir.Audit(), g.id
	if _, known := g.output(); !known {
		return verdict{state: Unknown, reason: v.reason + ", but it has no owner record to name its output, which may be half published"}
	} else if g.family == sparkStaging {
		audit, stagingDir = dir.AuditSparkOutput(g.sparkOutput), path.Base(g.home())
	}
	if err := audit.CheckUnneeded(ctx, stagingDir, g.writer, c.Remove); errors.Is(err, publish.ErrPublishing) {
		return halfPublished
	} else if err != nil {
		return failure(err)
	}
	return v
}

var halfPublished = verdict{state: Publishing, reason: "its output may be half published: the next job that writes there finishes the publish"}

// judgeWork needs no cluster, since the log alone tells which entries are done.
func judgeWork(ctx context.Context, dir *publish.Output, g *group) (_ verdict, isLeftover bool) {
	audit := dir.Audit()
	if logName := path.Dir(path.Dir(g.id)); path.Dir(logName) != publish.PrivateDir {
		audit = dir.AuditSparkLog(logName)
	}
	state, writer, err := audit.JudgeWork(ctx, path.Base(g.id))
	switch g.writer = writer; {
	case err != nil:
		return failure(err), true
	case state == publish.WorkSpent:
		return verdict{state: Unneeded, reason: "its entry in the output's log is done, or can never be appended"}, true
	case state == publish.WorkUnlogged:
		return verdict{state: Unknown, reason: "a driver may be about to append its entry to the output's log"}, true
	}
	return halfPublished, state == publish.WorkUnderWay
}

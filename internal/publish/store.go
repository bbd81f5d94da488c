package publish

import (
	"context"
	"io"
	"math"
	"path"
	"regexp"
	"strconv"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// store is a kind of place that an output can be in. Names are relative to the output, with "/" between directories.
type store interface {
	tree

	// open readies a writer's staging. It fails if the store lacks the conditional requests that fence a deposed driver.
	open(ctx context.Context, s staging) error
	// attemptDir makes the empty local directory in which an attempt writes.
	attemptDir(s staging, attempt string) (string, error)
	// stage passes the files under an attempt's directory to check, and then makes them durable where the output's readers
	// do not see them.
	stage(ctx context.Context, s staging, dir string, check func([]*gavelv1.StagedFile) error) ([]*gavelv1.StagedFile, error)
	// isStaged tells whether a file is intact, and still to be placed.
	isStaged(ctx context.Context, s staging, file *gavelv1.StagedFile, byContent bool) (bool, error)
	// place makes a staged file appear in the output, which can happen only once. It fails with ErrMissing unless the file
	// is then there.
	place(ctx context.Context, s staging, file *gavelv1.StagedFile) error

	// checkWay fails if files could not be published under these names, or would replace others without permission.
	checkWay(ctx context.Context, published names, removed map[string]bool, overwrite bool) error
	// prepare runs before a publish is logged. It adds whatever makes a repeat of the removals harmless: a bin, or tombstones.
	prepare(ctx context.Context, p publication) error
	// apply removes the old SuccessFile and the old files, and places those of the new files that are still staged.
	apply(ctx context.Context, p publication, staged []*gavelv1.StagedFile) error
	// giveUp makes sure that a publish which has lost a file can change nothing later. ownJob is set if the publish belongs
	// to an earlier run of this driver's job.
	giveUp(ctx context.Context, p publication, ownJob bool) error

	// sweep discards what a writer staged under its claims that are numbered below beforeClaim.
	sweep(ctx context.Context, s staging, beforeClaim int64) error
	// sweepRival discards what another job has staged, as far as the store allows.
	sweepRival(ctx context.Context, s staging) error
	// close removes this driver's local scratch files.
	close(s staging) error
}

// tree is plain access to the files in an output.
type tree interface {
	// locate gives the whole path or URL, for messages.
	locate(name string) string
	// workers is how many files are worth working on at once.
	workers() int

	// read fails with fs.ErrNotExist if there is no such file.
	read(ctx context.Context, name string) ([]byte, error)
	openFile(ctx context.Context, name string) (io.ReadCloser, error)
	// write is durable, and makes any missing directory.
	write(ctx context.Context, name string, data []byte) error
	// create adds a file together with its parent directory in one atomic step, or fails with fs.ErrExist. It may use draft
	// as a temporary directory.
	create(ctx context.Context, name string, data []byte, draft string) error
	// children gives the first names in a directory, in order. It may give fewer than limit, but gives at least one unless
	// the directory is empty.
	children(ctx context.Context, dir string, limit int) ([]string, error)
	removeAll(ctx context.Context, dir string) error

	// anyFile gives the name of some file outside Gavel's private directory, or "" if there is none.
	anyFile(ctx context.Context) (string, error)
	hasFile(ctx context.Context, name string) (bool, error)
	// holds tells whether the output has that file, by its size or by its whole content.
	holds(ctx context.Context, file *gavelv1.StagedFile, byContent bool) (bool, error)
}

const (
	noLimit   = math.MaxInt32
	allClaims = math.MaxInt64
)

// publication is a publish entry of the log, with all that is needed to carry it out.
type publication struct {
	*gavelv1.Changes
	staging  staging
	entryDir string
}

// staging is one writer's directory, _gavel/staging/CLUSTER/RUN/STAGE.
type staging struct {
	dir string
	// claim is the number of the writer's claim in the log.
	claim int64
}

const stagingRoot = PrivateDir + "/staging"

func stagingOf(w *gavelv1.Writer) staging {
	return staging{dir: path.Join(stagingRoot, pathSegment(w.GetCluster()), strconv.FormatUint(w.GetRunId(), 10), pathSegment(w.GetStage()))}
}

var plainName = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]{0,63}$`)

// pathSegment turns any name into a single file name. Different names give different results, even where the file system
// ignores case.
func pathSegment(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	return "_" + hashBytes([]byte(name))[:32]
}

// steps logs the points at which tests stop a driver.
type steps struct{ logger hclog.Logger }

func (s steps) step(name string, args ...any) {
	s.logger.Debug("publishing: "+name, args...)
}

// inParallel starts no more calls after one has failed.
func inParallel[Item any](ctx context.Context, workers int, items []Item, do func(i int, item Item) error) error {
	group, failed := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for i, item := range items {
		group.Go(func() error {
			if err := failed.Err(); err != nil {
				return err
			}
			return do(i, item)
		})
	}
	return group.Wait()
}

package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// Stage is the writer's stage on the servers. Each method fails if the driver has lost its job.
type Stage interface {
	// Confirm only proves that the driver still has its job.
	Confirm() error
	// Seal seals the stage, and gives the plan that the servers stored: the one from the first call. It fails if the stage
	// has stopped.
	Seal(plan []byte) ([]byte, error)
	// Winners gives the winner of each partition, in order.
	Winners() ([]Winner, error)
	End(result []byte) error
}

// Winner is the attempt that has committed a partition.
type Winner struct {
	Partition int
	Attempt   string
	Manifest  []byte
}

// Write is one driver's work on an output. Only the methods for attempts may be called concurrently.
type Write struct {
	*Output
	stage    Stage
	self     *gavelv1.Writer
	staging  staging
	payloads payloads
	// earlierFiles are those of earlier publishes, whole or not, that may still be there.
	earlierFiles []*gavelv1.StagedFile

	mu    sync.Mutex
	names names
}

// NewWrite changes nothing yet. Call [Write.Close] when done.
func (o *Output) NewWrite(self *gavelv1.Writer, stage Stage) *Write {
	s := stagingOf(self)
	return &Write{Output: o, stage: stage, self: self, staging: s, payloads: payloads{o.store, s.dir}, names: names{}}
}

// AttemptDir makes the empty local directory in which an attempt writes. The attempt may also use that path with any suffix
// added.
func (w *Write) AttemptDir(attempt string) (string, error) {
	dir, err := w.store.attemptDir(w.staging, attempt)
	if absent(err) {
		return "", errStagingGone(err)
	}
	return dir, err
}

// StageAttempt makes an attempt's files durable, and gives the manifest to commit.
func (w *Write) StageAttempt(ctx context.Context, partition int, input, dir string) (_ []byte, err error) {
	m := &gavelv1.Manifest{Format: recordFormat, Input: strings.ToValidUTF8(input, "\uFFFD"), Claim: w.staging.claim}
	m.Files, err = w.store.stage(ctx, w.staging, dir, func(files []*gavelv1.StagedFile) error {
		m.Files = files
		if err := w.reserveNames(filesOf(partition, m)); err != nil {
			return UnfitError{err}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return w.payloads.encodeManifest(ctx, m)
}

func (w *Write) reserveNames(files []File) error {
	for _, file := range files {
		if err := CheckName(file.Name); err != nil {
			return err
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.names.add(files)
}

// CheckWinners tells, for each winner, why its files cannot be published, or nil. The stage must be open.
func (w *Write) CheckWinners(ctx context.Context, winners []Winner, byContent bool) (lost []error, err error) {
	if err := w.CheckOwned(ctx, w.self); err != nil {
		return nil, err
	}
	type winnersFile struct {
		winner int
		*gavelv1.StagedFile
	}
	var files []winnersFile
	lost, manifests := make([]error, len(winners)), make([]*gavelv1.Manifest, len(winners))
	for i, winner := range winners {
		if manifests[i], lost[i] = w.payloads.decodeManifest(ctx, winner); lost[i] != nil && !errors.Is(lost[i], ErrMissing) {
			return nil, lost[i]
		}
		// A manifest from before the current claim means that another job has owned the output since. On S3, that job's
		// writes would win over the upload. On a file system, that job may yet sweep the files. The first release's
		// manifests have no claim.
		if claim := manifests[i].GetClaim(); lost[i] == nil && claim != w.staging.claim && (claim != 0 || w.inBucket()) {
			lost[i] = errors.New("another job has owned the output since the task committed")
		}
		for _, file := range manifests[i].GetFiles() {
			files = append(files, winnersFile{i, file})
		}
	}
	err = inParallel(ctx, w.store.workers(), files, func(_ int, file winnersFile) error {
		intact, err := w.store.isStaged(ctx, w.staging, file.StagedFile, byContent)
		if err == nil && !intact {
			w.mu.Lock()
			defer w.mu.Unlock()
			lost[file.winner] = cmp.Or(lost[file.winner], fmt.Errorf("the staged file %q is gone or altered", file.GetName()))
		}
		return err
	})
	w.names = names{}
	for i, winner := range winners {
		if err == nil && lost[i] == nil {
			err = w.names.add(filesOf(winner.Partition, manifests[i]))
		}
	}
	return lost, err
}

// Sweep discards all that the writer has staged. Its stage must have stopped.
func (w *Write) Sweep(ctx context.Context, published bool) error {
	if !published {
		// If the log ends with this writer's publish or mark, the next job will carry it out, and needs the staged files.
		if last, err := w.log.last(ctx); err != nil || proto.Equal(last.GetWriter(), w.self) && !last.is(kindClaim) {
			return err
		}
	}
	return w.store.sweep(ctx, w.staging, allClaims)
}

// SweepIfEvicted checks whether another job has taken the output. If so, it discards what this writer staged before that,
// and fails with ErrOccupied.
func (w *Write) SweepIfEvicted(ctx context.Context) error {
	last, err := w.log.last(ctx)
	if err != nil || last.number == 0 || proto.Equal(last.GetWriter(), w.self) {
		return nil
	}
	if err := w.store.sweep(ctx, w.staging, last.number); err != nil {
		w.logger.Warn("cannot remove the staged files", "error", err)
	}
	return w.checkOwner(last.GetWriter(), w.self)
}

// Claimed tells whether this driver has seen the writer's claim on the output. Another job may have taken the output since.
func (w *Write) Claimed() bool { return w.staging.claim > 0 }

// Close removes this driver's local scratch files.
func (w *Write) Close() error { return w.store.close(w.staging) }

package publish

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const (
	// sparkLogPrefix begins the name of a log that is beside its output.
	sparkLogPrefix = ".gavel-log-"
	// maxLookBack bounds the search of a log for a writer's name.
	maxLookBack = 100
)

// ErrPublishing means that a publish which is not finished may need a writer's staging.
var ErrPublishing = errors.New("a publish is unfinished")

// StagingDir is a Go writer's, relative to its output.
func StagingDir(w *gavelv1.Writer) string { return stagingOf(w).dir }

// IsScratchOf tells whether a local directory of that name is one in which the attempts of a Go staging write.
func IsScratchOf(stagingDir, name string) bool {
	_, _, ok := parseClaimed(name, scratchPrefix(staging{dir: stagingDir}))
	return ok
}

// Audit is an output's log as seen by a program that is not one of its writers, and wants to remove their leftovers.
// Names are relative to the directory that was opened.
type Audit struct {
	store store
	log   log
	// sparkOutput is the output's name, if the directory that was opened is the one above it.
	sparkOutput string
}

// Audit is for the log of Go drivers, which is in the output.
func (o *Output) Audit() Audit { return Audit{store: o.store, log: o.log} }

// AuditSparkOutput is for the log of the Spark output that has this name in the directory.
func (o *Output) AuditSparkOutput(name string) Audit {
	logName := name
	if !plainLogName.MatchString(name) {
		logName = hashBytes([]byte(name))
	}
	return Audit{store: o.store, log: log{o.store, sparkLogPrefix + logName}, sparkOutput: name}
}

// AuditSparkLog is for a log whose output is not known. It serves only for [Audit.JudgeWork].
func (o *Output) AuditSparkLog(logName string) Audit {
	return Audit{store: o.store, log: log{o.store, logName}}
}

// hasClaims tells whether the log is that of Go drivers.
func (a Audit) hasClaims() bool { return a.log.dir == logDir }

// WriterOf gives the writer of a Go staging, or nil if no recent entry is its.
func (a Audit) WriterOf(ctx context.Context, stagingDir string) (found *gavelv1.Writer, _ error) {
	last, err := a.log.last(ctx)
	if err != nil {
		return nil, err
	}
	err = a.log.walkBack(ctx, last, func(e entry) (bool, error) {
		if StagingDir(e.GetWriter()) == stagingDir {
			found = e.GetWriter()
		}
		return found == nil && last.number-e.number < maxLookBack, nil
	})
	return found, err
}

// CheckUnneeded fails with ErrPublishing if the log needs a staging. Gavel must already refuse the writer's drivers.
// The writer matters only for a Spark staging, whose name is a hash.
//
// A driver may have been paused after Gavel last confirmed it, and would then log a publish of files that are gone,
// and remove the old output for it. With fence set, this takes that entry's number first.
func (a Audit) CheckUnneeded(ctx context.Context, stagingDir string, writer *gavelv1.Writer, fence bool) error {
	s := staging{dir: stagingDir}
	if began, err := a.firstReleaseBegan(ctx, s); err != nil {
		return err
	} else if began {
		return ErrPublishing
	}
	return a.log.fromLast(ctx, func(last entry) error {
		own := proto.Equal(last.GetWriter(), writer)
		if a.hasClaims() {
			if own, writer = StagingDir(last.GetWriter()) == stagingDir, last.GetWriter(); !own {
				return nil // It would need a new claim, and Gavel would refuse it after that.
			}
		}
		if own {
			if err := a.checkCarriedOut(ctx, s, last); err != nil {
				return err
			}
		}
		// Whoever has prepared the next entry has carried out the last, as one must before appending.
		switch prepared, err := a.isPrepared(ctx, last.number+1); {
		case err != nil || !prepared:
			return err
		case last.is(kindPublish): // It may have been given up, which only the writer that replaces it may record.
			return ErrPublishing
		case !fence:
			return nil
		}
		return a.log.append(ctx, last.next(gavelv1.LogEntryKind_LOG_ENTRY_KIND_FENCE, writer))
	})
}

// firstReleaseBegan goes by the directory that such a driver makes before it seals. It kept no log.
func (a Audit) firstReleaseBegan(ctx context.Context, s staging) (bool, error) {
	if InBucket(a.store.locate("")) {
		return false, nil
	}
	children, err := a.store.children(ctx, s.dir, noLimit)
	return slices.ContainsFunc(children, func(name string) bool {
		matches, _ := path.Match(path.Base(firstFenceDirs), name)
		return matches
	}), err
}

func (a Audit) checkCarriedOut(ctx context.Context, s staging, e entry) error {
	if e.is(kindPublish) {
		return ErrPublishing
	} else if e.GetMarker() == nil {
		return nil
	}
	marker := proto.CloneOf(e.GetMarker())
	if marker.GetUpload() != nil {
		marker.Name = path.Join(a.sparkOutput, marker.GetName())
	}
	staged, err := a.store.isStaged(ctx, s, marker, false)
	if staged {
		return ErrPublishing
	}
	return err
}

// isPrepared tells whether a driver has made the work directory for an entry, as it does before it asks Gavel to confirm a publish.
func (a Audit) isPrepared(ctx context.Context, number int64) (bool, error) {
	children, err := a.store.children(ctx, path.Join(a.log.dir, workRoot), noLimit)
	if err != nil {
		return false, err
	} else if slices.ContainsFunc(children, func(name string) bool { return workNumber(name) == number }) {
		return true, nil
	}
	// The directory is swept once its number is taken, so the caller's last entry must still be the last.
	last, err := a.log.last(ctx)
	if err == nil && last.number >= number {
		err = errors.New("the log keeps growing")
	}
	return false, err
}

func workNumber(name string) int64 {
	text, _, _ := strings.Cut(strings.TrimPrefix(name, "_"), "-")
	number, _ := strconv.ParseInt(text, 10, 64)
	return number
}

// WorkState is what a log says of one of its work directories.
type WorkState int

const (
	// WorkUnlogged is for an entry that is not in the log, and may yet be appended.
	WorkUnlogged WorkState = iota
	// WorkUnderWay is for the publish that ends the log.
	WorkUnderWay
	// WorkRecord is a Go publish's, which tells the next writer what to remove.
	WorkRecord
	// WorkSpent is for a publish that is done, or for an entry whose number another has taken.
	WorkSpent
)

// JudgeWork takes a work directory's own name. It gives the writer too, if the entry was appended.
func (a Audit) JudgeWork(ctx context.Context, name string) (WorkState, *gavelv1.Writer, error) {
	last, err := a.log.last(ctx)
	if err != nil {
		return WorkUnlogged, nil, err
	}
	switch e, err := a.log.at(ctx, workNumber(name)); {
	case errors.Is(err, fs.ErrNotExist):
		return WorkUnlogged, nil, nil
	case err != nil:
		return WorkUnlogged, nil, err
	case path.Base(a.log.workDir(e)) != name:
		return WorkSpent, nil, nil
	case e.number >= last.number:
		return WorkUnderWay, e.GetWriter(), nil
	case a.hasClaims():
		return WorkRecord, e.GetWriter(), nil
	default:
		return WorkSpent, e.GetWriter(), nil
	}
}

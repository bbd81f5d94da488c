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
	// sparkLogPrefix begins the name of a Spark output's log, which is beside the output and not in it.
	sparkLogPrefix = ".gavel-log-"
	// maxLookBack is how many entries [Audit.WriterOf] reads back from the end of a log.
	maxLookBack = 100
)

// ErrPublishing means that an unfinished publish may still need the files in a writer's staging.
var ErrPublishing = errors.New("a publish is unfinished")

// StagingDir gives the staging directory of a Go writer, relative to its output.
func StagingDir(w *gavelv1.Writer) string { return stagingOf(w).dir }

// IsScratchOf tells whether a local directory's name marks it as scratch space for the attempts of the Go writer that has
// this staging directory.
func IsScratchOf(stagingDir, name string) bool {
	_, _, ok := parseClaimed(name, scratchPrefix(staging{dir: stagingDir}))
	return ok
}

// Audit reads an output's log for "gavel clean", which is not one of the output's writers but wants to remove their
// leftovers. Names are relative to the directory that was opened.
type Audit struct {
	store store
	log   log
	// sparkOutput is the output's name, if the directory that was opened is the one above it.
	sparkOutput string
}

// Audit reads the log of Go drivers, which is inside the output.
func (o *Output) Audit() Audit { return Audit{store: o.store, log: o.log} }

// AuditSparkOutput reads the log of a Spark output. The directory that was opened must be the output's parent.
func (o *Output) AuditSparkOutput(name string) Audit {
	logName := name
	if !plainLogName.MatchString(name) {
		logName = hashBytes([]byte(name))
	}
	return Audit{store: o.store, log: log{o.store, sparkLogPrefix + logName}, sparkOutput: name}
}

// AuditSparkLog reads a Spark log whose output is not known. The result can be used only for [Audit.JudgeWork].
func (o *Output) AuditSparkLog(logName string) Audit {
	return Audit{store: o.store, log: log{o.store, logName}}
}

// hasClaims tells whether the log belongs to Go drivers, which claim their output. Spark's do not.
func (a Audit) hasClaims() bool { return a.log.dir == logDir }

// WriterOf gives the Go writer that owns a staging directory, or nil if that writer has no recent entry in the log.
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

// CheckUnneeded fails with ErrPublishing if an entry of the log still needs a staging directory. The servers must already
// refuse the calls of the writer's drivers. The writer argument matters only for a Spark staging, whose name is a hash.
//
// A driver may have been paused between confirming its epoch and appending a publish. On waking it would log a publish of
// files that are gone, and remove the old output to make way. With fence set, CheckUnneeded prevents that by appending a
// fence entry under the number that the driver would use.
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
				return nil // The writer would need a new claim to publish, and the servers no longer confirm its epoch.
			}
		}
		if own {
			if err := a.checkCarriedOut(ctx, s, last); err != nil {
				return err
			}
		}
		// A driver carries out the last entry before it appends, so one that has prepared the next entry has done so.
		switch prepared, err := a.isPrepared(ctx, last.number+1); {
		case err != nil || !prepared:
			return err
		case last.is(kindPublish): // That publish may have been given up, and only the writer that replaces it may record so.
			return ErrPublishing
		case !fence:
			return nil
		}
		return a.log.append(ctx, last.next(gavelv1.LogEntryKind_LOG_ENTRY_KIND_FENCE, writer))
	})
}

// firstReleaseBegan tells whether a driver of the first release may have begun to publish. That release kept no log, so the
// sign is a directory that its drivers make before they seal the stage.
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

// isPrepared tells whether a driver has made the directory for an entry. A driver makes it before it confirms its
// epoch and appends a publish.
func (a Audit) isPrepared(ctx context.Context, number int64) (bool, error) {
	children, err := a.store.children(ctx, path.Join(a.log.dir, workRoot), noLimit)
	if err != nil {
		return false, err
	} else if slices.ContainsFunc(children, func(name string) bool { return workNumber(name) == number }) {
		return true, nil
	}
	// An entry directory is swept once its number is taken, so its absence proves something only if the log has not grown.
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

// WorkState is what a log says of one of its entry directories.
type WorkState int

const (
	// WorkUnlogged is for an entry that is not in the log, and may yet be appended.
	WorkUnlogged WorkState = iota
	// WorkUnderWay is for a publish that is the log's last entry.
	WorkUnderWay
	// WorkRecord is for a finished Go publish. Its entry directory is kept to tell the next writer what to remove.
	WorkRecord
	// WorkSpent is for a publish that is done, or for an entry whose number another entry has taken.
	WorkSpent
)

// JudgeWork gives the state of an entry directory, by its base name. If its entry was appended, it gives the writer too.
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
	case path.Base(a.log.entryDir(e)) != name:
		return WorkSpent, nil, nil
	case e.number >= last.number:
		return WorkUnderWay, e.GetWriter(), nil
	case a.hasClaims():
		return WorkRecord, e.GetWriter(), nil
	default:
		return WorkSpent, e.GetWriter(), nil
	}
}

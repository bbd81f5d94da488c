package publish

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const (
	logDir     = PrivateDir + "/log"
	entriesDir = "_entries"
	workRoot   = "_work"
	// An entry's name is entryNameBase minus its number, so that the last entry comes first in a listing.
	entryNameBase = 9_999_999_999
	// strayNames is how many names a listing reads to find the last entry, since others such as .DS_Store may sort before it.
	strayNames = 8
)

var hexText = regexp.MustCompile(`^[0-9a-f]+$`)

// log orders all that happens to an output. Every name in it starts with "_", so that Spark and Hadoop skip it even where
// a reader's glob has matched the directory above.
type log struct {
	files tree
	dir   string
}

// entry is a log entry with its number. The zero entry, with no record, stands for the end of an empty log.
type entry struct {
	*gavelv1.LogEntry
	number int64
}

func (e entry) is(kind gavelv1.LogEntryKind) bool { return e.GetKind() == kind }

const (
	kindClaim   = gavelv1.LogEntryKind_LOG_ENTRY_KIND_CLAIM
	kindPublish = gavelv1.LogEntryKind_LOG_ENTRY_KIND_PUBLISH
	kindMark    = gavelv1.LogEntryKind_LOG_ENTRY_KIND_MARK
)

// next makes the entry that is to follow this one. It does not append it.
func (e entry) next(kind gavelv1.LogEntryKind, writer *gavelv1.Writer) entry {
	return entry{&gavelv1.LogEntry{Format: recordFormat, Kind: kind, Writer: writer, Nonce: newNonce()}, e.number + 1}
}

func (l log) entryFile(number int64) string {
	return path.Join(l.dir, entriesDir, fmt.Sprint("_", entryNameBase-number), "_entry")
}

func (l log) entryDir(e entry) string {
	return path.Join(l.dir, workRoot, fmt.Sprintf("_%d-%s", e.number, e.GetNonce()))
}

func (l log) changesFile(e entry) string {
	return path.Join(l.entryDir(e), "_changes")
}

func (l log) last(ctx context.Context) (entry, error) {
	children, err := l.files.children(ctx, path.Join(l.dir, entriesDir), strayNames)
	for _, name := range children {
		if number, err := strconv.ParseInt(strings.TrimPrefix(name, "_"), 10, 64); err == nil && number > entryNameBase/10 && number < entryNameBase {
			return l.at(ctx, entryNameBase-number)
		}
	}
	return entry{}, err
}

func (l log) at(ctx context.Context, number int64) (entry, error) {
	e := entry{&gavelv1.LogEntry{}, number}
	data, err := l.files.read(ctx, l.entryFile(number))
	if err != nil {
		return entry{}, err
	}
	if decode(data, e.LogEntry) != nil || e.GetWriter() == nil || !hexText.MatchString(e.GetNonce()) ||
		e.GetMarker() != nil && (e.GetMarker().GetName() != SuccessFile || !plainName.MatchString(e.GetMarker().GetAttempt())) {
		return entry{}, errDamaged(l.files, l.entryFile(number))
	}
	return e, nil
}

// append fails if the number is taken, even by an earlier try of the same request. So after any error, read the log again.
func (l log) append(ctx context.Context, e entry) error {
	data, err := protojson.Marshal(e.LogEntry)
	if err != nil {
		return err
	}
	return l.files.create(ctx, l.entryFile(e.number), data, l.entryDir(e)+".draft")
}

// writeChanges must come before a publish is appended. The changes have a file of their own to keep the entry small, since
// entries are never deleted.
func (l log) writeChanges(ctx context.Context, e entry, changes *gavelv1.Changes) error {
	data, err := protojson.Marshal(changes)
	if err != nil {
		return err
	}
	e.ChangesSha256 = hashBytes(data)
	return l.files.write(ctx, l.changesFile(e), data)
}

// publication fails with ErrMissing once the entry's directory has been swept.
func (l log) publication(ctx context.Context, e entry) (publication, error) {
	p := publication{Changes: &gavelv1.Changes{}, staging: stagingOf(e.GetWriter()), entryDir: l.entryDir(e)}
	data, err := readChecked(ctx, l.files, l.changesFile(e), e.GetChangesSha256())
	if err != nil {
		return p, err
	}
	sound := protojson.Unmarshal(data, p.Changes) == nil
	for _, file := range p.GetFiles() {
		sound = sound && CheckName(file.GetName()) == nil && plainName.MatchString(file.GetAttempt())
	}
	for _, removal := range p.GetRemovals() {
		sound = sound && CheckName(removal.GetName()) == nil && (removal.GetTombstone() == nil || removal.GetTombstone().GetName() == removal.GetName())
	}
	if !sound {
		return p, errDamaged(l.files, l.changesFile(e))
	}
	return p, nil
}

func (l log) listingFile(e entry) string {
	return path.Join(l.entryDir(e), "_listing")
}

// writeListing must come before a publish is appended. The listing names the files even if SuccessFile is to be empty.
func (l log) writeListing(ctx context.Context, e entry, content listing) error {
	data, err := content.encode()
	if err != nil {
		return err
	}
	return l.files.write(ctx, l.listingFile(e), data)
}

// listing reads the list of a publish's files. It fails with ErrMissing once a later publish is marked, which sweeps the list.
func (l log) listing(ctx context.Context, e entry) (found listing, _ error) {
	data, err := l.files.read(ctx, l.listingFile(e))
	if errors.Is(err, fs.ErrNotExist) || err == nil && (json.Unmarshal(data, &found) != nil || found.Format != successFormat) {
		return found, fmt.Errorf("%w: %q is gone or altered", ErrMissing, l.files.locate(l.listingFile(e)))
	}
	return found, err
}

// lastPublish looks back from an entry. If there is no publish, it gives the log's first entry.
func (l log) lastPublish(ctx context.Context, from entry) (found entry, err error) {
	err = l.walkBack(ctx, from, func(e entry) (bool, error) {
		found = e
		return !e.is(kindPublish), nil
	})
	return found, err
}

// walkBack visits an entry and then the earlier ones, until visit says to stop or the next one has been deleted.
func (l log) walkBack(ctx context.Context, e entry, visit func(entry) (more bool, err error)) error {
	for e.number > 0 {
		more, err := visit(e)
		if err != nil || !more || e.number == 1 {
			return err
		}
		if e, err = l.at(ctx, e.number-1); errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

// sweepWork removes the entry directories numbered up to upTo, except that of kept. Their entries are either carried out, or
// were never appended.
func (l log) sweepWork(ctx context.Context, upTo, kept entry) error {
	root := path.Join(l.dir, workRoot)
	children, err := l.files.children(ctx, root, noLimit)
	for _, name := range children {
		text, _, _ := strings.Cut(strings.TrimPrefix(name, "_"), "-")
		if number, notNumber := strconv.ParseInt(text, 10, 64); notNumber == nil && number <= upTo.number && path.Join(root, name) != l.entryDir(kept) {
			err = errors.Join(err, l.files.removeAll(ctx, path.Join(root, name)))
		}
	}
	return err
}

// maxPasses bounds how often a driver starts over because another driver appended first.
const maxPasses = 20

// fromLast calls do with the log's last entry. If do fails and the log has grown meanwhile, the failure may only mean that
// another driver got ahead, so fromLast tries again from the new last entry.
func (l log) fromLast(ctx context.Context, do func(last entry) error) error {
	last, err := l.last(ctx)
	for passes := 1; err == nil; passes++ {
		if err = do(last); err == nil || passes == maxPasses {
			break
		}
		if now, unread := l.last(ctx); unread == nil && now.number > last.number {
			last, err = now, nil
		}
	}
	return err
}

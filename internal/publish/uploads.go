package publish

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/encoding/protojson"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const (
	// partsInFlight bounds the parts that all of a driver's attempts send at once.
	partsInFlight = 32
	// completePatience is how long to wait for another driver's CompleteMultipartUpload to finish.
	completePatience = 5 * time.Minute
	// recordPatience is how long a driver that is stopping waits to record an upload that it has begun.
	recordPatience = 10 * time.Second
	probeTries     = 3
	recordsDir     = "uploads"
)

// uploads is the store on S3. A staged file is a pending upload at its final key, which can be completed only once. An old
// file is removed by completing a tombstone, an upload of random bytes, over it, and then deleting the object only if it
// has the tombstone's ETag. No later file will have that ETag.
type uploads struct {
	bucket
	steps
	scratch
	probed bool
	parts  *semaphore.Weighted
	// spent has the nonces of the uploads that this driver saw completed, which a sweep need not abort.
	spent sync.Map
}

func newUploads(b bucket, workDir string, s steps) *uploads {
	return &uploads{bucket: b, steps: s, scratch: newScratch(cmp.Or(workDir, os.TempDir())), parts: semaphore.NewWeighted(partsInFlight)}
}

func (u *uploads) open(ctx context.Context, s staging) (err error) {
	if u.probed {
		return nil
	}
	if err := u.makeWorkDir(); err != nil {
		return err
	}
	// A late sweep can delete the probe's object, which looks as if the server had ignored a condition. So try again.
	for range probeTries {
		if err = u.probe(ctx, path.Join(s.dir, "probe-"+newNonce())); !errors.Is(err, errUnsafeStore) {
			break
		}
	}
	u.probed = err == nil
	return err
}

func (u *uploads) stage(ctx context.Context, s staging, dir string, check func([]*gavelv1.StagedFile) error) ([]*gavelv1.StagedFile, error) {
	files, err := scan(dir)
	if err == nil {
		err = check(files)
	}
	for _, file := range files {
		err = cmp.Or(err, u.checkFits(file))
	}
	if err != nil {
		return nil, err
	}
	err = inParallel(ctx, partsInFlight, files, func(_ int, file *gavelv1.StagedFile) error {
		content, err := os.Open(filepath.Join(dir, file.GetName()))
		if err != nil {
			return err
		}
		defer content.Close()
		return u.upload(ctx, s, file, content)
	})
	return files, cmp.Or(err, os.RemoveAll(dir))
}

func (u *uploads) upload(ctx context.Context, s staging, file *gavelv1.StagedFile, content io.ReaderAt) error {
	if err := u.beginRecorded(ctx, s, file); err != nil {
		return err
	}
	parts := partsOf(content, file.GetSize())
	file.Upload.Parts = make([]*gavelv1.UploadPart, len(parts))
	return inParallel(ctx, partsInFlight, parts, func(i int, part *io.SectionReader) (err error) {
		if err := u.parts.Acquire(ctx, 1); err != nil {
			return err
		}
		defer u.parts.Release(1)
		file.Upload.Parts[i], err = u.uploadPart(ctx, file, i, part)
		return err
	})
}

// beginRecorded begins an upload, and records it in staging before any part is sent. S3's listings do not say who began an
// upload, so a sweep needs the record.
func (u *uploads) beginRecorded(ctx context.Context, s staging, file *gavelv1.StagedFile) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(recordPatience, cancel) })()
	if err := u.beginUpload(patient, file); err != nil {
		return err
	}
	record, err := protojson.Marshal(file)
	if err == nil {
		err = u.write(patient, path.Join(s.dir, recordsDir, fmt.Sprintf("%d-%s", s.claim, file.GetUpload().GetNonce())), record)
	}
	if err != nil {
		return errors.Join(err, u.abort(patient, file))
	}
	return nil
}

func (u *uploads) isStaged(ctx context.Context, _ staging, file *gavelv1.StagedFile, _ bool) (bool, error) {
	return u.isPending(ctx, file)
}

func (u *uploads) place(ctx context.Context, s staging, file *gavelv1.StagedFile) error {
	_, err := backoff.Retry(ctx, func() (none struct{}, _ error) {
		// Look for the object even if complete fails, since only its reply may have been lost.
		failed := u.complete(ctx, file)
		if there, err := u.holds(ctx, file, false); there {
			return none, nil
		} else if err = cmp.Or(failed, err); err != nil {
			return none, backoff.Permanent(err)
		}
		// An upload stays listed while another driver's Complete is under way.
		if pending, err := u.isPending(ctx, file); err != nil {
			return none, backoff.Permanent(err)
		} else if pending {
			return none, fmt.Errorf("%s: its upload is still pending after it was completed", u.locate(file.GetName()))
		}
		return none, backoff.Permanent(checkPlaced(ctx, u, s, file))
	}, backoff.WithMaxElapsedTime(completePatience))
	if err == nil {
		u.spent.Store(file.GetUpload().GetNonce(), true)
	}
	return err
}

func (u *uploads) prepare(ctx context.Context, p publication) error {
	marker, err := u.head(ctx, SuccessFile)
	if err != nil {
		return err
	} else if marker != nil {
		p.MarkerEtag = unquoted(marker.ETag)
	}
	// A delete conditional on the old file's own ETag would not be safe: a later job may write the same bytes under the
	// same name.
	return inParallel(ctx, bucketWorkers, p.GetRemovals(), func(_ int, removal *gavelv1.Removal) error {
		content := []byte(newNonce())
		removal.Tombstone = &gavelv1.StagedFile{Name: removal.GetName(), Size: int64(len(content)), Sha256: hashBytes(content)}
		return u.upload(ctx, p.staging, removal.GetTombstone(), bytes.NewReader(content))
	})
}

// apply removes the old files last, so that they survive if one of the uploads turns out to be lost.
func (u *uploads) apply(ctx context.Context, p publication, staged []*gavelv1.StagedFile) error {
	if err := u.unmark(ctx, p); err != nil {
		return err
	}
	u.step("cleared")
	err := inParallel(ctx, bucketWorkers, staged, func(_ int, file *gavelv1.StagedFile) error {
		err := u.place(ctx, p.staging, file)
		if err == nil {
			u.step("moved", "file", file.GetName())
		}
		return err
	})
	if err != nil {
		return err
	}
	err = inParallel(ctx, bucketWorkers, p.GetRemovals(), func(_ int, removal *gavelv1.Removal) error {
		err := u.remove(ctx, p.staging, removal.GetTombstone())
		if err == nil {
			u.step("removed", "file", removal.GetName())
		}
		return err
	})
	if err == nil {
		u.step("moved all")
	}
	return err
}

func (u *uploads) unmark(ctx context.Context, p publication) error {
	if p.GetMarkerEtag() == "" {
		return nil
	}
	return u.deleteIfMatch(ctx, SuccessFile, p.GetMarkerEtag())
}

func (u *uploads) remove(ctx context.Context, s staging, tombstone *gavelv1.StagedFile) error {
	if tombstone == nil {
		return errors.New("the log has a removal with no tombstone, which only a writer with unique names may make")
	}
	// ErrMissing may only mean that another driver has already placed the tombstone and deleted it.
	if err := u.place(ctx, s, tombstone); err != nil && !errors.Is(err, ErrMissing) {
		return err
	}
	object, err := u.head(ctx, tombstone.GetName())
	if object == nil {
		return err
	} else if object.Metadata[nonceMetadata] != tombstone.GetUpload().GetNonce() {
		return fmt.Errorf("%w: the old file %q cannot be removed, since the upload that was to replace it is gone. Delete it, and run again",
			ErrMissing, u.locate(tombstone.GetName()))
	}
	return u.deleteIfMatch(ctx, tombstone.GetName(), unquoted(object.ETag))
}

// giveUp aborts the uploads only if they are this job's. A driver never aborts another job's uploads, so it completes
// those, as that job's entry allows.
func (u *uploads) giveUp(ctx context.Context, p publication, ownJob bool) error {
	if ownJob {
		return u.sweep(ctx, p.staging, allClaims)
	}
	unlessLost := func(err error) error {
		if errors.Is(err, ErrMissing) {
			return nil
		}
		return err
	}
	if err := u.unmark(ctx, p); err != nil {
		return err
	}
	return errors.Join(
		inParallel(ctx, bucketWorkers, p.GetFiles(), func(_ int, file *gavelv1.StagedFile) error {
			if pending, err := u.isPending(ctx, file); err != nil || !pending {
				return err
			}
			return unlessLost(u.place(ctx, p.staging, file))
		}),
		inParallel(ctx, bucketWorkers, p.GetRemovals(), func(_ int, removal *gavelv1.Removal) error {
			return unlessLost(u.remove(ctx, p.staging, removal.GetTombstone()))
		}))
}

// sweep deletes only the records that it has listed. A record that a late attempt adds is left for that attempt's driver to
// sweep.
func (u *uploads) sweep(ctx context.Context, s staging, beforeClaim int64) error {
	found, err := u.list(ctx, s.dir, noLimit)
	if err != nil {
		return err
	}
	found = slices.DeleteFunc(found, func(name string) bool {
		claim, _, _ := parseClaimed(name, recordsDir+"/")
		return claim >= beforeClaim
	})
	err = inParallel(ctx, bucketWorkers, found, func(_ int, name string) error {
		_, nonce, isRecord := parseClaimed(name, recordsDir+"/")
		if _, spent := u.spent.Load(nonce); spent || !isRecord {
			return nil
		}
		return u.abortRecorded(ctx, path.Join(s.dir, name))
	})
	if err == nil {
		err = u.delete(ctx, s.dir, found)
	}
	return errors.Join(err, u.removeScratch(s, func(claim int64, _ string) bool { return claim < beforeClaim }))
}

// parseClaimed reads a name that is a prefix and then CLAIM-NONCE.
func parseClaimed(name, prefix string) (claim int64, nonce string, ok bool) {
	name, ok = strings.CutPrefix(name, prefix)
	number, nonce, _ := strings.Cut(name, "-")
	claim, err := strconv.ParseInt(number, 10, 64)
	return claim, nonce, ok && err == nil
}

func (u *uploads) abortRecorded(ctx context.Context, record string) error {
	data, err := u.read(ctx, record)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // Another driver is sweeping too.
	} else if err != nil {
		return err
	}
	file := &gavelv1.StagedFile{}
	if protojson.Unmarshal(data, file) != nil {
		return errDamaged(u, record)
	}
	return u.abort(ctx, file)
}

// sweepRival leaves another job's uploads for that job to abort. The log keeps that job from completing them.
func (*uploads) sweepRival(context.Context, staging) error { return nil }

package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/durable"
)

// mkdirTries bounds the retries of making a directory. A driver that wakes late may remove it again while it is still empty.
const mkdirTries = 5

// renames is the store on a file system. A file is placed by a rename, which cannot happen twice since the source is then
// gone. An old file is removed by a rename into the entry's bin, a directory that is deleted after the last removal, so a
// late driver's rename fails.
type renames struct {
	directory
	steps
	// scratch has no workDir if attempts write in staging.
	scratch
	stagedNames durable.SharedSync
}

func binOf(p publication) string { return path.Join(p.entryDir, "_bin") }

// open makes the staging directory, and syncs every directory above it. Any of them may be new, since a late sweep may have
// removed it.
func (r *renames) open(_ context.Context, s staging) (err error) {
	if r.workDir != "" {
		if err := r.makeWorkDir(); err != nil {
			return err
		}
	}
	if err := durable.MkdirAll(r.locate(PrivateDir), 0o777); err != nil {
		return err
	}
	for range mkdirTries {
		if err = os.MkdirAll(r.locate(s.dir), 0o777); err == nil {
			break
		}
	}
	for dir := s.dir; err == nil && dir != PrivateDir; {
		dir = path.Dir(dir)
		err = durable.Sync(r.locate(dir))
	}
	return err
}

func (r *renames) place(ctx context.Context, s staging, file *gavelv1.StagedFile) error {
	if err := r.move(ctx, s, file); err != nil {
		return err
	}
	return r.syncAbove(file.GetName())
}

func (r *renames) prepare(_ context.Context, p publication) error {
	return durable.MkdirAll(r.locate(binOf(p)), 0o777)
}

// apply removes first, since a new directory may need the name of an old file.
func (r *renames) apply(ctx context.Context, p publication, staged []*gavelv1.StagedFile) error {
	// The driver that appended the entry may have died before it synced the log.
	if err := durable.Sync(r.locate(path.Join(logDir, entriesDir))); err != nil {
		return err
	}
	for _, file := range staged {
		if waiting, err := r.isStaged(ctx, p.staging, file, false); err != nil || !waiting {
			if err = cmp.Or(err, checkPlaced(ctx, r, p.staging, file)); err != nil {
				return err
			}
		}
	}
	if err := r.clear(ctx, p); err != nil {
		return err
	}
	r.step("cleared")
	for _, file := range staged {
		if err := r.move(ctx, p.staging, file); err != nil {
			return err
		}
		r.step("moved", "file", file.GetName())
	}
	// Sync for the files that were already in place too: the driver that moved them may have died before it synced.
	placed := make([]string, len(p.GetFiles()))
	for i, file := range p.GetFiles() {
		placed[i] = file.GetName()
	}
	if err := errors.Join(r.syncAbove(placed...), r.checkInPlace(p.GetFiles())); err != nil {
		return err
	}
	r.step("moved all")
	return nil
}

// clear removes the old SuccessFile, then the old files, and then the bin.
func (r *renames) clear(ctx context.Context, p publication) error {
	bin := binOf(p)
	done, err := r.remove(SuccessFile, path.Join(bin, SuccessFile))
	if err == nil {
		err = r.syncAbove(SuccessFile)
	}
	if err != nil || done {
		return err
	}
	var removed []string
	for i, removal := range p.GetRemovals() {
		if done, err := r.remove(removal.GetName(), path.Join(bin, "_"+strconv.Itoa(i))); err != nil || done {
			return err
		}
		removed = append(removed, removal.GetName())
		r.step("removed", "file", removal.GetName())
	}
	if err := r.syncAbove(removed...); err != nil {
		return err
	}
	return r.removeAll(ctx, bin)
}

// remove takes a file out of the output, with the directories that are then empty. It reports allDone if the bin is gone,
// which means that another driver has finished all the removals.
func (r *renames) remove(name, inBin string) (allDone bool, err error) {
	info, err := os.Lstat(r.locate(name))
	if err == nil && !info.IsDir() {
		err = os.Rename(r.locate(name), r.locate(inBin))
	}
	if _, noBin := os.Stat(r.locate(path.Dir(inBin))); absent(noBin) {
		return true, nil
	} else if noBin != nil || err != nil && !absent(err) {
		return false, cmp.Or(noBin, err)
	}
	for dir := path.Dir(name); dir != "." && syscall.Rmdir(r.locate(dir)) == nil; {
		dir = path.Dir(dir)
	}
	return false, nil
}

func (r *renames) move(ctx context.Context, s staging, file *gavelv1.StagedFile) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, source := range s.sources(file) {
		if found, err := moveStaged(r.locate(source), r.locate(file.GetName())); found {
			return err
		}
	}
	return checkPlaced(ctx, r, s, file)
}

func moveStaged(source, destination string) (found bool, _ error) {
	err := os.Rename(source, destination)
	for tries := 0; err != nil; tries++ {
		// Make the parent directory only if the file is still staged, so that a late driver adds no directory to the output.
		if _, gone := os.Lstat(source); absent(gone) {
			return false, nil
		}
		if !absent(err) || tries == mkdirTries {
			return true, fmt.Errorf("cannot publish %q; clear the way and run again: %w", destination, err)
		}
		if err = os.MkdirAll(filepath.Dir(destination), 0o777); err == nil {
			err = os.Rename(source, destination)
		}
	}
	return true, nil
}

// checkInPlace keeps SuccessFile from listing a file that is not there. On a file system that ignores case, for example,
// placing "A" replaces "a".
func (r *renames) checkInPlace(files []*gavelv1.StagedFile) error {
	spellings := map[string]int{}
	for _, file := range files {
		spellings[strings.ToLower(file.GetName())]++
	}
	for _, file := range files {
		there, err := r.isAt(file.GetName(), file, spellings[strings.ToLower(file.GetName())] > 1)
		if err != nil || !there {
			return cmp.Or(err, fmt.Errorf("%w: %q was removed or replaced while it was being published", ErrMissing, file.GetName()))
		}
	}
	return nil
}

// syncAbove syncs each directory that leads to one of these files.
func (r *renames) syncAbove(files ...string) error {
	synced := map[string]bool{}
	for _, dir := range files {
		for dir != "." && !synced[path.Dir(dir)] {
			dir = path.Dir(dir)
			synced[dir] = true
			if err := durable.Sync(r.locate(dir)); err != nil && !absent(err) {
				return err
			}
		}
	}
	return nil
}

func (r *renames) giveUp(ctx context.Context, p publication, _ bool) error {
	return errors.Join(r.sweep(ctx, p.staging, allClaims), r.removeAll(ctx, binOf(p)))
}

// sweep implements store. Staged files do not show which claim they were made under, but a writer that has lost the output
// has no use for any of them.
func (r *renames) sweep(ctx context.Context, s staging, beforeClaim int64) error {
	if err := r.removeScratch(s, func(claim int64, _ string) bool { return claim < beforeClaim }); err != nil {
		r.logger.Warn("cannot remove what tasks left in the work directory", "error", err)
	}
	if beforeClaim != allClaims {
		return r.sweepRival(ctx, s)
	}
	// Errors are ignored here, since removeAll then reports whatever is left.
	children, _ := r.children(ctx, s.dir, noLimit)
	_ = r.removeStaged(ctx, s, children)
	err := r.removeAll(ctx, s.dir)
	r.removeEmpty(s.dir)
	return err
}

// sweepRival lists another writer's staging, checks that the log's last entry is not that writer's, and removes only what
// it listed. If this driver is paused in between, that writer may claim the output again and stage new files.
func (r *renames) sweepRival(ctx context.Context, s staging) error {
	children, err := r.children(ctx, s.dir, noLimit)
	if err != nil {
		return err
	}
	if last, err := (log{r, logDir}).last(ctx); err != nil || stagingOf(last.GetWriter()).dir == s.dir {
		return err
	}
	err = r.removeStaged(ctx, s, children)
	r.removeEmpty(s.dir)
	return err
}

// removeStaged removes several children at once, since each removal may wait for the disk.
func (r *renames) removeStaged(ctx context.Context, s staging, children []string) error {
	return inParallel(ctx, diskWorkers, children, func(_ int, name string) error { return r.removeAll(ctx, path.Join(s.dir, name)) })
}

// removeEmpty removes a directory of staging and those above it, as long as they are empty.
func (r *renames) removeEmpty(dir string) {
	for ; dir != PrivateDir; dir = path.Dir(dir) {
		if err := syscall.Rmdir(r.locate(dir)); err != nil && !absent(err) {
			return
		}
	}
}

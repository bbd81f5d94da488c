package publish

import (
	"context"
	"fmt"
	"slices"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// carryOut does whatever is left to do of an entry, whichever writer appended it. If one of the entry's files is lost, it
// fails with ErrMissing before it changes anything.
func (w *Write) carryOut(ctx context.Context, e entry) error {
	switch {
	case e.is(kindPublish):
		p, err := w.log.publication(ctx, e)
		if err != nil {
			return err
		}
		staged, err := w.stillStaged(ctx, p.staging, p.GetFiles())
		if err != nil {
			return err
		}
		return w.store.apply(ctx, p, staged)
	case e.GetMarker() != nil:
		s := stagingOf(e.GetWriter())
		staged, err := w.stillStaged(ctx, s, []*gavelv1.StagedFile{e.GetMarker()})
		if err != nil || len(staged) == 0 {
			return err
		}
		return w.store.place(ctx, s, e.GetMarker())
	}
	return nil
}

// stillStaged gives the files that are yet to be placed, and fails with ErrMissing unless all the others are in place.
func (w *Write) stillStaged(ctx context.Context, s staging, files []*gavelv1.StagedFile) ([]*gavelv1.StagedFile, error) {
	staged := slices.Clone(files)
	err := inParallel(ctx, w.store.workers(), files, func(i int, file *gavelv1.StagedFile) error {
		// Look in staging first and in the output second, since another driver may place the file in between.
		if waiting, err := w.store.isStaged(ctx, s, file, true); err != nil || waiting {
			return err
		}
		staged[i] = nil
		return checkPlaced(ctx, w.store, s, file)
	})
	return slices.DeleteFunc(staged, func(file *gavelv1.StagedFile) bool { return file == nil }), err
}

func checkPlaced(ctx context.Context, files tree, s staging, file *gavelv1.StagedFile) error {
	there, err := files.holds(ctx, file, true)
	switch {
	case err != nil || there:
		return err
	case file.GetUpload() != nil:
		return fmt.Errorf("%w: it was being published, and the upload of %q is gone without having put it there. "+
			"A lifecycle rule or another program may have aborted it, or written to that key", ErrMissing, files.locate(file.GetName()))
	}
	return fmt.Errorf("%w: it was being published, and %q is neither staged at %q nor in place", ErrMissing, file.GetName(), files.locate(s.sources(file)[0]))
}

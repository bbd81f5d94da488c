package publish

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// PublishedFiles gives the files of a published stage, after checking the output against the stage's result. It checks
// SuccessFile by content, and the other files by size.
func (o *Output) PublishedFiles(ctx context.Context, self *gavelv1.Writer, stageResult []byte) ([]File, error) {
	var recorded result
	if json.Unmarshal(stageResult, &recorded) != nil || recorded.Format != successFormat {
		return nil, fmt.Errorf("the stage's result: %w", errForeign(stageResult))
	}
	data, err := o.store.read(ctx, SuccessFile)
	if errors.Is(err, fs.ErrNotExist) || err == nil && hashBytes(data) != recorded.Value.SuccessSHA256 {
		return nil, o.errGone(SuccessFile)
	} else if err != nil {
		return nil, err
	}
	var published listing
	if len(data) > 0 {
		err = json.Unmarshal(data, &published)
	} else {
		published, err = o.ownListing(ctx, self)
	}
	if err == nil {
		err = o.checkFiles(ctx, published.Files, false)
	}
	if err != nil {
		return nil, err
	}
	return published.Files, nil
}

// ownListing reads the list of files from the log, for an output whose SuccessFile is empty. It fails once another writer
// has published, since an empty SuccessFile does not show who wrote it.
func (o *Output) ownListing(ctx context.Context, self *gavelv1.Writer) (listing, error) {
	last, err := o.log.last(ctx)
	if err == nil {
		last, err = o.log.lastPublish(ctx, last)
	}
	if err != nil {
		return listing{}, err
	} else if !last.is(kindPublish) || !proto.Equal(last.GetWriter(), self) {
		return listing{}, o.errGone(SuccessFile)
	}
	return o.log.listing(ctx, last)
}

// Finished gives the files if the log ends with the mark of a job of that name and fingerprint, and the output still
// has them. Otherwise it fails with ErrMissing. It needs no cluster, and no right to write.
func (o *Output) Finished(ctx context.Context, job, fingerprint string) ([]File, error) {
	mark, err := o.log.last(ctx)
	if err != nil {
		return nil, err
	} else if mark.GetMarker() == nil || mark.GetWriter().GetJob() != job {
		return nil, ErrMissing
	}
	if there, err := o.store.holds(ctx, mark.GetMarker(), true); err != nil {
		return nil, err
	} else if !there {
		return nil, o.errGone(SuccessFile)
	}
	own, err := o.log.lastPublish(ctx, mark)
	if err != nil {
		return nil, err
	}
	published, err := o.log.listing(ctx, own)
	if err != nil {
		return nil, err
	} else if published.Fingerprint != fingerprint {
		return nil, ErrMissing
	}
	return published.Files, o.checkFiles(ctx, published.Files, false)
}

// CheckContent fails with ErrMissing unless each file in the output has the SHA-256 that is given for it.
func (o *Output) CheckContent(ctx context.Context, files []File) error {
	return o.checkFiles(ctx, files, true)
}

func (o *Output) checkFiles(ctx context.Context, files []File, byContent bool) error {
	return inParallel(ctx, o.store.workers(), files, func(_ int, file File) error {
		if there, err := o.store.holds(ctx, file.record(), byContent); err != nil || there {
			return err
		}
		return o.errGone(file.Name)
	})
}

func (o *Output) errGone(name string) error {
	return fmt.Errorf("%w: it is recorded as published, but %q is gone or altered", ErrMissing, o.store.locate(name))
}

// OpenFile reads whatever the output has under a name.
func (o *Output) OpenFile(ctx context.Context, name string) (io.ReadCloser, error) {
	return o.store.openFile(ctx, name)
}

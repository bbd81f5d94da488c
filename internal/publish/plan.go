package publish

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// wholeOutput is the scope of every publish by a Go driver: the whole output, exclusively.
var wholeOutput = &gavelv1.Scope{Directories: []string{""}, Exclusive: true}

// plan lists the old files to remove. It also fails on anything that would stop the publish, while the old output is still
// intact.
func (w *Write) plan(ctx context.Context) ([]byte, error) {
	earlier, err := w.earlierOutput(ctx)
	if err != nil {
		return nil, err
	}
	stale, err := w.staleFiles(ctx, earlier)
	if err != nil {
		return nil, err
	}
	going := w.replaceable(earlier)
	maps.Copy(going, stale)
	published := maps.Clone(w.names)
	published[SuccessFile] = nameUse{}
	if err := w.store.checkWay(ctx, published, going, w.overwrite); err != nil {
		return nil, err
	}
	return w.payloads.encodePlan(ctx, &gavelv1.Plan{
		Format: recordFormat, LogPosition: w.staging.claim, Scope: wholeOutput, Removals: slices.Sorted(maps.Keys(stale)), Marker: true,
	})
}

// earlierOutput is what earlier jobs published, if this writer may replace it.
func (w *Write) earlierOutput(ctx context.Context) (map[File]bool, error) {
	if !w.overwrite && !w.update {
		return nil, nil
	}
	earlier, err := w.listedFiles(ctx)
	if err != nil {
		return nil, err
	}
	for _, file := range w.earlierFiles {
		earlier[File{Name: file.GetName(), Size: file.GetSize(), SHA256: file.GetSha256()}] = true
	}
	return earlier, nil
}

// replaceable gives the earlier files that an update may replace with new ones. An overwrite may replace any file.
func (w *Write) replaceable(earlier map[File]bool) map[string]bool {
	allowed := map[string]bool{}
	if w.update && !w.overwrite {
		allowed[SuccessFile] = true
		for file := range earlier {
			allowed[file.Name] = w.names.hasFile(file.Name)
		}
	}
	return allowed
}

// staleFiles are the earlier files that are still as they were published, and that no new file will replace.
func (w *Write) staleFiles(ctx context.Context, earlier map[File]bool) (map[string]bool, error) {
	candidates := slices.DeleteFunc(slices.Collect(maps.Keys(earlier)), func(file File) bool {
		return w.names.hasFile(file.Name) || CheckName(file.Name) != nil
	})
	unchanged := make([]bool, len(candidates))
	err := inParallel(ctx, w.store.workers(), candidates, func(i int, file File) (err error) {
		unchanged[i], err = w.store.holds(ctx, file.record(), true)
		return err
	})
	if err != nil {
		return nil, err
	}
	stale, others := map[string]bool{}, map[string]bool{}
	for i, file := range candidates {
		if unchanged[i] {
			stale[file.Name] = true
		} else {
			others[file.Name] = true
		}
	}
	return stale, inParallel(ctx, w.store.workers(), slices.Collect(maps.Keys(others)), func(_ int, name string) error {
		there, err := w.store.hasFile(ctx, name)
		if there && !stale[name] && !w.overwrite {
			return fmt.Errorf("%w: %q is no longer part of the output, but was edited after it was published, so it is not removed", ErrOccupied, w.store.locate(name))
		} else if there && !stale[name] {
			w.logger.Warn("keeping a file of an earlier job, since it was changed afterwards", "file", name)
		}
		return err
	})
}

// listedFiles gives the files that SuccessFile lists, and those in the first release's copies of it. SuccessFile tells what
// was published even if the log has been deleted.
func (w *Write) listedFiles(ctx context.Context) (map[File]bool, error) {
	sources, err := w.firstListings(ctx)
	if err != nil {
		return nil, err
	}
	files := map[File]bool{}
	for _, source := range append(sources, SuccessFile) {
		data, err := w.store.read(ctx, source)
		// On a file system, an unreadable SuccessFile is left for checkWay, which gives a clearer error.
		if err != nil && !errors.Is(err, fs.ErrNotExist) && w.inBucket() {
			return nil, err
		}
		var earlier listing
		if json.Unmarshal(data, &earlier) != nil || earlier.Format != successFormat {
			continue // Other tools write a _SUCCESS too.
		}
		for _, file := range earlier.Files {
			files[File{Name: file.Name, Size: file.Size, SHA256: file.SHA256}] = true
		}
	}
	return files, nil
}

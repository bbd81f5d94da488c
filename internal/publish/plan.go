package publish

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"slices"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// wholeOutput is the scope of every write of this driver.
var wholeOutput = &gavelv1.Scope{Directories: []string{""}, Exclusive: true}

// plan also finds what would stop the publish, while the old output is still whole.
func (w *Write) plan(ctx context.Context) ([]byte, error) {
	stale, err := w.staleFiles(ctx)
	if err != nil {
		return nil, err
	}
	published := maps.Clone(w.names)
	published[SuccessFile] = nameUse{}
	if err := w.store.checkWay(ctx, published, stale, w.overwrite); err != nil {
		return nil, err
	}
	return w.payloads.encodePlan(ctx, &gavelv1.Plan{
		Format: recordFormat, LogPosition: w.staging.claim, Scope: wholeOutput, Removals: slices.Sorted(maps.Keys(stale)), Marker: true,
	})
}

// staleFiles are those that earlier jobs published, that are still as they left them, and that no new file will replace.
func (w *Write) staleFiles(ctx context.Context) (map[string]bool, error) {
	if !w.overwrite {
		return nil, nil
	}
	earlier, err := w.listedFiles(ctx)
	if err != nil {
		return nil, err
	}
	for _, file := range w.earlierFiles {
		earlier[File{Name: file.GetName(), Size: file.GetSize(), SHA256: file.GetSha256()}] = true
	}
	candidates := slices.DeleteFunc(slices.Collect(maps.Keys(earlier)), func(file File) bool {
		return w.names.hasFile(file.Name) || CheckName(file.Name) != nil
	})
	unchanged := make([]bool, len(candidates))
	err = inParallel(ctx, w.store.workers(), candidates, func(i int, file File) (err error) {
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
		if there && !stale[name] {
			w.logger.Warn("keeping a file of an earlier job, since it was changed afterwards", "file", name)
		}
		return err
	})
}

// listedFiles are those in SuccessFile, which outlasts a log that was deleted, and in the first release's copies of it.
func (w *Write) listedFiles(ctx context.Context) (map[File]bool, error) {
	sources, err := w.firstListings(ctx)
	if err != nil {
		return nil, err
	}
	files := map[File]bool{}
	for _, source := range append(sources, SuccessFile) {
		data, err := w.store.read(ctx, source)
		// On a file system, checkWay has the better error for whatever is in the way.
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

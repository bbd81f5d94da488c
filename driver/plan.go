package driver

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"
)

// listingsDir keeps a copy of SuccessFile from before the first move, named by its hash. So a later run knows which
// files are Gavel's to remove, even if publishing was cut short.
const listingsDir = PrivateDir + "/listings"

// plan is what publishing removes: exact files, none of which a move creates.
type plan struct {
	Remove []string `json:"remove"`
}

func (p plan) check() error {
	for _, name := range p.Remove {
		if err := CheckName(name); err != nil {
			return fmt.Errorf("the sealed plan: %w", err)
		}
	}
	return nil
}

// planFor makes the plan for publishing these names, and finds what would stop it while the old output is still whole.
func (o Output) planFor(published names, logger hclog.Logger) (plan, error) {
	stale, err := o.staleFiles(published, logger)
	if err != nil {
		return plan{}, err
	}
	for name, use := range published {
		if err := o.checkWay(name, use.isDir, stale); err != nil {
			return plan{}, err
		}
	}
	return plan{Remove: slices.Sorted(maps.Keys(stale))}, o.checkWay(SuccessFile, false, nil)
}

// staleFiles are those that earlier jobs published, that are still as they left them, and that no move will replace.
func (o Output) staleFiles(published names, logger hclog.Logger) (map[string]bool, error) {
	sources, err := o.listings()
	if err != nil || !o.Overwrite {
		return nil, err
	}
	stale, seen := map[string]bool{}, map[File]bool{}
	for _, source := range append(sources, SuccessFile) {
		data, _ := os.ReadFile(filepath.Join(o.Dir, source)) // What cannot be read lists nothing, and so removes nothing.
		var earlier listing
		if json.Unmarshal(data, &earlier) != nil || earlier.Format != fileFormat {
			continue // Other tools write a _SUCCESS too.
		}
		for _, file := range earlier.Files {
			if use, used := published[file.Name]; used && !use.isDir || seen[file] || CheckName(file.Name) != nil {
				continue
			}
			seen[file] = true
			unchanged, err := file.isAt(filepath.Join(o.Dir, file.Name), true)
			if err != nil {
				return nil, err
			} else if unchanged {
				stale[file.Name] = true
			}
		}
	}
	for file := range seen {
		if info, err := os.Lstat(filepath.Join(o.Dir, file.Name)); err == nil && !info.IsDir() && !stale[file.Name] {
			logger.Warn("keeping a file of an earlier job, since it was changed afterwards", "file", file.Name)
		}
	}
	return stale, nil
}

// checkWay fails if a file, or a directory of files, could not or may not be published under a name.
func (o Output) checkWay(name string, isDir bool, removed map[string]bool) error {
	path := filepath.Join(o.Dir, name)
	info, err := os.Lstat(path)
	switch {
	case absent(err) || removed[name]:
		return nil
	case err != nil || isDir && info.IsDir():
		return err
	case isDir: // A link is not followed: it could lead out of the output directory.
		return fmt.Errorf("%q is in the way of a directory of that name: move it, and run again", path)
	case info.IsDir() && !o.emptiedBy(removed, name):
		return fmt.Errorf("the directory %q is in the way of a file of that name: move it, and run again", path)
	case !o.Overwrite:
		return fmt.Errorf("%w: %q has appeared in it, and would be replaced", ErrOccupied, path)
	}
	return nil
}

// emptiedBy tells whether a directory goes when these files do.
func (o Output) emptiedBy(removed map[string]bool, dir string) bool {
	entries, err := os.ReadDir(filepath.Join(o.Dir, dir))
	return err == nil && len(entries) > 0 && !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		name := path.Join(dir, entry.Name())
		return !removed[name] && (!entry.IsDir() || !o.emptiedBy(removed, name))
	})
}

// listings are relative to the output directory.
func (o Output) listings() ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(o.Dir, listingsDir))
	if absent(err) {
		return nil, nil
	}
	var found []string
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".json") {
			found = append(found, path.Join(listingsDir, entry.Name()))
		}
	}
	return found, err
}

package leftovers

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gavel/gavel/internal/paths"
	"github.com/gavel/gavel/internal/publish"
)

// addScratch adds to a Go staging's group the directories on this machine in which its attempts wrote. Their names contain
// a hash of the staging's path.
func addScratch(ctx context.Context, g *group, workDirs ...string) error {
	var searched []string
	for _, dir := range slices.DeleteFunc(workDirs, func(dir string) bool { return dir == "" }) {
		dir, err := paths.Real(dir)
		if err != nil {
			return err
		} else if slices.Contains(searched, dir) {
			continue
		}
		searched = append(searched, dir)
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return err
		}
		for _, entry := range entries {
			if entry.IsDir() && publish.IsScratchOf(g.id, entry.Name()) {
				p := &part{kind: kindScratch, store: disk(dir), root: entry.Name()}
				// The walk only measures. If the directory cannot be read, its removal reports that.
				_ = disk(filepath.Join(dir, p.root)).walk(ctx, func(_ string, measure func() Extent) { p.add(measure()) })
				g.addFirst(p)
			}
		}
	}
	return nil
}

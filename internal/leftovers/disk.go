package leftovers

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// disk is a directory, by its real path. It reads and removes through an os.Root, so no link leads out of it.
type disk string

func (d disk) locate(name string) string { return filepath.Join(string(d), name) }

func (d disk) walk(ctx context.Context, visit func(name string, measure func() Extent)) error {
	if _, err := os.ReadDir(string(d)); err != nil {
		return err
	}
	var unread []error
	err := filepath.WalkDir(string(d), func(file string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(file[len(d):], "/")
		switch {
		case errors.Is(err, fs.ErrNotExist): // A running job may have removed it during the walk.
		case err != nil:
			unread = append(unread, err)
		case entry.IsDir():
			visit(name+"/", func() Extent { return Extent{Modified: extentOf(entry).Modified} })
		default:
			visit(name, func() Extent { return extentOf(entry) })
		}
		return ctx.Err()
	})
	return errors.Join(append(unread, err)...)
}

func extentOf(entry fs.DirEntry) Extent {
	info, err := entry.Info()
	if err != nil {
		return Extent{}
	}
	return Extent{Files: 1, Bytes: info.Size(), Modified: info.ModTime()}
}

func (d disk) read(_ context.Context, name string) ([]byte, error) {
	root, err := os.OpenRoot(string(d))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.ReadFile(name)
}

func (d disk) remove(ctx context.Context, p *part) error {
	root, err := os.OpenRoot(string(d))
	if err != nil {
		return err
	}
	defer root.Close()
	children, _ := os.ReadDir(d.locate(p.root)) // If this misses a child, the RemoveAll below removes it or reports the error.
	for _, child := range children {
		if child.Name() != ownerFile {
			if err := errors.Join(root.RemoveAll(path.Join(p.root, child.Name())), ctx.Err()); err != nil {
				return err
			}
		}
	}
	if err := root.RemoveAll(p.root); err != nil {
		return err
	}
	for dir, left := path.Dir(p.root), p.ownParents; left > 0 && root.Remove(dir) == nil; left-- {
		dir = path.Dir(dir)
	}
	return nil
}

package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/cenkalti/backoff/v5"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/durable"
)

const (
	removeTries = 5
	diskWorkers = 8
)

// directory is the tree of an output on a file system, by its real path.
type directory string

func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func (d directory) locate(name string) string { return filepath.Join(string(d), name) }

func (directory) workers() int { return diskWorkers }

func (d directory) read(_ context.Context, name string) ([]byte, error) {
	data, err := os.ReadFile(d.locate(name))
	if errors.Is(err, syscall.ENOTDIR) {
		return nil, fmt.Errorf("%w: %w", fs.ErrNotExist, err)
	}
	return data, err
}

// openFile opens only a regular file, since a pipe could block for ever.
func (d directory) openFile(_ context.Context, name string) (io.ReadCloser, error) {
	if info, err := os.Lstat(d.locate(name)); err != nil || !info.Mode().IsRegular() {
		return nil, cmp.Or(err, fs.ErrNotExist)
	}
	return os.Open(d.locate(name))
}

func (d directory) write(_ context.Context, name string, data []byte) error {
	if err := durable.MkdirAll(filepath.Dir(d.locate(name)), 0o777); err != nil {
		return err
	}
	return durable.WriteFile(d.locate(name), data)
}

// create renames a draft directory into place, which fails if the destination is a directory with a file in it. Hard links
// would also do, but some file systems lack them.
func (d directory) create(ctx context.Context, name string, data []byte, draft string) error {
	dir := filepath.Dir(d.locate(name))
	if err := durable.MkdirAll(filepath.Dir(dir), 0o777); err != nil {
		return err
	}
	if err := os.MkdirAll(d.locate(draft), 0o777); err != nil {
		return err
	}
	if err := d.write(ctx, filepath.Join(draft, filepath.Base(name)), data); err != nil {
		return err
	}
	if err := syscall.Rename(d.locate(draft), dir); err != nil {
		return errors.Join(&fs.PathError{Op: "create", Path: dir, Err: err}, os.RemoveAll(d.locate(draft)))
	}
	return durable.Sync(filepath.Dir(dir))
}

func (d directory) children(ctx context.Context, dir string, _ int) ([]string, error) {
	entries, err := os.ReadDir(d.locate(dir))
	if absent(err) {
		return nil, ctx.Err()
	}
	children := make([]string, len(entries))
	for i, entry := range entries {
		children[i] = entry.Name()
	}
	return children, errors.Join(err, ctx.Err())
}

// removeAll tries again if an attempt that is still running adds a file meanwhile.
func (d directory) removeAll(ctx context.Context, dir string) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, os.RemoveAll(d.locate(dir)) }, backoff.WithMaxTries(removeTries))
	return err
}

func (d directory) anyFile(context.Context) (string, error) {
	entries, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	for _, entry := range entries {
		if entry.Name() != PrivateDir && entry.Name() != "lost+found" {
			return entry.Name(), nil
		}
	}
	return "", err
}

func (d directory) hasFile(_ context.Context, name string) (bool, error) {
	info, err := os.Lstat(d.locate(name))
	if absent(err) {
		return false, nil
	}
	return err == nil && !info.IsDir(), err
}

func (d directory) holds(_ context.Context, file *gavelv1.StagedFile, byContent bool) (bool, error) {
	return d.isAt(file.GetName(), file, byContent)
}

func (d directory) isAt(name string, file *gavelv1.StagedFile, byContent bool) (bool, error) {
	info, err := os.Lstat(d.locate(name))
	if err == nil && (!info.Mode().IsRegular() || info.Size() != file.GetSize()) {
		return false, nil
	}
	sum := file.GetSha256()
	if err == nil && byContent && sum != "" {
		_, sum, err = HashFile(d.locate(name))
	}
	if absent(err) {
		return false, nil
	}
	return err == nil && sum == file.GetSha256(), err
}

// checkWay implements store.
func (d directory) checkWay(_ context.Context, published names, removed map[string]bool, overwrite bool) error {
	for name, use := range published {
		path := d.locate(name)
		info, err := os.Lstat(path)
		switch {
		case absent(err) || removed[name] || err == nil && use.isDir && info.IsDir():
		case err != nil:
			return err
		case use.isDir: // A link is not followed: it could lead out of the output directory.
			return fmt.Errorf("%q is in the way of a directory of that name: move it, and run again", path)
		case info.IsDir() && !d.emptiedBy(removed, name):
			return fmt.Errorf("the directory %q is in the way of a file of that name: move it, and run again", path)
		case !overwrite:
			return errAppeared(path)
		}
	}
	return nil
}

func errAppeared(location string) error {
	return fmt.Errorf("%w: %q has appeared in it, and would be replaced", ErrOccupied, location)
}

// emptiedBy tells whether removing these files would leave a directory empty, so that it is removed too.
func (d directory) emptiedBy(removed map[string]bool, dir string) bool {
	entries, err := os.ReadDir(d.locate(dir))
	for _, entry := range entries {
		if name := dir + "/" + entry.Name(); !removed[name] && (!entry.IsDir() || !d.emptiedBy(removed, name)) {
			return false
		}
	}
	return err == nil && len(entries) > 0
}

package publish

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/durable"
)

// StagedDigits is how many digits of a file's SHA-256 its name in staging ends with.
const StagedDigits = 16

// StagedFiles gives the paths of the files that any writer has staged on a file system, keyed by the first StagedDigits
// digits of their SHA-256.
func (o *Output) StagedFiles() (map[string]string, error) {
	if o.inBucket() {
		return nil, nil
	}
	found, err := fs.Glob(os.DirFS(o.dir), stagingRoot+"/*/*/*/_*-"+strings.Repeat("?", StagedDigits))
	paths := make(map[string]string, len(found))
	for _, name := range found {
		paths[name[len(name)-StagedDigits:]] = o.store.locate(name)
	}
	return paths, err
}

// stagedName has nothing of the file's own name, so that no reader's pattern, such as **/*.parquet, matches it.
func stagedName(attempt string, file *gavelv1.StagedFile) string {
	return fmt.Sprintf("_%s-%.32s-%.*s", attempt, hashBytes([]byte(file.GetName())), StagedDigits, file.GetSha256())
}

// sources gives the paths at which a staged file may be. The second is where the first release staged it: under its own
// name, in its attempt's directory.
func (s staging) sources(file *gavelv1.StagedFile) []string {
	return []string{path.Join(s.dir, stagedName(file.GetAttempt(), file)), path.Join(s.dir, file.GetAttempt(), file.GetName())}
}

// attemptDir fails if the staging directory is missing, since a deposed driver must not recreate one that was swept.
func (r *renames) attemptDir(s staging, attempt string) (string, error) {
	if r.workDir != "" {
		return r.scratch.attemptDir(s, attempt)
	}
	dir := r.locate(path.Join(s.dir, attempt))
	return dir, os.Mkdir(dir, 0o777)
}

// stage moves the files of every attempt into the same directory, so that one sync of that directory serves many attempts.
func (r *renames) stage(_ context.Context, s staging, dir string, check func([]*gavelv1.StagedFile) error) ([]*gavelv1.StagedFile, error) {
	files, err := scan(dir)
	if err == nil {
		err = check(files)
	}
	if err != nil {
		return nil, err
	}
	staged := make([]string, len(files))
	for i, file := range files {
		staged[i] = r.locate(path.Join(s.dir, stagedName(filepath.Base(dir), file)))
		if err := moveFile(filepath.Join(dir, file.GetName()), staged[i]); err != nil {
			if _, gone := os.Stat(r.locate(s.dir)); absent(gone) {
				return nil, errStagingGone(gone)
			}
			return nil, err
		}
	}
	moved := r.stagedNames.Changed()
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	for _, file := range staged {
		if err := durable.Sync(file); err != nil {
			return nil, err
		}
	}
	return files, r.stagedNames.Sync(r.locate(s.dir), moved)
}

func errStagingGone(cause error) error {
	return UnfitError{fmt.Errorf("the staging directory is gone: %w", cause)}
}

// moveFile renames a file, or copies it if the work directory is on another file system.
func moveFile(from, to string) error {
	if err := os.Rename(from, to); !errors.Is(err, syscall.EXDEV) {
		return err
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	destination, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode())
	if err != nil {
		return err
	}
	_, err = io.Copy(destination, source)
	return errors.Join(err, destination.Close())
}

func (r *renames) isStaged(_ context.Context, s staging, file *gavelv1.StagedFile, byContent bool) (bool, error) {
	for _, source := range s.sources(file) {
		if there, err := r.isAt(source, file, byContent); there || err != nil {
			return there, err
		}
	}
	return false, nil
}

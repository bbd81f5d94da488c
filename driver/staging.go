package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/durable"
)

const (
	createTries, removeTries = 5, 5
	// stagingDepth is how far a stage's directory lies below PrivateDir.
	stagingDepth = 4
	// fileWorkers is how many attempts' files are checked or removed at once.
	fileWorkers = 8
)

// staging is the directory of one stage's attempts: OUT/_gavel/staging/CLUSTER/RUN/STAGE.
type staging string

func stagingOf(outDir string, o owner) staging {
	return staging(filepath.Join(outDir, PrivateDir, "staging", pathSegment(o.Cluster), strconv.FormatUint(o.RunID, 10), pathSegment(o.Stage)))
}

var plainName = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]{0,63}$`)

// pathSegment maps names to single file names, one to one even where the file system ignores case.
func pathSegment(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	return "_" + hashBytes([]byte(name))[:32]
}

func (s staging) path(name string) string {
	return filepath.Join(string(s), name)
}

// create makes the directory durably. A late sweep by an earlier job's driver may remove the directories above it
// while they are empty. So it tries again, and syncs them all, since any may have been made anew.
func (s staging) create() (err error) {
	for range createTries {
		if err = os.MkdirAll(string(s), 0o777); err == nil {
			break
		}
	}
	dir := string(s)
	for range stagingDepth {
		if dir = filepath.Dir(dir); err == nil {
			err = durable.Sync(dir)
		}
	}
	return err
}

// manifest is what an attempt commits.
type manifest struct {
	Files []File `json:"files"`
}

// flush makes an attempt's files durable, and lists them.
func flush(task Task, input string) ([]File, error) {
	var files []File
	err := filepath.WalkDir(task.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			return errors.Join(makeWritable(path, entry), durable.Sync(path))
		}
		name, _ := filepath.Rel(task.Dir, path) // Both are absolute.
		file := File{Name: filepath.ToSlash(name), Partition: task.Partition, Input: input}
		if err := CheckName(file.Name); err != nil {
			return Permanent(err)
		}
		if !entry.Type().IsRegular() {
			return Permanent(fmt.Errorf("%q is a link or a special file, and only regular files are published", file.Name))
		}
		file.Size, file.SHA256, err = hashFile(path, true)
		files = append(files, file)
		return err
	})
	return files, err
}

// makeWritable lets files be moved out of a directory that the task left read-only.
func makeWritable(path string, dir fs.DirEntry) error {
	info, err := dir.Info()
	if err != nil || info.Mode()&0o700 == 0o700 {
		return err
	}
	return os.Chmod(path, info.Mode()|0o700)
}

// stagedFile is a winner's file, and where it waits.
type stagedFile struct {
	File
	source string
}

func (s staging) filesOf(winner *gavelv1.Slot) ([]stagedFile, error) {
	attempt := AttemptOf(winner)
	if len(winner.GetManifest()) == 0 {
		return nil, fmt.Errorf("the winner of partition %d has no manifest", attempt.Partition)
	}
	var m manifest
	if err := unpack(winner.GetManifest(), string(s), &m); err != nil {
		return nil, fmt.Errorf("the manifest of partition %d: %w", attempt.Partition, err)
	}
	files := make([]stagedFile, len(m.Files))
	for i, file := range m.Files {
		if err := CheckName(file.Name); err != nil {
			return nil, fmt.Errorf("the manifest of partition %d: %w", attempt.Partition, err)
		}
		file.Partition = attempt.Partition
		files[i] = stagedFile{File: file, source: filepath.Join(s.path(attempt.String()), file.Name)}
	}
	return files, nil
}

// sweep removes the stage's directory, and those above it that are then empty. The stage must have stopped, or have
// lost its output directory to another.
func (s staging) sweep(ctx context.Context) error {
	// Each removal may wait for the disk, so several go at once. What they leave, the last one reports.
	var group errgroup.Group
	group.SetLimit(fileWorkers)
	entries, _ := os.ReadDir(string(s))
	for _, entry := range entries {
		group.Go(func() error { return os.RemoveAll(s.path(entry.Name())) })
	}
	_ = group.Wait()
	err := removeAll(ctx, string(s))
	for dir := filepath.Dir(string(s)); filepath.Base(dir) != PrivateDir && syscall.Rmdir(dir) == nil; {
		dir = filepath.Dir(dir)
	}
	return err
}

// removeAll tries again if a straggler adds a file meanwhile.
func removeAll(ctx context.Context, dir string) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, os.RemoveAll(dir) }, backoff.WithMaxTries(removeTries))
	return err
}

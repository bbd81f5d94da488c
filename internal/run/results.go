package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/google/renameio/v2"

	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/durable"
	"github.com/gavel/gavel/internal/publish"
)

// results lets an attempt make its files by copying those of an earlier task that had exactly the same command, input and
// dependencies. The attempt is then staged, committed and published like any other. No copy is trusted until its SHA-256
// matches.
type results struct {
	journal *journal
	output  *publish.Output
	// keptDir has, by content, the files that were committed but are not yet published.
	keptDir string
	// earlier has the journal's results by key, latest first. It is empty unless the run is incremental.
	earlier map[string][]result
	// reused has a key for each partition that did not have to run.
	reused sync.Map
}

func openResults(privateDir string, output *publish.Output, incremental bool) (_ *results, err error) {
	s := &results{output: output, keptDir: keptDir(privateDir), earlier: map[string][]result{}}
	if s.journal, err = openJournal(journalDir(privateDir)); err != nil || !incremental {
		return s, err
	}
	all, _, err := s.journal.read()
	if err != nil {
		return nil, errors.Join(err, s.journal.close())
	}
	for _, r := range slices.Backward(all) {
		s.earlier[r.Key] = append(s.earlier[r.Key], r)
	}
	return s, nil
}

func journalDir(privateDir string) string { return filepath.Join(privateDir, "_results") }

func keptDir(privateDir string) string { return filepath.Join(privateDir, "_kept") }

func keptPath(keptDir, sha256 string) string {
	return filepath.Join(keptDir, fmt.Sprintf("_%.*s", publish.StagedDigits, sha256))
}

// keep saves files that are about to be deleted. The map has each file's path by its SHA-256, or by the first digits of that.
func keep(keptDir string, files map[string]string) error {
	if len(files) == 0 {
		return nil
	} else if err := durable.MkdirAll(keptDir, 0o777); err != nil {
		return err
	}
	for sha256, path := range files {
		// A hard link is safe, since a kept file is only ever read.
		err := os.Link(path, keptPath(keptDir, sha256))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			err = copyInOneStep(path, keptPath(keptDir, sha256))
		}
		if err != nil && !errors.Is(err, fs.ErrExist) && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("cannot keep a finished task's file: %w", err)
		}
	}
	return durable.Sync(keptDir)
}

func copyInOneStep(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	draft, err := renameio.NewPendingFile(to, renameio.WithTempDir(filepath.Dir(to)))
	if err != nil {
		return err
	}
	if _, err = io.Copy(draft, source); err == nil {
		err = draft.CloseAtomicallyReplace()
	}
	return errors.Join(err, draft.Cleanup())
}

// describeResult lists an attempt's files. It returns false if they cannot be read or published, and leaves it to package
// driver to report that.
func describeResult(key, dir, stdoutName string) (r result, ok bool) {
	r.Key, ok = key, true
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		name := path[len(dir)+1:]
		if ok = entry.Type().IsRegular() && driver.CheckName(name) == nil; !ok {
			return fs.SkipAll
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		_, sum, err := publish.HashFile(path)
		r.Files = append(r.Files, resultFile{Name: name, SHA256: sum, Mode: info.Mode(), Stdout: name == stdoutName})
		return err
	})
	return r, ok && err == nil
}

// restore gives an attempt the files that the command would have written. If it cannot restore them all, it leaves none.
func (s *results) restore(ctx context.Context, r result, task driver.Task) (restored bool, _ error) {
	for _, file := range r.Files {
		to := filepath.Join(task.Dir, file.Name)
		if file.Stdout {
			to = task.TempPath()
		}
		kept := func() (io.ReadCloser, error) { return os.Open(keptPath(s.keptDir, file.SHA256)) }
		published := func() (io.ReadCloser, error) { return s.output.OpenFile(ctx, file.Name) }
		if !copyIntact(ctx, kept, to, file) && !copyIntact(ctx, published, to, file) {
			return false, errors.Join(os.RemoveAll(task.TempPath()), os.RemoveAll(task.Dir), os.Mkdir(task.Dir, 0o777), ctx.Err())
		}
	}
	return true, nil
}

// copyIntact copies a file and checks the copy, not the source, which someone may be editing. It never makes a hard link,
// since an edit of the old file would then change the new output.
func copyIntact(ctx context.Context, open func() (io.ReadCloser, error), to string, file resultFile) bool {
	source, err := open()
	if err != nil {
		return false
	}
	defer source.Close()
	defer context.AfterFunc(ctx, func() { _ = source.Close() })()
	if os.MkdirAll(filepath.Dir(to), 0o777) != nil {
		return false
	}
	copied, err := os.Create(to)
	if err != nil {
		return false
	}
	if _, err = io.Copy(copied, source); errors.Join(err, copied.Close()) != nil {
		return false
	}
	_, sum, err := publish.HashFile(to)
	return err == nil && sum == file.SHA256 && (file.Stdout || os.Chmod(to, file.Mode) == nil)
}

// forgetAllBut runs once these files are published. It removes the kept files, and drops from the journal every result but
// the ones that match the published files.
func (s *results) forgetAllBut(partitionsByKey map[string]int, files []driver.File) error {
	published := make(map[string]driver.File, len(files))
	for _, file := range files {
		published[file.Name] = file
	}
	return errors.Join(os.RemoveAll(s.keptDir), s.journal.compact(func(r result) bool {
		partition, current := partitionsByKey[r.Key]
		return current && !slices.ContainsFunc(r.Files, func(f resultFile) bool {
			return published[f.Name].SHA256 != f.SHA256 || published[f.Name].Partition != partition
		})
	}))
}

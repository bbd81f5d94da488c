package publish

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// scan lists and hashes the files that an attempt wrote.
func scan(dir string) ([]*gavelv1.StagedFile, error) {
	var files []*gavelv1.StagedFile
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			return makeWritable(path, entry)
		}
		name, _ := filepath.Rel(dir, path) // Both are absolute.
		file := &gavelv1.StagedFile{Name: filepath.ToSlash(name)}
		if !entry.Type().IsRegular() {
			return UnfitError{fmt.Errorf("%q is a link or a special file, and only regular files are published", file.GetName())}
		}
		file.Size, file.Sha256, err = HashFile(path)
		files = append(files, file)
		return err
	})
	return files, err
}

// makeWritable lets files be taken out of a directory that the task left read-only.
func makeWritable(path string, dir fs.DirEntry) error {
	info, err := dir.Info()
	if err != nil || info.Mode()&0o700 == 0o700 {
		return err
	}
	return os.Chmod(path, info.Mode()|0o700)
}

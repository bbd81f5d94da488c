package publish

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/durable"
)

// scan lists and hashes the files that an attempt wrote, and syncs them if they are to stay where they are.
func scan(dir string, sync bool) ([]*gavelv1.StagedFile, error) {
	var files []*gavelv1.StagedFile
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			if err = makeWritable(path, entry); err == nil && sync {
				err = durable.Sync(path)
			}
			return err
		}
		name, _ := filepath.Rel(dir, path) // Both are absolute.
		file := &gavelv1.StagedFile{Name: filepath.ToSlash(name)}
		if !entry.Type().IsRegular() {
			return UnfitError{fmt.Errorf("%q is a link or a special file, and only regular files are published", file.GetName())}
		}
		file.Size, file.Sha256, err = hashFile(path, sync)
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

func hashFile(path string, sync bool) (size int64, sum string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, "", err
	}
	if size, sum, err = hashAll(file); err == nil && sync {
		err = file.Sync()
	}
	return size, sum, errors.Join(err, file.Close())
}

func hashAll(content io.Reader) (size int64, sum string, err error) {
	hash := sha256.New()
	size, err = io.Copy(hash, content)
	return size, hex.EncodeToString(hash.Sum(nil)), err
}

// Package paths resolves paths as the kernel does. Package filepath takes "link/.." to be ".", which it is not.
package paths

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Real is absolute and free of links. The path's end need not exist yet.
func Real(path string) (string, error) {
	if !filepath.IsAbs(path) {
		workingDir, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = workingDir + "/" + path
	}
	resolved, err := filepath.EvalSymlinks(path)
	if errors.Is(err, fs.ErrNotExist) {
		parent, last := filepath.Split(strings.TrimRight(path, "/"))
		resolved, err = Real(parent)
		return filepath.Join(resolved, last), err
	}
	return resolved, err
}

// Within tells whether a real path is a real directory, or is under it.
func Within(path, dir string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

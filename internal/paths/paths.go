// Package paths resolves paths as the kernel does. Package filepath takes "link/.." to be ".", which it is not.
package paths

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Real gives an absolute path with no links in it. The end of the path need not exist yet.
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

// Within tells whether path is dir, or is under it. Both must come from [Real].
func Within(path, dir string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

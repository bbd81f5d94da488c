// Package durable makes changes to files survive a loss of power.
package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Sync flushes a file, or the names in a directory.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// MkdirAll makes a directory and its missing parents, and flushes each new name.
func MkdirAll(path string, perm fs.FileMode) error {
	existing := filepath.Clean(path)
	for ; existing != filepath.Dir(existing); existing = filepath.Dir(existing) {
		if _, err := os.Stat(existing); err == nil {
			break
		}
	}
	if err := os.MkdirAll(path, perm); err != nil {
		return err
	}
	for dir := filepath.Clean(path); dir != existing; dir = filepath.Dir(dir) {
		if err := Sync(filepath.Dir(dir)); err != nil {
			return err
		}
	}
	return nil
}

// WriteFile replaces a file in one step.
func WriteFile(path string, data []byte) error {
	dir := filepath.Dir(path)
	if err := renameio.WriteFile(path, data, 0o666, renameio.WithTempDir(dir)); err != nil {
		return err
	}
	return Sync(dir)
}

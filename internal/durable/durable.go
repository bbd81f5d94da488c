// Package durable makes changes to files survive a loss of power.
package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/google/renameio/v2"

	"github.com/gavel/gavel/internal/fileio"
)

// Sync flushes a file, or the names in a directory.
func Sync(path string) error {
	file, err := fileio.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// SharedSync lets one flush of a directory serve everyone who changed it before that flush began.
type SharedSync struct {
	changes atomic.Uint64

	mu      sync.Mutex
	flushed uint64
}

// Changed is called after a change, and returns its number.
func (s *SharedSync) Changed() uint64 {
	return s.changes.Add(1)
}

// Sync returns once a change has been flushed.
func (s *SharedSync) Sync(path string, change uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if change <= s.flushed {
		return nil
	}
	latest := s.changes.Load()
	if err := Sync(path); err != nil {
		return err
	}
	s.flushed = latest
	return nil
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

// Package datacopy is for commands that only look at a stopped node's data. They open a temporary copy, because opening
// the data directory itself would write to it, upgrade its format, and lock out the node.
package datacopy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	// DatabaseFile holds a node's identity and log. A running node has an exclusive lock on it.
	DatabaseFile = "gavel.db"
	// SnapshotsDir is the only other part of a data directory.
	SnapshotsDir = "snapshots"
	// LockTimeout lets a process that was just killed finish dying.
	LockTimeout = time.Second
)

// ErrLocked means that a node has the data directory open.
var ErrLocked = errors.New("another process is using it")

// With calls use with the path of a copy of a data directory, and then deletes the copy.
func With(ctx context.Context, dataDir string, use func(copied string) error) error {
	copied, err := os.MkdirTemp("", "gavel-copy-")
	if err != nil {
		return fmt.Errorf("making a temporary copy: %w", err)
	}
	defer func() { _ = os.RemoveAll(copied) }()
	if err := copyLocked(ctx, dataDir, copied); err != nil {
		return err
	}
	return use(copied)
}

// copyLocked holds a shared lock on the database, so that no node can start and change the files during the copy.
func copyLocked(ctx context.Context, dataDir, copied string) error {
	database, err := os.Open(filepath.Join(dataDir, DatabaseFile))
	if err != nil {
		return err
	}
	defer database.Close()
	if _, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, tryLock(database) },
		backoff.WithBackOff(backoff.NewConstantBackOff(LockTimeout/20)), backoff.WithMaxElapsedTime(LockTimeout)); err != nil {
		return err
	}
	if err := copyData(dataDir, copied); err != nil {
		return fmt.Errorf("making a temporary copy: %w", err)
	}
	return nil
}

func tryLock(database *os.File) error {
	if err := syscall.Flock(int(database.Fd()), syscall.LOCK_SH|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return ErrLocked
	} else if err != nil {
		return backoff.Permanent(fmt.Errorf("cannot lock %q: %w", database.Name(), err))
	}
	return nil
}

// copyData copies the files that a node reads. os.CopyFS would copy a link as a link, through which a write to the copy
// would reach the original.
func copyData(from, to string) error {
	snapshots, err := os.ReadDir(filepath.Join(from, SnapshotsDir))
	if err == nil {
		err = os.Mkdir(filepath.Join(to, SnapshotsDir), 0o700)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	names := []string{DatabaseFile}
	for _, snapshot := range snapshots {
		dir := filepath.Join(SnapshotsDir, snapshot.Name())
		if err := os.Mkdir(filepath.Join(to, dir), 0o700); err != nil {
			return err
		} else if snapshot.IsDir() {
			names = append(names, filepath.Join(dir, "meta.json"), filepath.Join(dir, "state.bin"))
		}
	}
	for _, name := range names {
		// A missing file stays missing, so that opening the copy reports the damage.
		if err := copyFile(filepath.Join(from, name), filepath.Join(to, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func copyFile(from, to string) error {
	original, err := os.Open(from)
	if err != nil {
		return err
	}
	defer original.Close()
	copied, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, original)
	return errors.Join(err, copied.Close())
}

package datadir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// KeepOwner calls change, and then gives the files that it made as root to the directory's server. That server would
// otherwise start, but could never delete root's snapshot, and Raft compacts the log only after it has deleted one.
func KeepOwner(path string, change func() error) error {
	// A directory that is about to be restored has no database yet, and may not exist.
	owner, err := os.Stat(filepath.Join(path, databaseFile))
	if err != nil {
		owner, err = os.Stat(path)
	}
	if err != nil || os.Geteuid() != 0 || idsOf(owner).Uid == 0 {
		return change()
	}
	return errors.Join(change(), giveAway(path, idsOf(owner)))
}

func idsOf(info fs.FileInfo) *syscall.Stat_t {
	return info.Sys().(*syscall.Stat_t)
}

// giveAway works through an os.Root, so that no link in the directory can lead it to a file outside.
func giveAway(path string, to *syscall.Stat_t) error {
	root, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		} else if top, _, _ := strings.Cut(name, "/"); top != databaseFile && top != snapshotsDir {
			return nil
		}
		info, err := entry.Info()
		if err != nil || idsOf(info).Uid != 0 {
			return err
		}
		return root.Lchown(name, int(to.Uid), int(to.Gid))
	})
}

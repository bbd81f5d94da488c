package run

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/fileio"
	"github.com/gavel/gavel/internal/paths"
)

// settleTime is the coarsest timestamp resolution of a common file system. A file that changed more recently than this
// could change again and keep the same times.
const settleTime = 2 * time.Second

// input is a file or a directory, as it was when read.
type input struct {
	Path   string `json:"path"`
	SHA256 string `json:"sha256"`
	// Stamp is a hash of its files' sizes, times and inodes. It is empty if a file changed too recently for those to prove
	// that the content is the same.
	Stamp string `json:"stamp"`
	// Modes is a hash of its files' permissions, which a task may copy.
	Modes string `json:"modes,omitempty"`
	// LinkedDir is a link in it to a directory, whose content SHA256 does not cover.
	LinkedDir string `json:"linkedDir,omitempty"`
}

func (in input) checkWhollyRead() error {
	if in.LinkedDir != "" {
		return fmt.Errorf("%q is a link to a directory, in which Gavel would miss a change", in.LinkedDir)
	}
	return nil
}

// errIsOutput marks an input that is the output directory, or Gavel's part of it. Such an input is skipped: a pattern such
// as * matches it from the second run on, and the list of inputs must still count as the same.
var errIsOutput = errors.New("it is the output directory")

func checkInput(path, out string, directoryAllowed bool) error {
	resolved, resolveErr := paths.Real(path)
	if resolveErr == nil && (resolved == out || paths.Within(resolved, filepath.Join(out, driver.PrivateDir))) {
		return errIsOutput
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return errors.Unwrap(err)
	case !info.IsDir() && !info.Mode().IsRegular():
		return errors.New("it is a pipe or a device, which a second attempt could not read again")
	case resolveErr != nil:
		return resolveErr
	case paths.Within(resolved, out):
		return errors.New("it is inside the output directory, where publishing could replace it")
	case paths.Within(out, resolved):
		return errors.New("it holds the output directory, so it would change as the job runs")
	case info.IsDir() && !directoryAllowed:
		return errors.New("it is a directory, so it cannot be standard input; put " + placeholder + " in the command to pass its path")
	}
	return nil
}

// readInput hashes an input. If its stamp shows that it is untouched, it returns known without reading anything.
func readInput(ctx context.Context, path string, known input) (input, error) {
	stamp, err := stampOf(path)
	if err != nil || stamp != "" && stamp == known.Stamp && known.Modes != "" {
		return known, err
	}
	read, hash, modes := input{Path: path, Stamp: stamp}, sha256.New(), sha256.New()
	err = walk(path, func(name, file string, kind fs.FileMode) error {
		if target, err := os.Stat(file); err == nil { // A link may dangle.
			_, _ = fmt.Fprintln(modes, target.Mode())
			if target.IsDir() && kind&fs.ModeSymlink != 0 {
				read.LinkedDir = file
			}
		}
		content, err := hashEntry(ctx, file, kind)
		_, _ = io.WriteString(hash, hashOf(name, kind.String(), content))
		return err
	})
	read.SHA256, read.Modes = hex.EncodeToString(hash.Sum(nil)), hex.EncodeToString(modes.Sum(nil)[:8])
	return read, err
}

func stampOf(path string) (string, error) {
	hash, settled := sha256.New(), true
	err := walk(path, func(name, file string, kind fs.FileMode) error {
		var s unix.Stat_t
		if err := unix.Stat(file, &s); err != nil && kind&fs.ModeSymlink == 0 { // A link may dangle.
			return err
		}
		settled = settled && time.Since(time.Unix(s.Ctim.Unix())) > settleTime
		_, _ = fmt.Fprintf(hash, "%q %d %d %d %d\n", name, s.Size, s.Ino, s.Mtim.Nano(), s.Ctim.Nano())
		return nil
	})
	if !settled {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)[:16]), err
}

// walk visits a file, or all that is in a directory, in order. It follows the path itself if that is a link.
func walk(path string, visit func(name, file string, kind fs.FileMode) error) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return visit(".", path, info.Mode().Type())
	}
	root := path + "/."
	return filepath.WalkDir(root, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name, err := filepath.Rel(root, file)
		return errors.Join(err, visit(name, file, entry.Type()))
	})
}

func hashEntry(ctx context.Context, path string, kind fs.FileMode) (string, error) {
	if kind&fs.ModeSymlink != 0 {
		if target, err := os.Stat(path); err != nil || !target.Mode().IsRegular() {
			return os.Readlink(path)
		}
	} else if !kind.IsRegular() {
		return "", nil
	}
	file, err := fileio.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	hash := sha256.New()
	_, err = fileio.Copy(hash, file)
	return string(hash.Sum(nil)), err
}

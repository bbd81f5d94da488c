// Package backup is the file of "gavel snapshot save": a line of magic, a format byte, a length-prefixed Backup, the
// state machine's snapshot, and the SHA-256 of all that.
package backup

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/gavel/gavel/fsm"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

const (
	magic          = "gavel backup\n"
	format         = 1
	maxHeaderBytes = 64 << 10
)

// Write writes a whole backup.
func Write(to io.Writer, header *storedv1.Backup, snapshot *fsm.Snapshot) error {
	digest := sha256.New()
	summed := io.MultiWriter(to, digest)
	if _, err := summed.Write(append([]byte(magic), format)); err != nil {
		return err
	} else if _, err := protodelim.MarshalTo(summed, header); err != nil {
		return err
	} else if err := snapshot.Save(summed); err != nil {
		return err
	}
	_, err := to.Write(digest.Sum(nil))
	return err
}

// CheckReplaceable keeps a mistyped path from destroying a file that is not a backup.
func CheckReplaceable(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, os.ErrNotExist) {
		_, err = os.Stat(filepath.Dir(path))
		return err
	} else if err != nil {
		return err
	} else if !info.Mode().IsRegular() {
		return fmt.Errorf("%q is not a plain file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, int64(len(magic))))
	if err == nil && !bytes.HasPrefix([]byte(magic), start) {
		return fmt.Errorf("%q exists and is not a backup, so it is not replaced", path)
	}
	return err
}

// File is a backup that was read whole.
type File struct {
	Header *storedv1.Backup
	State  *fsm.State
	Bytes  int64
	// Checksum is in hex.
	Checksum string
}

// Read returns all of a backup, or an error that names it.
func Read(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%q is not a plain file", path)
	}
	read, err := parse(file, info.Size())
	if err != nil {
		return nil, fmt.Errorf("%q: %w", path, err)
	}
	return read, nil
}

func parse(from io.ReaderAt, size int64) (*File, error) {
	checksum, err := Verify(from, size)
	if err != nil {
		return nil, err
	}
	f := &File{Header: &storedv1.Backup{}, Bytes: size, Checksum: checksum}
	start := int64(len(magic) + 1)
	body := bufio.NewReader(io.NewSectionReader(from, start, size-start-sha256.Size))
	if err := (protodelim.UnmarshalOptions{MaxSize: maxHeaderBytes}).UnmarshalFrom(body, f.Header); err != nil || f.Header.GetClusterId() == "" {
		return nil, errors.New("its header is damaged: use another backup")
	}
	if f.State, err = fsm.Restore(body); err != nil {
		return nil, err
	}
	return f, fsm.Built().Check(f.State)
}

// Verify checks a backup without building its state, and gives its checksum.
func Verify(from io.ReaderAt, size int64) (checksum string, _ error) {
	start, stored := make([]byte, len(magic)+1), make([]byte, sha256.Size)
	if _, err := from.ReadAt(start, 0); err != nil || string(start[:len(magic)]) != magic {
		return "", errors.New(`it is not a file from "gavel snapshot save"`)
	} else if found := start[len(magic)]; found != format {
		return "", fmt.Errorf("it has format %d, and this version of Gavel reads format %d: %w", found, format, fsm.ErrNewer)
	}
	digest, end := sha256.New(), max(size-sha256.Size, int64(len(start)))
	if _, err := io.Copy(digest, io.NewSectionReader(from, 0, end)); err != nil {
		return "", err
	}
	if _, err := from.ReadAt(stored, end); err != nil || !bytes.Equal(stored, digest.Sum(nil)) {
		return "", errors.New("it is damaged or cut short, since its checksum is wrong: use another backup")
	}
	return hex.EncodeToString(stored), nil
}

package driver

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/durable"
)

const (
	// SuccessFile is written last in an output directory, and lists its files.
	SuccessFile = "_SUCCESS"
	// PrivateDir is Gavel's own part of an output directory. Spark, Hive and Hadoop skip names that start with "_".
	PrivateDir = "_gavel"

	// fileFormat is the version of manifests, plans and the JSON files in an output directory.
	fileFormat = 1

	maxSegmentBytes = 255
)

// File is a published file, as SuccessFile lists it.
type File struct {
	// Name is relative to the output directory, with "/" between directories.
	Name      string `json:"name"`
	Partition int    `json:"partition"`
	Input     string `json:"input,omitempty"`
	Size      int64  `json:"size"`
	SHA256    string `json:"sha256"`
}

// listing is the content of SuccessFile.
type listing struct {
	Format int    `json:"format"`
	Files  []File `json:"files"`
}

func (l listing) encode() ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(l)
	return text.Bytes(), err
}

// CheckName tells whether a file can be published under a name: it must stay inside the output directory, and out of
// Gavel's part of it.
func CheckName(name string) error {
	first, _, _ := strings.Cut(name, "/")
	switch {
	case !utf8.ValidString(name) || strings.ContainsRune(name, 0):
		return fmt.Errorf("the name %q is not UTF-8 text", name)
	case !fs.ValidPath(name) || name == ".":
		return fmt.Errorf("the name %q is not a plain path inside the output directory", name)
	case strings.EqualFold(first, SuccessFile) || strings.EqualFold(first, PrivateDir):
		return fmt.Errorf("the name %q is Gavel's own", first)
	}
	for segment := range strings.SplitSeq(name, "/") {
		if len(segment) > maxSegmentBytes {
			return fmt.Errorf("the name %.40q... has %d bytes, and file systems take %d", segment, len(segment), maxSegmentBytes)
		}
	}
	return nil
}

// names finds two partitions that would publish to one path. Each path maps to its first user.
type names map[string]nameUse

type nameUse struct {
	file  File
	isDir bool
}

func (n names) add(files []File) error {
	for _, file := range files {
		for name, isDir := file.Name, false; name != "."; name, isDir = path.Dir(name), true {
			first, used := n[name]
			if !used {
				n[name] = nameUse{file: file, isDir: isDir}
			} else if first.file.Partition != file.Partition && (!isDir || !first.isDir) {
				return fmt.Errorf("%s and %s both write %q: each task needs names of its own", first.file.writer(), file.writer(), name)
			}
		}
	}
	return nil
}

func (f File) writer() string {
	if f.Input != "" {
		return fmt.Sprintf("the task for %q", f.Input)
	}
	return fmt.Sprintf("partition %d", f.Partition)
}

// isAt tells whether a path holds this file, by its size or by its whole content.
func (f File) isAt(path string, byContent bool) (bool, error) {
	info, err := os.Lstat(path)
	if err == nil && (!info.Mode().IsRegular() || info.Size() != f.Size) {
		return false, nil
	}
	sum := f.SHA256
	if err == nil && byContent {
		_, sum, err = hashFile(path, false)
	}
	if absent(err) {
		return false, nil
	}
	return err == nil && sum == f.SHA256, err
}

func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func hashFile(path string, sync bool) (size int64, sum string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, "", err
	}
	hash := sha256.New()
	if size, err = io.Copy(hash, file); err == nil && sync {
		err = file.Sync()
	}
	return size, hex.EncodeToString(hash.Sum(nil)), errors.Join(err, file.Close())
}

func hashBytes(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// payload is a manifest or a plan. It holds its value or, if that is too long for Gavel, names a file that does.
type payload struct {
	Format int             `json:"format"`
	Value  json.RawMessage `json:"value,omitempty"`
	File   string          `json:"file,omitempty"`
	SHA256 string          `json:"sha256,omitempty"`
}

func pack(value any, dir, overflowName string) ([]byte, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	packed, err := json.Marshal(payload{Format: fileFormat, Value: encoded})
	if err != nil || len(packed) <= fsm.MaxPayloadBytes {
		return packed, err
	}
	if err := durable.WriteFile(filepath.Join(dir, overflowName), encoded); err != nil {
		return nil, err
	}
	return json.Marshal(payload{Format: fileFormat, File: overflowName, SHA256: hashBytes(encoded)})
}

// unpack fails with ErrOutputMissing if the value was in a file that is gone or altered.
func unpack(packed []byte, dir string, value any) error {
	var p payload
	if err := json.Unmarshal(packed, &p); err != nil || p.Format != fileFormat {
		return fmt.Errorf("%.60q was not written by this version of Gavel's driver", packed)
	}
	if p.File != "" {
		path := filepath.Join(dir, filepath.Base(p.File))
		encoded, err := os.ReadFile(path)
		if absent(err) || err == nil && hashBytes(encoded) != p.SHA256 {
			return fmt.Errorf("%w: %q is gone or altered", ErrOutputMissing, path)
		} else if err != nil {
			return err
		}
		p.Value = encoded
	}
	return json.Unmarshal(p.Value, value)
}

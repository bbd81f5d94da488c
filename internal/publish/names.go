package publish

import (
	"fmt"
	"io/fs"
	"path"
	"strings"
	"unicode/utf8"
)

const maxSegmentBytes = 255

// CheckName tells whether a file can be published under a name.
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

// names detects two partitions that would publish to the same path. It maps each path to the first file that used it.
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

func (n names) hasFile(name string) bool {
	use, used := n[name]
	return used && !use.isDir
}

func (f File) writer() string {
	if f.Input != "" {
		return fmt.Sprintf("the task for %q", f.Input)
	}
	return fmt.Sprintf("partition %d", f.Partition)
}

package run

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gavel/gavel/fsm"
)

// maxListBytes stops the reading of an endless list, such as /dev/zero.
const maxListBytes = 256 << 20

// ReadList reads paths, one to a line or, as from find -print0, ended by NULs. It skips blank lines. Spaces and quotes
// around a path are dropped, unless a file is really named so.
func ReadList(from io.Reader) ([]string, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(from, unicode.BOMOverride(transform.Nop)), maxListBytes+1))
	if err != nil {
		return nil, err
	} else if len(data) > maxListBytes {
		return nil, fmt.Errorf("the list is longer than the limit of %s", humanize.IBytes(maxListBytes))
	}
	text := string(data)
	exact := strings.ContainsRune(text, 0)
	var paths []string
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == 0 || !exact && (r == '\n' || r == '\r') }) {
		if !exact {
			line = trimPath(line)
		}
		if line == "" {
			continue
		} else if len(paths) == fsm.MaxPartitions {
			return nil, fmt.Errorf("the list has more than the limit of %d inputs", fsm.MaxPartitions)
		}
		paths = append(paths, line)
	}
	return paths, nil
}

func trimPath(line string) string {
	path := strings.TrimSpace(line)
	if len(path) > 2 && path[0] == '"' && path[len(path)-1] == '"' {
		path = path[1 : len(path)-1]
	}
	if path != line {
		if _, err := os.Lstat(line); err == nil {
			return line
		}
	}
	return path
}

package run

import (
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadList reads paths, one to a line or, as from find -print0, ended by NULs. It skips blank lines. Spaces and quotes
// around a path are dropped, unless a file is really named so.
func ReadList(from io.Reader) ([]string, error) {
	data, err := io.ReadAll(transform.NewReader(from, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, err
	}
	text := string(data)
	if strings.ContainsRune(text, 0) {
		return strings.FieldsFunc(text, func(r rune) bool { return r == 0 }), nil
	}
	var paths []string
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		path := strings.TrimSpace(line)
		if len(path) > 2 && path[0] == '"' && path[len(path)-1] == '"' {
			path = path[1 : len(path)-1]
		}
		if path != line {
			if _, err := os.Lstat(line); err == nil {
				path = line
			}
		}
		if path != "" {
			paths = append(paths, path)
		}
	}
	return paths, nil
}

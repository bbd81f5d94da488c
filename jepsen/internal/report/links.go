package report

import (
	"io/fs"
	"net/url"
	"os"

	"github.com/dustin/go-humanize"
)

type link struct{ Name, URL, Size string }

// links are relative, so that they survive a move of the directory, as from CI.
func links(dir string) []link {
	var found []link
	files := os.DirFS(dir)
	for _, pattern := range []string{"history.jsonl", "cluster/*.log", "run/*.log"} {
		names, _ := fs.Glob(files, pattern) // Only a bad pattern fails.
		for _, name := range names {
			if info, err := fs.Stat(files, name); err == nil {
				found = append(found, link{name, (&url.URL{Path: name}).String(), humanize.Bytes(uint64(info.Size()))})
			}
		}
	}
	return found
}

package run

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/durable"
)

// result records that a task once made these files. That stays true whatever becomes of the attempt, its driver and the
// files, so the journal needs no fencing. A line that is lost only makes a task run again.
type result struct {
	// Key is a hash of all that the task was given.
	Key   string       `json:"key"`
	Files []resultFile `json:"files"`
}

type resultFile struct {
	Name   string      `json:"name"`
	SHA256 string      `json:"sha256"`
	Mode   fs.FileMode `json:"mode"`
	// Stdout marks the one file whose name the task did not choose.
	Stdout bool `json:"stdout,omitempty"`
}

// line is a checksum, a space and JSON.
func (r result) line() []byte {
	data, _ := json.Marshal(r) // Nothing in it can fail to encode.
	return fmt.Appendf(nil, "%s %s\n", hashOf(string(data)), data)
}

func parseResult(line []byte) (r result, ok bool) {
	sum, data, _ := bytes.Cut(bytes.TrimSpace(line), []byte(" "))
	ok = string(sum) == hashOf(string(data)) && json.Unmarshal(data, &r) == nil
	return r, ok && !slices.ContainsFunc(r.Files, func(f resultFile) bool { return driver.CheckName(f.Name) != nil })
}

// journal is a directory with a file of results for each driver, since appends from two machines could mix.
type journal struct {
	dir string
	own *os.File
}

func newJournalName() string { return fmt.Sprintf("_%d-%s", time.Now().UnixNano(), rand.Text()[:8]) }

func openJournal(dir string) (*journal, error) {
	if err := durable.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	own, err := os.OpenFile(filepath.Join(dir, newJournalName()), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o666)
	return &journal{dir: dir, own: own}, err
}

func (j *journal) add(r result) error {
	_, err := j.own.Write(r.line())
	return err
}

func (j *journal) close() error {
	return errors.Join(j.own.Sync(), j.own.Close(), durable.Sync(j.dir))
}

// read gives the results, oldest first, and the files that they are in.
func (j *journal) read() (results []result, files []string, _ error) {
	entries, err := os.ReadDir(j.dir)
	if err != nil {
		return nil, nil, err
	}
	for _, entry := range entries {
		files = append(files, filepath.Join(j.dir, entry.Name()))
		data, err := os.ReadFile(files[len(files)-1])
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, nil, err
		}
		for line := range bytes.Lines(data) {
			if r, ok := parseResult(line); ok {
				results = append(results, r)
			}
		}
	}
	return results, files, nil
}

// compact leaves one file, with one copy of each result that is still wanted.
func (j *journal) compact(wanted func(result) bool) error {
	if entries, err := os.ReadDir(j.dir); err != nil || len(entries) == 1 {
		return err
	}
	results, files, err := j.read()
	if err != nil {
		return err
	}
	var lines []byte
	kept := map[string]bool{}
	for _, r := range results {
		if !kept[r.Key] && wanted(r) {
			kept[r.Key], lines = true, append(lines, r.line()...)
		}
	}
	if err := durable.WriteFile(filepath.Join(j.dir, newJournalName()), lines); err != nil {
		return err
	}
	for _, file := range files {
		err = errors.Join(err, os.RemoveAll(file))
	}
	return err
}

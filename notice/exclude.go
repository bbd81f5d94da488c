package notice

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"
)

const (
	maxExcludeFileBytes = 16 << 20
	// restTime is how long a plain file must go unchanged to count as whole.
	restTime = time.Second
)

// ExcludeList is what YARN's list of hosts to decommission says.
type ExcludeList struct {
	// Leaving has each host once, sorted.
	Leaving []Leaving
	// Skipped describes the entries that mean nothing to YARN either, such as a name with a port.
	Skipped []string
}

// ReadExcludeFile is [ReadExcludeList] without the entries that were skipped.
func ReadExcludeFile(ctx context.Context, path string) ([]Leaving, error) {
	list, err := ReadExcludeList(ctx, path)
	return list.Leaving, err
}

// ReadExcludeList reads the file as Hadoop does: as XML if its name ends in .xml, and as plain text otherwise. It may be
// up to 16 MiB.
//
// Half of a plain file looks like a shorter list. So if the file has just changed, this waits up to a second, and fails
// if it changes again or, where Linux can tell, is still open for writing.
func ReadExcludeList(ctx context.Context, path string) (ExcludeList, error) {
	entries := excludeEntries{timeouts: map[string]time.Duration{}}
	if err := entries.read(ctx, path); err != nil {
		return ExcludeList{}, fmt.Errorf("cannot use the exclude file %s: %w", path, err)
	}
	return ExcludeList{Leaving: sortedLeaving(entries.timeouts), Skipped: entries.skipped}, nil
}

type excludeEntries struct {
	timeouts map[string]time.Duration
	skipped  []string
}

func (e *excludeEntries) read(ctx context.Context, path string) error {
	file, err := readText(path, maxExcludeFileBytes)
	if err != nil {
		return err
	}
	if strings.EqualFold(filepath.Ext(path), ".xml") {
		return e.parseXML(file.text)
	}
	if err := awaitRest(ctx, path, file); err != nil {
		return err
	}
	return e.parsePlain(file.text)
}

// add skips a name that no host can have. Hadoop keeps it, and it matches no node.
func (e *excludeEntries) add(line int, name string, timeout time.Duration) {
	if host, err := parseHost(name); err != nil {
		e.skip(line, err.Error())
	} else {
		e.timeouts[host] = timeout
	}
}

func (e *excludeEntries) skip(line int, why string) {
	e.skipped = append(e.skipped, fmt.Sprintf("line %d: %s", line, why))
}

func awaitRest(ctx context.Context, path string, file textFile) error {
	// A time in the future says nothing about age, so such a file is watched for the whole second.
	if age := max(time.Since(file.info.ModTime()), 0); age < restTime {
		select {
		case <-time.After(restTime - age):
		case <-ctx.Done():
			return fmt.Errorf("it may still be being written: %w", ctx.Err())
		}
	}
	if hasWriter(path) {
		return errors.New("a program still has it open for writing")
	}
	again, err := readText(path, maxExcludeFileBytes)
	if err != nil {
		return err
	}
	if !sameVersion(file.info, again.info) || file.text != again.text {
		return errChanged
	}
	return nil
}

func (e *excludeEntries) parsePlain(text string) error {
	if strings.HasPrefix(strings.TrimSpace(text), "<") {
		return errors.New("it looks like XML, but its name does not end in .xml")
	}
	lineNumber := 0
	for line := range strings.Lines(text) {
		lineNumber++
		for word := range strings.FieldsSeq(line) {
			if word[0] == '#' {
				break
			}
			e.add(lineNumber, word, DefaultTimeout)
		}
	}
	return nil
}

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

// ReadExcludeFile reads YARN's list of hosts to decommission, and returns each once, sorted. The file is XML if its
// name ends in .xml, and plain otherwise. It may be up to 16 MiB.
//
// Half of a plain file looks like a shorter list. So if one has just changed, this waits up to a second, and fails if it
// changes again or, where Linux can tell, is still open for writing.
func ReadExcludeFile(ctx context.Context, path string) ([]Leaving, error) {
	timeouts, err := readExcluded(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("cannot use the exclude file %s: %w", path, err)
	}
	return sortedLeaving(timeouts), nil
}

func readExcluded(ctx context.Context, path string) (map[string]time.Duration, error) {
	file, err := readText(path, maxExcludeFileBytes)
	if err != nil {
		return nil, err
	}
	if strings.EqualFold(filepath.Ext(path), ".xml") {
		return parseXML(file.text)
	}
	if err := awaitRest(ctx, path, file); err != nil {
		return nil, err
	}
	return parsePlain(file.text)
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

func parsePlain(text string) (map[string]time.Duration, error) {
	timeouts := map[string]time.Duration{}
	number := 0
	for line := range strings.Lines(text) {
		number++
		for word := range strings.FieldsSeq(line) {
			if word[0] == '#' {
				break
			}
			host, err := parseHost(word)
			switch {
			case word[0] == '<':
				return nil, fmt.Errorf("line %d looks like XML, but the file's name does not end in .xml", number)
			case strings.Contains(word, ","):
				return nil, fmt.Errorf("line %d: %.100q has a comma, but only white space separates hosts", number, word)
			case err != nil:
				return nil, fmt.Errorf("line %d: %w", number, err)
			}
			timeouts[host] = DefaultTimeout
		}
	}
	return timeouts, nil
}

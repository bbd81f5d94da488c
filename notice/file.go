package notice

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/gavel/gavel/internal/durable"
)

const (
	maxDrainFileBytes = 4 << 10
	// maxReasonBytes keeps a notice small enough for gossip.
	maxReasonBytes = 200
)

// File gives a notice for as long as a file exists, so that a shutdown script needs only touch or echo. The file may
// start with the timeout: a duration such as 90s, 5min or 2 hours, a number of seconds, or "never". The rest is the
// reason. With no timeout it is DefaultTimeout. The timeout counts from the file's last change, and each change is a new notice.
func File(path string) Source {
	poll := func(context.Context) (*Notice, error) {
		notice, err := readDrainFile(path)
		if err != nil {
			return nil, fmt.Errorf("cannot use the drain file %s: %w", path, err)
		}
		return notice, nil
	}
	return Source{Name: "file", Interval: 100 * time.Millisecond, Poll: poll}
}

// WriteFile writes what File reads, in one step. The reason is put on one line, and cut to 200 bytes.
func WriteFile(path string, timeout time.Duration, reason string) error {
	first := timeout.String()
	if timeout < 0 {
		first = "never"
	}
	line := strings.TrimSpace(first + " " + shortReason(strings.Fields(strings.ReplaceAll(reason, "\x00", " "))))
	if err := durable.WriteFile(path, []byte(line+"\n")); err != nil {
		return fmt.Errorf("cannot write the drain file %s: %w", path, withoutPath(err))
	}
	return nil
}

func readDrainFile(path string) (*Notice, error) {
	file, err := readText(path, maxDrainFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		// Whoever made the file wants the host drained, whatever is in it.
		info, unseen := os.Stat(path)
		if unseen != nil || !info.Mode().IsRegular() || errors.Is(err, errChanged) {
			return nil, err
		}
		file = textFile{info: info, text: "the drain file cannot be read: " + err.Error()}
	}
	// The content is in the ID because a shell makes the file and fills it within one tick of the file's clock.
	written, sum := file.info.ModTime(), sha256.Sum256([]byte(file.text))
	notice := &Notice{ID: fmt.Sprintf("%d/%x", written.UnixNano(), sum[:8]), Reason: "local drain", Timeout: DefaultTimeout}
	words := strings.Fields(file.text)
	// Two words first, so that "10 min" is not ten seconds.
	for count := min(2, len(words)); count > 0; count-- {
		if timeout, ok := parseTimeout(words[:count]); ok {
			notice.Timeout, words = timeout, words[count:]
			break
		}
	}
	if len(words) > 0 {
		notice.Reason = shortReason(words)
	}
	if notice.Timeout != Never {
		age := max(time.Since(written), 0) // A time in the future must not add to the timeout.
		notice.Timeout = max(notice.Timeout-age, 0)
	}
	return notice, nil
}

func shortReason(words []string) string {
	reason := strings.Join(words, " ")
	return strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "")
}

package notice

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/gavel/gavel/internal/durable"
)

const (
	maxDrainFileBytes = 4 << 10
	// maxReasonBytes keeps a notice small enough for gossip.
	maxReasonBytes = 200
)

// File gives a notice for as long as a file exists, so that a shutdown script needs only touch or echo. The file's
// first word is the timeout: a duration such as 90s, a number of seconds, or "never". The rest is the reason. With no
// timeout it is DefaultTimeout. That counts from the file's last change, and each change is a new notice.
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
	}
	if err != nil {
		return nil, err
	}
	// The content is in the ID because a shell makes the file and fills it within one tick of the file's clock.
	written, sum := file.info.ModTime(), sha256.Sum256([]byte(file.text))
	notice := &Notice{ID: fmt.Sprintf("%d/%x", written.UnixNano(), sum[:8]), Reason: "local drain", Timeout: DefaultTimeout}
	words := strings.Fields(file.text)
	if len(words) > 0 && (strings.ContainsAny(words[0][:1], "+-.0123456789") || strings.EqualFold(words[0], "never")) {
		if notice.Timeout, err = parseTimeout(words[0]); err != nil {
			return nil, err
		}
		words = words[1:]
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

func parseTimeout(word string) (time.Duration, error) {
	text := strings.ToLower(word)
	if text == "never" {
		return Never, nil
	}
	if strings.Trim(text, "+-.0123456789") == "" {
		text += "s"
	}
	timeout, err := time.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("it starts with %.64q, not with a timeout such as 90s, 120 or never", word)
	}
	return max(timeout, Never), nil
}

func shortReason(words []string) string {
	reason := strings.Join(words, " ")
	return strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "")
}

package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/brief"
	"github.com/gavel/gavel/internal/run"
)

const (
	// The time between two lines of progress doubles, so that a long run does not fill a log.
	firstLineInterval = 2 * time.Second
	maxLineInterval   = time.Minute
	// How much of a failed task's stderr is shown.
	shownStderrLines = 20
	shownStderrBytes = 4 << 10
)

// progress prints a run's progress: a progress bar on a terminal, and plain lines elsewhere.
type progress struct {
	to         io.Writer
	toTerminal bool

	mu  sync.Mutex
	bar *progressbar.ProgressBar
	// nextLine is the timer for the next plain line. It is nil when no more lines are to be printed.
	nextLine *time.Timer
	tally
}

// tally is how far the tasks have got.
type tally struct {
	// started is zero until the earlier commits are known.
	started                  time.Time
	committed, failed, total int
	// commits counts only the commits that this process made.
	commits int
}

// line describes the progress. Its estimate assumes that the remaining tasks go at the pace of this process's tasks so far.
func (t tally) line(now time.Time) string {
	line := fmt.Sprintf("%d/%d tasks committed", t.committed, t.total)
	if t.failed > 0 {
		line += fmt.Sprintf(", %d failed", t.failed)
	}
	if ended, left := t.commits+t.failed, t.total-t.committed-t.failed; ended > 0 && left > 0 {
		estimate := now.Sub(t.started) / time.Duration(ended) * time.Duration(left)
		line += fmt.Sprintf(", about %v left", max(estimate.Round(time.Second), time.Second))
	}
	return line
}

func newProgress(ctx context.Context, to io.Writer) *progress {
	if file, ok := to.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return &progress{to: file, toTerminal: true}
	}
	return &progress{to: newImpatientWriter(ctx, to)}
}

// Write prints above the progress bar.
func (p *progress) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bar != nil && !p.bar.IsFinished() {
		_ = p.bar.Clear()
		defer func() { _ = p.bar.RenderBlank() }()
	}
	return p.to.Write(text)
}

func (p *progress) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.nextLine = nil; p.bar != nil {
		_ = p.bar.Clear()
	}
}

func (p *progress) Standby(job, current string) {
	fmt.Fprintf(p, "Waiting as standby: job %q is held by %q. --takeover replaces it at once.\n", job, current)
}

func (p *progress) Watching(paths []string) {
	fmt.Fprintf(p, "A task runs again if its input changes, or one of these: %s. Add others with --depends-on.\n", printable(brief.List(paths, ", ", 20)))
}

func (p *progress) Restarting(flag, why string) {
	fmt.Fprintf(p, "Starting again, as %s allows: %s.\n", flag, printable(why))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tally, p.nextLine = tally{}, nil
}

func (p *progress) Progress(committed, total int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.started.IsZero() {
		p.start(committed, total)
	} else if committed > p.committed {
		p.commits++
	}
	if p.committed = committed; p.bar != nil {
		_ = p.bar.Set(committed)
	} else if committed == total {
		fmt.Fprintln(p.to, p.line(time.Now()))
	}
}

func (p *progress) start(committed, total int) {
	if committed > 0 {
		fmt.Fprintf(p.to, "Resuming: %d of %s were committed earlier.\n", committed, count(total, "task"))
	}
	p.started, p.total = time.Now(), total
	if !p.toTerminal {
		p.printLineAfter(firstLineInterval)
		return
	}
	p.bar = progressbar.NewOptions(total, progressbar.OptionSetWriter(p.to), progressbar.OptionShowCount(),
		progressbar.OptionSetDescription("committed"), progressbar.OptionFullWidth(), progressbar.OptionClearOnFinish(),
		progressbar.OptionThrottle(50*time.Millisecond), progressbar.OptionSetRenderBlankState(true))
}

// printLineAfter prints on a timer and not at each commit, so that a run that is stuck still reports.
func (p *progress) printLineAfter(interval time.Duration) {
	var timer *time.Timer
	timer = time.AfterFunc(interval, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.nextLine != timer {
			return
		} else if p.committed < p.total {
			fmt.Fprintln(p.to, p.line(time.Now()))
		}
		p.printLineAfter(min(2*interval, maxLineInterval))
	})
	p.nextLine = timer
}

func (p *progress) Failed(input string, failure *driver.TaskError) {
	cause := printable(failure.Err.Error())
	if !failure.Final {
		fmt.Fprintf(p, "The task for %q failed on attempt %d (%s), and will be tried again.\n", input, failure.Failures, cause)
		return
	}
	p.mu.Lock()
	p.failed++
	p.mu.Unlock()
	report := fmt.Appendf(nil, "The task for %q failed on attempt %d, its last: %s\n", input, failure.Failures, cause)
	if command, ok := errors.AsType[*run.CommandError](failure.Err); ok && len(command.Stderr) > 0 {
		report = append(report, "The end of its stderr:\n"...)
		end := command.Stderr[max(0, len(command.Stderr)-shownStderrBytes):]
		lines := bytes.Split(bytes.TrimRight(end, "\r\n"), []byte("\n"))
		for _, line := range lines[max(0, len(lines)-shownStderrLines):] {
			report = fmt.Appendf(report, "  | %s\n", printable(string(bytes.TrimRight(line, "\r"))))
		}
	}
	_, _ = p.Write(report)
}

func (p *progress) Stderr(text []byte) {
	_, _ = p.Write(append(bytes.TrimSuffix(text, []byte("\n")), '\n'))
}

package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/run"
)

const (
	lineInterval = 2 * time.Second
	// How much of a failed task's stderr is shown.
	shownStderrLines = 20
	shownStderrBytes = 4 << 10
)

// progress prints a run: a bar on a terminal, plain lines elsewhere.
type progress struct {
	to io.Writer

	mu  sync.Mutex
	bar *progressbar.ProgressBar
	// committed is -1 until it is known. ran counts the commits of this process.
	committed, ran int
	lastLine       time.Time
}

func newProgress(to io.Writer) *progress {
	return &progress{to: to, committed: -1}
}

// Write prints above the bar.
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
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}

func (p *progress) Standby(job, current string) {
	fmt.Fprintf(p, "Waiting as standby: job %q is held by %q. --takeover replaces it at once.\n", job, current)
}

func (p *progress) Restarting(why string) {
	fmt.Fprintf(p, "Starting again, as --overwrite allows: %s.\n", printable(why))
	p.committed, p.ran = -1, 0
}

func (p *progress) Progress(committed, total int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.committed < 0 {
		p.start(committed, total)
	} else if committed > p.committed {
		p.ran++
	}
	p.committed = committed
	switch {
	case p.bar != nil:
		_ = p.bar.Set(committed)
	case committed == total || time.Since(p.lastLine) >= lineInterval:
		p.lastLine = time.Now()
		fmt.Fprintf(p.to, "%d/%d tasks committed\n", committed, total)
	}
}

func (p *progress) start(committed, total int) {
	if committed > 0 {
		fmt.Fprintf(p.to, "Resuming: %d of %s were committed earlier.\n", committed, count(total, "task"))
	}
	p.lastLine = time.Now()
	if file, ok := p.to.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		p.bar = progressbar.NewOptions(total, progressbar.OptionSetWriter(p.to), progressbar.OptionShowCount(),
			progressbar.OptionSetDescription("committed"), progressbar.OptionFullWidth(), progressbar.OptionClearOnFinish(),
			progressbar.OptionThrottle(50*time.Millisecond), progressbar.OptionSetRenderBlankState(true))
	}
}

func (p *progress) Failed(input string, failure *driver.TaskError) {
	cause := printable(failure.Err.Error())
	if !failure.Final {
		fmt.Fprintf(p, "The task for %q failed on attempt %d (%s), and will be tried again.\n", input, failure.Failures, cause)
		return
	}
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

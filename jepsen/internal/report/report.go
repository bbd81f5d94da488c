// Package report shows a run and its findings as one HTML page that needs no other file.
package report

import (
	"bytes"
	"cmp"
	_ "embed" // For the page.
	"html/template"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/gavel/gavel/jepsen/internal/history"
)

// One bug can break every op of a soak, and the page must still open.
const (
	maxViolations     = 50
	maxViolationRunes = 2000
)

//go:embed report.html.tmpl
var pageSource string

var pageTemplate = template.Must(template.New("report").Funcs(template.FuncMap{
	"count":   func(n int) string { return humanize.Comma(int64(n)) },
	"join":    strings.Join,
	"length":  formatLength,
	"moment":  formatMoment,
	"between": func(start, end time.Duration) string { return formatLength(end - start) },
}).Parse(pageSource))

type page struct {
	history.Run
	Passed       bool
	FailedChecks int
	Length       time.Duration
	Command      string
	// Ops counts the ops by outcome.
	Ops      struct{ Answered, Unknown, NeverSent int }
	Findings []finding
	Timeline timeline
	Outages  outageTables
	Faults   []history.Fault
	Files    []link
}

type finding struct {
	Check, Summary string
	Violations     []string
	Omitted        int
	Picture        string
}

// Write writes dir/report.html. Its verdict is PASSED if there are findings and none has a violation.
// It links to the history and the logs that are in dir by then.
func Write(dir string, h *history.History, findings []history.Finding) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	var text bytes.Buffer
	if err := pageTemplate.Execute(&text, newPage(dir, h, findings)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "report.html"), text.Bytes(), 0o644)
}

func newPage(dir string, h *history.History, findings []history.Finding) *page {
	p := &page{Run: h.Run, Length: h.Run.Healed, Command: "gavel-jepsen check " + shellQuote(dir), Files: links(dir)}
	for _, op := range h.Ops {
		p.Length = max(p.Length, op.End)
		switch outcomeOf(op) {
		case answered:
			p.Ops.Answered++
		case unknown:
			p.Ops.Unknown++
		case neverSent:
			p.Ops.NeverSent++
		}
	}
	// Faults are recorded as they end.
	p.Faults = slices.SortedStableFunc(slices.Values(h.Faults), func(a, b history.Fault) int { return cmp.Compare(a.Start, b.Start) })
	for _, f := range p.Faults {
		p.Length = max(p.Length, f.End)
	}
	for _, f := range findings {
		if len(f.Violations) > 0 {
			// Failures come first.
			p.Findings = slices.Insert(p.Findings, p.FailedChecks, newFinding(f))
			p.FailedChecks++
		} else {
			p.Findings = append(p.Findings, newFinding(f))
		}
	}
	p.Passed = len(findings) > 0 && p.FailedChecks == 0
	outages := h.Outages()
	p.Timeline = newTimeline(h.Ops, p.Faults, outages, h.Run.Healed, p.Length)
	p.Outages = newOutageTables(outages, p.Faults)
	return p
}

func newFinding(f history.Finding) finding {
	shown := finding{Check: f.Check, Summary: f.Summary, Picture: pictureFrame(f.Picture), Omitted: max(0, len(f.Violations)-maxViolations)}
	for _, violation := range f.Violations[:len(f.Violations)-shown.Omitted] {
		shown.Violations = append(shown.Violations, shorten(violation, maxViolationRunes))
	}
	return shown
}

type outcome int

const (
	answered outcome = iota
	unknown
	neverSent
	outcomes
)

func outcomeOf(op history.Op) outcome {
	switch {
	case op.Result != nil:
		return answered
	case op.NeverSent:
		return neverSent
	}
	return unknown
}

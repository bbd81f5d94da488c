package suite

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/gavel/gavel/jepsen/internal/check"
	"github.com/gavel/gavel/jepsen/internal/history"
	"github.com/gavel/gavel/jepsen/internal/report"
)

// Check judges the history in a directory, prints each check's result, and writes report.html beside it.
func Check(ctx context.Context, dir string, timeout time.Duration, out io.Writer) (passed bool, err error) {
	return judge(ctx, dir, timeout, out, false)
}

func judge(ctx context.Context, dir string, timeout time.Duration, out io.Writer, simulated bool) (passed bool, err error) {
	h, err := history.Read(filepath.Join(dir, historyFile))
	if err != nil {
		return false, err
	}
	findings := check.All(ctx, h, timeout)
	if slices.ContainsFunc(h.Run.Workloads, func(name string) bool { return name == runWorkload || name == driversWorkload || name == S3Workload }) {
		findings = append(findings, check.Outputs(h))
	}
	if simulated {
		findings = slices.DeleteFunc(findings, func(f history.Finding) bool { return f.Check == check.EnoughTraffic })
	}
	passed = true
	for _, finding := range findings {
		verdict := "ok"
		if len(finding.Violations) > 0 {
			verdict, passed = "FAIL", false
		}
		fmt.Fprintf(out, "%-4s  %s: %s\n", verdict, finding.Check, finding.Summary)
		for _, violation := range finding.Violations {
			fmt.Fprintf(out, "        %.1000q\n", violation)
		}
	}
	if passed && simulated {
		return true, nil
	}
	return passed, report.Write(dir, h, findings)
}

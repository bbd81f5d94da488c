package driver

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

const (
	reportInterval = 500 * time.Millisecond
	// shortWait is how long a stage must have waited before the wait is reported.
	shortWait = 2 * time.Second
)

// reporter sends the servers what they show in the job's history and status. Only the end of the job waits for it, and its
// errors never fail the job.
type reporter struct {
	job *Job
	// sending guards the next two fields. It is held across a call to the servers, so it is a channel: a goroutine that
	// waits for a mutex would stop the clock of testing/synctest.
	sending    chan struct{}
	sequence   uint64
	unanswered *gavelv1.ReportJobRequest

	mu       sync.Mutex
	failures []*gavelv1.AttemptFailure
	notes    []string
	output   string
	// waits has each stage's wait, and told is the wait that was last sent to the servers.
	waits map[string]wait
	told  wait
	// stageFailure is the error of the stage that ended last.
	stageFailure string
}

// wait is what holds up a stage.
type wait struct {
	text  string
	since time.Time
}

func newReporter(j *Job) *reporter {
	return &reporter{job: j, sending: make(chan struct{}, 1), waits: map[string]wait{}}
}

// Note adds a line to the job's history, for people. It returns at once. The middle of a long text is left out.
func (j *Job) Note(text string) {
	r := j.reporter
	r.mu.Lock()
	defer r.mu.Unlock()
	r.notes = appendKeepingLast(r.notes, shorten(text))
}

func appendKeepingLast[T any](items []T, item T) []T {
	return append(items[max(0, len(items)+1-fsm.MaxReportItems/2):], item)
}

// shorten keeps a little of the start, and mostly the end, where an error's cause tends to be.
func shorten(text string) string {
	const gap, startBytes = " … ", 256
	if text = strings.ToValidUTF8(strings.TrimSpace(text), "\uFFFD"); len(text) > fsm.MaxReportBytes {
		text = text[:startBytes] + gap + text[len(text)-(fsm.MaxReportBytes-startBytes-len(gap)):]
	}
	return strings.ToValidUTF8(text, "")
}

// withDetail adds what an error has beyond its message, such as a command's standard error.
func withDetail(err error) string {
	if detailed, ok := errors.AsType[interface {
		error
		Detail() string
	}](err); ok {
		return err.Error() + "\n" + detailed.Detail()
	}
	return err.Error()
}

func (r *reporter) attemptFailed(stage *Stage, a Attempt, host string, err error) {
	failure := &gavelv1.AttemptFailure{
		Stage: stage.Name, Partition: int32(a.Partition), Attempt: a.message(), Host: host,
		Input: shorten(stage.inputOf(a.Partition)), Error: shorten(withDetail(err)),
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures = appendKeepingLast(r.failures, failure)
}

func (r *reporter) setOutput(output string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.output = shorten(output)
}

// setWait records what holds up a stage. The zero wait clears it.
func (r *reporter) setWait(stage string, w wait) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waits[stage] = w; w.text == "" {
		delete(r.waits, stage)
	}
}

// stageEnded remembers the stage's error, to report as the run's failure if the driver then gives up the job.
func (r *reporter) stageEnded(stage *Stage, err error) {
	r.setWait(stage.Name, wait{})
	var text string
	if failure, ok := errors.AsType[*TaskError](err); ok && stage.input != nil && len(stage.Sources) == 0 {
		text = fmt.Sprintf("the task for %s failed: %s", stage.inputOf(failure.Attempt.Partition), withDetail(failure.Err))
	} else if errors.Is(err, context.Canceled) {
		text = "the driver was told to stop"
	} else if err != nil {
		text = withDetail(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stageFailure = shorten(text)
}

func (r *reporter) keepSending() error {
	for {
		if err := sleep(r.job.ctx, reportInterval); err != nil {
			return err
		}
		r.send(r.job.ctx, false)
	}
}

// send returns once the servers have everything that there is to report, or the context has ended.
func (r *reporter) send(ctx context.Context, givingUp bool) {
	select {
	case r.sending <- struct{}{}:
		defer func() { <-r.sending }()
	case <-ctx.Done():
		return
	}
	if r.job.hasSecondLevel && r.deliver(ctx) {
		r.unanswered = r.next(givingUp)
		r.deliver(ctx)
	}
}

func (r *reporter) deliver(ctx context.Context) (answered bool) {
	if r.unanswered == nil {
		return true
	}
	if _, err := r.job.client.ReportJob(ctx, r.unanswered); protocol.Refusal(err) != nil {
		r.job.logger.Debug("the job's report was refused", "error", err)
	} else if err != nil {
		return false
	}
	r.unanswered = nil
	return true
}

// next builds the next report, or gives nil if nothing has changed.
func (r *reporter) next(givingUp bool) *gavelv1.ReportJobRequest {
	r.mu.Lock()
	defer r.mu.Unlock()
	report := &gavelv1.ReportJobRequest{Job: r.job.name, Epoch: r.job.epoch, Failures: r.failures, Notes: r.notes, Output: r.output}
	r.failures, r.notes, r.output = nil, nil, ""
	var longest wait
	for _, w := range r.waits {
		if time.Since(w.since) >= shortWait && (longest.text == "" || w.since.Before(longest.since)) {
			longest = w
		}
	}
	if longest != r.told {
		r.told, report.Wait = longest, &gavelv1.JobWait{Text: shorten(longest.text)}
		if longest.text != "" {
			report.Wait.Waited = durationpb.New(time.Since(longest.since))
		}
	}
	if givingUp {
		report.Failure, r.stageFailure = r.stageFailure, ""
	}
	if len(report.Failures)+len(report.Notes) == 0 && report.Output == "" && report.Wait == nil && report.Failure == "" {
		return nil
	}
	r.sequence++
	report.Sequence = r.sequence
	return report
}

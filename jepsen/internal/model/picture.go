package model

import (
	"cmp"
	"fmt"
	"html"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"
	"google.golang.org/protobuf/proto"

	"github.com/gavel/gavel/jepsen/internal/history"
)

// separateRows gives each client a row of the picture, and each unknown call its own, since that lasts to the end.
func separateRows(operations []porcupine.Operation) {
	rows := 0
	for _, operation := range operations {
		rows = max(rows, operation.ClientId+1)
	}
	for i, operation := range operations {
		if operation.Output == nil {
			operations[i].ClientId = rows
			rows++
		}
	}
}

func describeOperation(operation, output any) string {
	if operation == (end{}) {
		return "the end"
	} else if epoch, ok := operation.(attendance); ok {
		return fmt.Sprintf("epoch %d attends", epoch)
	}
	reply, _ := output.(proto.Message)
	return history.Describe(operation.(*input).request, reply)
}

func describeOrigin(metadata any) string {
	op, ok := metadata.(*history.Op)
	if !ok {
		return ""
	}
	return html.EscapeString(fmt.Sprintf("through s%d, from %v to %v %s", op.Server+1, op.Start, op.End, op.Failure))
}

// String is HTML, a line for each thing that the state holds.
func (s state) String() string {
	lines := []string{"no job"}
	if j := s.job; j.exists() {
		lines[0] = fmt.Sprintf("job: driver %s, epoch %s, run %s, %v", j.driver, number(j.epoch), number(j.runID), j.lease)
		if j.grace.runs {
			lines[0] += fmt.Sprintf(", grace %v", j.grace.timer)
		}
		if j.finished() {
			lines[0] += ", " + j.outcome.String()
		}
	}
	lines = slices.Concat(lines,
		describe(s.retired, func(driver string, _ bool) string { return "retired: " + driver }),
		describe(s.stages, func(name string, st stage) string {
			return fmt.Sprintf("stage %s: %v, %+v, started by %v, reset by %v", name, st.state, st.shape, st.started, st.resetAt)
		}),
		describe(s.slots, func(at place, slot slot) string {
			how := "held"
			if slot.committed {
				how = "committed"
			}
			return fmt.Sprintf("%s[%d]: %s by %v, token %s %s", at.stage, at.partition, how, slot.attempt, number(slot.token), slot.host)
		}),
		describe(s.failed, func(t task, f failure) string {
			return fmt.Sprintf("%s[%d]: %v failed %+v", t.stage, t.partition, t.attempt, f)
		}),
		describe(s.counted, func(r reading, _ bool) string {
			return fmt.Sprintf("counted: attempt %d of %s", r.stageAttempt, r.stage)
		}),
		describe(s.countsFrom, func(stage string, n int32) string { return fmt.Sprintf("attempts of %s count from %d", stage, n) }),
		describe(s.hosts, func(name string, h host) string {
			line := fmt.Sprintf("host %s: %v, generation %d", name, s.hostState(name), h.departures+1)
			if s.hostState(name) == decommissioning {
				line += fmt.Sprintf(", drain %s since %v, %+v", number(h.drain.id), h.drain.start, h.drain.ofDriver)
			}
			return line
		}),
		describe(s.notices, func(from source, n notice) string {
			return fmt.Sprintf("notice for %s from %s: %s, %v", from.host, from.name, cmp.Or(n.id, "no id"), n.timer)
		}),
		describe(s.exclusions, func(of scope, e exclusion) string {
			return fmt.Sprintf("exclusion of %s %s for %s: %v", of.host, of.executor, cmp.Or(of.job, "every job"), e.timer)
		}),
		describe(s.withdrawn, func(n noticeID, _ bool) string {
			return fmt.Sprintf("withdrawn for %s from %s: %s", n.host, n.name, n.id)
		}),
	)
	return strings.ReplaceAll(html.EscapeString(strings.Join(lines, "\n")), "\n", "<br>")
}

func describe[K, V comparable](t table[K, V], line func(K, V) string) (lines []string) {
	for key, value := range t {
		lines = append(lines, line(key, value))
	}
	slices.Sort(lines)
	return lines
}

func number(n uint64) string {
	if n == 0 {
		return "unseen"
	}
	return fmt.Sprint(n)
}

func (t timer) String() string {
	if t.timeout == forever {
		return fmt.Sprintf("for good from %v", t.start)
	}
	return fmt.Sprintf("for %v from %v", t.timeout, t.start)
}

func (s span) String() string {
	if s.from != s.to {
		return "an unseen date"
	}
	return s.from.timestamp().AsTime().Format(time.RFC3339Nano)
}

func (a start) String() string   { return fmt.Sprintf("%d.%d", a.epoch, a.stageAttempt) }
func (a attempt) String() string { return fmt.Sprintf("%v.%d", a.start, a.number) }

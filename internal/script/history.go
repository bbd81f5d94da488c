package script

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// historyRequest gives nil unless the step is about a history.
func (s *Script) historyRequest(w words) proto.Message {
	switch {
	case w.at(0) == "events" && w.at(1) != "" && !w.has("job"):
		return &gavelv1.GetHistoryRequest{Host: w.at(1)}
	case w.at(0) == "events":
		return &gavelv1.GetHistoryRequest{Job: s.job(w)}
	case w.at(0) != "report":
		return nil
	}
	report := &gavelv1.ReportJobRequest{Job: s.job(w), Epoch: s.epoch(w), Sequence: uint64(number(w.at(1)))}
	if w.has("note") {
		report.Notes = []string{"scripted"}
	}
	if w.has("failed") {
		report.Failures = []*gavelv1.AttemptFailure{{Stage: "s"}}
	}
	if w.has("gave-up") {
		report.Failure = "scripted"
	}
	return report
}

func (s *Script) describeEvents(of string, events []*gavelv1.Event) string {
	var items []string
	for _, event := range events {
		if event.GetSequence() <= s.lastEvents[of] {
			continue
		}
		item := strings.TrimPrefix(event.GetKind().String(), "EVENT_KIND_")
		if event.GetCount() > 0 {
			item += fmt.Sprint(":", event.GetCount())
		}
		if event.GetMessage() == "" {
			item += "(with no message)"
		}
		items, s.lastEvents[of] = append(items, item), event.GetSequence()
	}
	return list(items)
}

package notice

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	azureVersion = "api-version=2020-07-01"
	// azureFirstTimeout allows for the first request for events, which switches them on and may take two minutes.
	azureFirstTimeout = 130 * time.Second
	// azureTime is RFC 1123, whose day may have one digit.
	azureTime = "Mon, 2 Jan 2006 15:04:05 GMT"
)

// Azure watches the Scheduled Events that name this VM, and reports the earliest. It never approves one, as that would
// start it for the other VMs it names too.
func (c Cloud) Azure() (Source, error) {
	metadata, err := c.metadataService(http.Header{"Metadata": {"true"}})
	if err != nil {
		return Source{}, err
	}
	return c.source("azure", time.Second, (&azure{metadata: metadata}).readEarliest), nil
}

type azure struct {
	metadata service
	name     string
	answered bool
}

type azureEvent struct {
	EventID     string `json:"EventId"`
	EventType   string
	EventStatus string
	Resources   []string
	NotBefore   string
}

func (a *azure) readEarliest(ctx context.Context) (*warning, error) {
	if err := a.learnName(ctx); err != nil {
		return nil, err
	}
	events, err := a.readEvents(ctx)
	if err != nil {
		return nil, err
	}
	// Ties go by ID, so that the notice does not change with the order of the list.
	slices.SortFunc(events, func(x, y azureEvent) int { return strings.Compare(x.EventID, y.EventID) })
	var (
		earliest *azureEvent
		deadline time.Time
		unclear  error
	)
	for _, event := range events {
		start, loss, err := event.lossOf(a.name)
		unclear = errors.Join(unclear, err)
		if loss && (earliest == nil || start.Before(deadline)) {
			earliest, deadline = &event, start
		}
	}
	if earliest == nil {
		return nil, unclear
	}
	when := "started"
	if !deadline.IsZero() {
		when = deadline.Format(time.RFC3339)
	}
	return &warning{id: fmt.Sprintf("%.64s/%s", earliest.EventID, when), reason: "Azure scheduled event: " + earliest.EventType, date: deadline}, nil
}

// learnName asks for the VM's name in Azure, which need not be its host name.
func (a *azure) learnName(ctx context.Context) error {
	if a.name != "" {
		return nil
	}
	name, err := a.metadata.call(ctx, http.MethodGet, "metadata/instance/compute/name", azureVersion+"&format=text")
	if err != nil {
		return err
	}
	if !isWord(name) {
		return fmt.Errorf("the name that Azure sent, %.100q, is not a VM's", name)
	}
	a.name = name
	return nil
}

func (a *azure) readEvents(ctx context.Context) ([]azureEvent, error) {
	metadata := a.metadata
	if !a.answered {
		metadata.timeout = azureFirstTimeout
	}
	body, err := metadata.call(ctx, http.MethodGet, "metadata/scheduledevents", azureVersion)
	if err != nil {
		return nil, err
	}
	a.answered = true
	var document struct{ Events []azureEvent }
	if json.Unmarshal([]byte(body), &document) != nil || document.Events == nil {
		return nil, fmt.Errorf("what Azure sent, %.100q, is not a list of events", body)
	}
	return document.Events, nil
}

// lossOf says whether the event takes a VM away, and when. The time is zero once the event has started.
func (e azureEvent) lossOf(vm string) (start time.Time, loss bool, err error) {
	if e.Resources == nil {
		return start, false, fmt.Errorf("the Azure event %.64q has no Resources", e.EventID)
	}
	if !slices.ContainsFunc(e.Resources, func(name string) bool { return strings.EqualFold(name, vm) }) {
		return start, false, nil
	}
	switch e.EventType {
	case "Freeze":
		return start, false, nil
	case "Reboot", "Redeploy", "Preempt", "Terminate":
	default:
		return start, false, fmt.Errorf("the Azure event %.64q has the unknown type %.64q", e.EventID, e.EventType)
	}
	if e.EventStatus == "Started" || (e.NotBefore == "" && e.EventStatus != "Scheduled") {
		return start, true, nil
	}
	if start, err = time.Parse(azureTime, e.NotBefore); err != nil {
		return start, false, fmt.Errorf("the Azure event %.64q has %.64q for a time", e.EventID, e.NotBefore)
	}
	return start, true, nil
}

package notice

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

const (
	ec2TokenHeader     = "X-aws-ec2-metadata-token"
	ec2TokenLifeHeader = "X-aws-ec2-metadata-token-ttl-seconds"
	ec2Time            = "2 Jan 2006 15:04:05 GMT"
)

// EC2 watches for a Spot interruption, for Auto Scaling taking the instance away, and for scheduled maintenance. It uses IMDSv2.
func (c Cloud) EC2() (Source, error) {
	metadata, err := c.metadataService(nil)
	if err != nil {
		return Source{}, err
	}
	e := &ec2{metadata: metadata}
	items := []item{e.readSpot, e.readAutoScaling, e.readMaintenance}
	if c.Rebalance {
		items = append(items, e.readRebalance)
	}
	return c.source("ec2", 2*time.Second, items...), nil
}

type ec2 struct {
	metadata service
	// token is nil until one is needed. Two items may be read at once, and neither waits for the other.
	token atomic.Pointer[string]
}

func (e *ec2) readSpot(ctx context.Context) (*warning, error) {
	body, found, err := e.get(ctx, "spot/instance-action")
	if err != nil || !found {
		return nil, err
	}
	var spot struct {
		Action string
		Time   time.Time
	}
	if json.Unmarshal([]byte(body), &spot) != nil || spot.Action == "" || spot.Time.IsZero() {
		return nil, fmt.Errorf("EC2 sent %.100q, which is not a Spot action with a time", body)
	}
	w := &warning{id: "spot/" + spot.Time.UTC().Format(time.RFC3339), reason: fmt.Sprintf("EC2 Spot interruption: %.32s", spot.Action)}
	if spot.Action != "hibernate" { // Hibernation begins at once, whatever the time says.
		w.date = spot.Time
	}
	return w, nil
}

func (e *ec2) readAutoScaling(ctx context.Context) (*warning, error) {
	state, found, err := e.get(ctx, "autoscaling/target-lifecycle-state")
	if err != nil || !found {
		return nil, err
	}
	switch state {
	case "InService", "Standby", "Detached", "Warmed:Running":
		return nil, nil
	case "Terminated", "Warmed:Terminated", "Warmed:Stopped", "Warmed:Hibernated":
		return &warning{id: thisBoot("autoscaling/" + state), reason: "EC2 Auto Scaling: " + state, timeout: DefaultTimeout}, nil
	}
	return nil, fmt.Errorf("EC2 sent %.100q, which is not a known Auto Scaling state", state)
}

// readMaintenance takes every kind of event, since each may stop or reboot the instance.
func (e *ec2) readMaintenance(ctx context.Context) (soonest *warning, _ error) {
	body, found, err := e.get(ctx, "events/maintenance/scheduled")
	if err != nil || !found {
		return nil, err
	}
	var events []struct{ EventID, Code, State, NotBefore string }
	if json.Unmarshal([]byte(body), &events) != nil {
		return nil, fmt.Errorf("EC2 sent %.100q, which is not a list of scheduled events", body)
	}
	for _, event := range events {
		if slices.Contains([]string{"completed", "canceled", "cancelled"}, strings.ToLower(event.State)) {
			continue
		}
		date, err := time.Parse(ec2Time, event.NotBefore)
		if err != nil {
			return nil, fmt.Errorf("the EC2 event %.64q has %.64q for a time", event.EventID, event.NotBefore)
		}
		if soonest == nil || date.Before(soonest.date) {
			soonest = &warning{id: "maintenance/" + date.Format(time.RFC3339), reason: fmt.Sprintf("EC2 scheduled event: %.32s", event.Code), date: date}
		}
	}
	return soonest, nil
}

func (e *ec2) readRebalance(ctx context.Context) (*warning, error) {
	body, found, err := e.get(ctx, "events/recommendations/rebalance")
	if err != nil || !found {
		return nil, err
	}
	var advice struct{ NoticeTime time.Time }
	if json.Unmarshal([]byte(body), &advice) != nil || advice.NoticeTime.IsZero() {
		return nil, fmt.Errorf("EC2 sent %.100q, which is not a rebalance recommendation with a time", body)
	}
	return &warning{id: "rebalance/" + advice.NoticeTime.UTC().Format(time.RFC3339), reason: "EC2 rebalance recommendation", timeout: DefaultTimeout}, nil
}

// get reads an item, and renews the token once if it is refused.
func (e *ec2) get(ctx context.Context, item string) (body string, found bool, err error) {
	for range 2 {
		token := e.token.Load()
		if token == nil {
			token = new(string)
			if *token, err = e.newToken(ctx); err != nil {
				return "", false, err
			}
			e.token.Store(token)
		}
		metadata := e.metadata
		metadata.header = http.Header{ec2TokenHeader: {*token}}
		body, err = metadata.call(ctx, http.MethodGet, "latest/meta-data/"+item, "")
		if !errors.Is(err, statusError(http.StatusUnauthorized)) {
			break
		}
		e.token.CompareAndSwap(token, nil)
	}
	if errors.Is(err, statusError(http.StatusNotFound)) {
		return "", false, nil
	}
	return body, err == nil, err
}

// newToken must succeed even where tokens are optional. It shows that this is EC2, so that a 404 can be trusted to mean
// that there is no warning.
func (e *ec2) newToken(ctx context.Context) (string, error) {
	metadata := e.metadata
	metadata.header = http.Header{ec2TokenLifeHeader: {"21600"}}
	token, err := metadata.call(ctx, http.MethodPut, "latest/api/token", "")
	if err != nil {
		return "", err
	}
	if !isWord(token) {
		return "", errors.New("what EC2 sent is not a metadata token")
	}
	return token, nil
}

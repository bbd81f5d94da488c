package notice

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"
)

const (
	ec2TokenHeader     = "X-aws-ec2-metadata-token"
	ec2TokenLifeHeader = "X-aws-ec2-metadata-token-ttl-seconds"
)

// EC2 watches for a Spot interruption, and for Auto Scaling taking the instance away. It uses IMDSv2. An empty baseURL
// means the real metadata service.
func EC2(baseURL string) (Source, error) {
	metadata, err := metadataService(baseURL, nil)
	if err != nil {
		return Source{}, err
	}
	return Source{Name: "ec2", Interval: 2 * time.Second, Poll: (&ec2{metadata: metadata}).poll}, nil
}

type ec2 struct {
	metadata service
	token    string
	// spot is the last clear answer about Spot. It outlasts a failed request, or Auto Scaling's hour would replace its
	// two minutes.
	spot *spotAction
}

type spotAction struct {
	Action string    `json:"action"`
	Time   time.Time `json:"time"`
}

func (e *ec2) poll(ctx context.Context) (*Notice, error) {
	spotErr := e.readSpot(ctx)
	if e.spot != nil {
		return e.spot.notice(), nil
	}
	if spotErr != nil && e.token == "" {
		return nil, spotErr // The second request would fail for want of a token too.
	}
	notice, err := e.readAutoScaling(ctx)
	if notice != nil {
		return notice, nil
	}
	return nil, errors.Join(spotErr, err)
}

func (e *ec2) readSpot(ctx context.Context) error {
	body, found, err := e.get(ctx, "spot/instance-action")
	if err != nil {
		return err
	}
	if !found {
		e.spot = nil
		return nil
	}
	var spot spotAction
	if json.Unmarshal([]byte(body), &spot) != nil || spot.Action == "" || spot.Time.IsZero() {
		return fmt.Errorf("EC2 sent %.100q, which is not a Spot action with a time", body)
	}
	e.spot = &spot
	return nil
}

func (s spotAction) notice() *Notice {
	notice := &Notice{
		ID:      "spot/" + s.Time.UTC().Format(time.RFC3339),
		Reason:  fmt.Sprintf("EC2 Spot interruption: %.32s", s.Action),
		Timeout: timeLeft(s.Time),
	}
	if s.Action == "hibernate" {
		notice.Timeout = 0 // It begins at once, whatever the time says.
	}
	return notice
}

func (e *ec2) readAutoScaling(ctx context.Context) (*Notice, error) {
	state, found, err := e.get(ctx, "autoscaling/target-lifecycle-state")
	if err != nil || !found {
		return nil, err
	}
	switch state {
	case "InService", "Standby", "Detached", "Warmed:Running":
		return nil, nil
	case "Terminated", "Warmed:Terminated", "Warmed:Stopped", "Warmed:Hibernated":
		return &Notice{ID: thisBoot("autoscaling/" + state), Reason: "EC2 Auto Scaling: " + state, Timeout: DefaultTimeout}, nil
	}
	return nil, fmt.Errorf("EC2 sent %.100q, which is not a known Auto Scaling state", state)
}

// get reads an item, and renews the token once if it is refused.
func (e *ec2) get(ctx context.Context, item string) (body string, found bool, err error) {
	for range 2 {
		if e.token == "" {
			if e.token, err = e.newToken(ctx); err != nil {
				return "", false, err
			}
		}
		metadata := e.metadata
		metadata.header = http.Header{ec2TokenHeader: {e.token}}
		body, err = metadata.call(ctx, http.MethodGet, "latest/meta-data/"+item, "")
		if !errors.Is(err, statusError(http.StatusUnauthorized)) {
			break
		}
		e.token = ""
	}
	if errors.Is(err, statusError(http.StatusNotFound)) {
		return "", false, nil
	}
	return body, err == nil, err
}

// newToken must succeed even where tokens are optional. It shows that this is EC2, so that a 404 means something.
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

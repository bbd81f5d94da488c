package notice

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

// gceTimeout is how long a preempted machine has to shut down. The metadata does not say since when.
const gceTimeout = 30 * time.Second

// GCE watches for Compute Engine preempting the instance. An empty baseURL means the real metadata service.
func GCE(baseURL string) (Source, error) {
	metadata, err := metadataService(baseURL, http.Header{"Metadata-Flavor": {"Google"}})
	if err != nil {
		return Source{}, err
	}
	poll := func(ctx context.Context) (*Notice, error) {
		preempted, err := metadata.call(ctx, http.MethodGet, "computeMetadata/v1/instance/preempted", "")
		switch {
		case err != nil:
			return nil, err
		case preempted == "FALSE":
			return nil, nil
		case preempted == "TRUE":
			return &Notice{ID: thisBoot("preempted"), Reason: "GCE preemption", Timeout: gceTimeout}, nil
		}
		return nil, fmt.Errorf("GCE sent %.100q, which is neither TRUE nor FALSE", preempted)
	}
	return Source{Name: "gce", Interval: time.Second, Poll: poll}, nil
}

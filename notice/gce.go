package notice

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
)

// gceMaintenanceTimeout is how long ahead GCE usually announces that it will stop a machine. The metadata has no time.
const gceMaintenanceTimeout = time.Hour

// GCE watches for Compute Engine preempting the instance, or stopping it for maintenance of its host.
func (c Cloud) GCE() (Source, error) {
	metadata, err := c.metadataService(http.Header{"Metadata-Flavor": {"Google"}})
	if err != nil {
		return Source{}, err
	}
	g := gce{metadata, cmp.Or(c.PreemptionTimeout, DefaultPreemptionTimeout)}
	return c.source("gce", time.Second, g.readPreemption, g.readMaintenance), nil
}

type gce struct {
	metadata          service
	preemptionTimeout time.Duration
}

func (g gce) readPreemption(ctx context.Context) (*warning, error) {
	preempted, err := g.metadata.call(ctx, http.MethodGet, "computeMetadata/v1/instance/preempted", "")
	switch {
	case err != nil || preempted == "FALSE":
		return nil, err
	case preempted == "TRUE":
		return &warning{id: thisBoot("preempted"), reason: "GCE preemption", timeout: g.preemptionTimeout}, nil
	}
	return nil, fmt.Errorf("GCE sent %.100q, which is neither TRUE nor FALSE", preempted)
}

func (g gce) readMaintenance(ctx context.Context) (*warning, error) {
	event, err := g.metadata.call(ctx, http.MethodGet, "computeMetadata/v1/instance/maintenance-event", "")
	switch {
	case errors.Is(err, statusError(http.StatusNotFound)):
		return nil, nil
	case err != nil || event == "NONE" || event == "MIGRATE_ON_HOST_MAINTENANCE": // A live migration keeps everything running.
		return nil, err
	case event == "TERMINATE_ON_HOST_MAINTENANCE":
		return &warning{id: thisBoot("maintenance"), reason: "GCE host maintenance", timeout: gceMaintenanceTimeout}, nil
	}
	return nil, fmt.Errorf("GCE sent %.100q, which is not a known maintenance event", event)
}

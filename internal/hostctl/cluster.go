// Package hostctl is what the host commands do: change many hosts in one step, wait for them to go, and keep their
// notices in line with YARN's.
package hostctl

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

// Cluster carries out the host commands. Its methods take hosts' names in the form of protocol.HostName.
type Cluster struct {
	Client *client.Client
	// Patience bounds the wait for one answer, and never the wait for a drain.
	Patience time.Duration
}

// List gives every host, as a job sees it if one is named.
func (c Cluster) List(ctx context.Context, job string) (*gavelv1.ListHostsResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Patience)
	defer cancel()
	return c.Client.ListAllHosts(ctx, &gavelv1.ListHostsRequest{Job: job})
}

func byName(list *gavelv1.ListHostsResponse) map[string]*gavelv1.Host {
	hosts := make(map[string]*gavelv1.Host, len(list.GetHosts()))
	for _, host := range list.GetHosts() {
		hosts[host.GetHost()] = host
	}
	return hosts
}

// hostRequest is a call that changes one host, and answers with it.
type hostRequest interface {
	proto.Message
	GetHost() string
}

// send makes the requests in one log entry, or none if any is malformed. The cluster can still refuse some, so it may
// return both hosts and an error.
func (c Cluster) send(ctx context.Context, requests []hostRequest) (hosts []*gavelv1.Host, _ error) {
	batch := &gavelv1.BatchRequest{}
	for _, request := range requests {
		call := protocol.NewCall(request)
		if err := fsm.Validate(call); err != nil {
			return nil, fmt.Errorf("host %.100q: %w", request.GetHost(), err)
		}
		batch.Calls = append(batch.Calls, call)
	}
	ctx, cancel := context.WithTimeout(ctx, c.Patience)
	defer cancel()
	response, err := c.Client.Batch(ctx, batch)
	if err != nil {
		return nil, err
	}
	var refusals []error
	for i, result := range response.GetResults() {
		if answer, ok := protocol.Unwrap(result).(interface{ GetHost() *gavelv1.Host }); ok {
			hosts = append(hosts, answer.GetHost())
		} else {
			refusals = append(refusals, fmt.Errorf("host %q: %w", requests[i].GetHost(), result.GetError()))
		}
	}
	return hosts, errors.Join(refusals...)
}

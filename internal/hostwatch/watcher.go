// Package hostwatch follows a few hosts, at a cost that does not grow with the number of other hosts.
package hostwatch

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/fsm"
)

// Watcher is for one goroutine. Its calls keep retrying through any outage of the cluster.
type Watcher struct {
	client *client.Client
	// names is empty if there are too many for a request. The changes of every host are then read.
	names []string
	// firstRelease is set once a server has refused the filters of ListHosts, as a server of the first release does.
	firstRelease bool

	revision uint64
	hosts    map[string]*gavelv1.Host
}

// New takes names in the form of protocol.HostName.
func New(c *client.Client, names ...string) *Watcher {
	if len(names) > fsm.MaxNamedHosts {
		names = nil
	}
	return &Watcher{client: c, names: names}
}

// Next gives the hosts by name, once one has changed or the wait is over. The first call does not wait. The map may have
// other hosts too, lacks what their drains wait for, and is valid until the next call.
func (w *Watcher) Next(ctx context.Context, wait time.Duration) (map[string]*gavelv1.Host, error) {
	request := &gavelv1.ListHostsRequest{Hosts: w.names, OwnWaitOnly: true, AfterRevision: w.revision}
	if w.hosts != nil {
		request.Wait = durationpb.New(wait)
	}
	list, err := w.list(ctx, request)
	if err != nil {
		return nil, err
	}
	if w.revision = list.GetRevision(); list.GetComplete() {
		w.hosts = map[string]*gavelv1.Host{}
	}
	for _, host := range list.GetHosts() {
		w.hosts[host.GetHost()] = host
	}
	return w.hosts, nil
}

// Draining gives the named hosts that are draining, with the jobs that each waits for. It takes up to fsm.MaxNamedHosts
// names. Callers must poll it, since a change in those jobs wakes no watcher.
func (w *Watcher) Draining(ctx context.Context, names []string) ([]*gavelv1.Host, error) {
	list, err := w.list(ctx, &gavelv1.ListHostsRequest{Hosts: names})
	return slices.DeleteFunc(list.GetHosts(), func(host *gavelv1.Host) bool {
		return host.GetState() != gavelv1.HostState_HOST_STATE_DECOMMISSIONING || !slices.Contains(names, host.GetHost())
	}), err
}

// list asks for every host if the server refuses the filters, since clients may be upgraded before servers.
func (w *Watcher) list(ctx context.Context, request *gavelv1.ListHostsRequest) (*gavelv1.ListHostsResponse, error) {
	if !w.firstRelease {
		list, err := w.client.ListAllHosts(ctx, request)
		if w.firstRelease = client.Reason(err) == gavelv1.ErrorReason_ERROR_REASON_BAD_REQUEST; !w.firstRelease {
			return list, err
		}
	}
	request.Hosts, request.OwnWaitOnly = nil, false
	return w.client.ListAllHosts(ctx, request)
}

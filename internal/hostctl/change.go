package hostctl

import (
	"context"
	"crypto/rand"
	"fmt"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
)

// Outcome is what a change did. It is valid even if an error comes with it, since the cluster may refuse only some hosts.
type Outcome struct {
	// Hosts are as the change left them.
	Hosts []*gavelv1.Host
	// Unknown are the names that the cluster had never heard of, which may be typing mistakes.
	Unknown []string
	// Matches describes each name that is an alias, and the host that it was taken for.
	Matches []string
	// Skipped describes the entries of a sync's list that it could not use.
	Skipped []string
}

// Decommission gives each host a copy of a notice, under a new id.
func (c Cluster) Decommission(ctx context.Context, names []string, notice *gavelv1.DecommissionHostRequest) (Outcome, error) {
	id := rand.Text()
	return c.change(ctx, names, "", addUnknown, func(name string) hostRequest {
		r := proto.CloneOf(notice)
		r.Host, r.NoticeId = name, id
		return r
	})
}

// Recommission withdraws one source's notices or, given none, all.
func (c Cluster) Recommission(ctx context.Context, names []string, source string) (Outcome, error) {
	return c.change(ctx, names, "", skipUnknown, func(name string) hostRequest {
		return &gavelv1.RecommissionHostRequest{Host: name, Source: source}
	})
}

// Exclude adds a copy of a bar to each host.
func (c Cluster) Exclude(ctx context.Context, names []string, bar *gavelv1.ExcludeHostRequest) (Outcome, error) {
	return c.change(ctx, names, bar.GetJob(), addUnknown, func(name string) hostRequest {
		r := proto.CloneOf(bar)
		r.Host = name
		return r
	})
}

// Include lifts each host's bar that has this job and executor.
func (c Cluster) Include(ctx context.Context, names []string, job, executor string) (Outcome, error) {
	return c.change(ctx, names, job, skipUnknown, func(name string) hostRequest {
		return &gavelv1.IncludeHostRequest{Host: name, Job: job, Executor: executor}
	})
}

// Any call that names a host adds it to the cluster's list, until it ages out. An unknown host has no notice or bar to
// remove, so Recommission and Include skip it, and a mistyped name is not added.
const addUnknown, skipUnknown = true, false

func (c Cluster) change(ctx context.Context, names []string, job string, add bool, request func(name string) hostRequest) (outcome Outcome, _ error) {
	if len(names) > fsm.MaxBatchCalls {
		return outcome, fmt.Errorf("there are %d hosts, and one step takes up to %d", len(names), fsm.MaxBatchCalls)
	}
	list, err := c.List(ctx, job) // A wrong job then fails once, and not for each host.
	if err != nil {
		return outcome, err
	}
	known := newDirectory(list, "")
	var requests []hostRequest
	for _, name := range known.resolveAll(names) {
		if known.byName[name] == nil {
			outcome.Unknown = append(outcome.Unknown, name)
		}
		if known.byName[name] != nil || add {
			requests = append(requests, request(name))
		}
	}
	outcome.Matches = known.describeMatches(requests)
	outcome.Hosts, err = c.send(ctx, requests)
	return outcome, err
}

package testcluster

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
)

// OpenAgent opens an agent, and closes it when the test ends.
func OpenAgent(t testing.TB, config cluster.AgentConfig) *cluster.Agent {
	t.Helper()
	agent, err := cluster.OpenAgent(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = agent.Close() })
	return agent
}

// AwaitHost watches a host until it meets a condition.
func AwaitHost(t testing.TB, c *client.Client, name string, condition func(*gavelv1.Host) bool) (last *gavelv1.Host) {
	t.Helper()
	ctx, request := Context(t), &gavelv1.ListHostsRequest{Wait: durationpb.New(time.Minute)}
	for {
		list, err := c.ListAllHosts(ctx, request)
		if err != nil {
			t.Fatalf("gave up waiting for host %q, last seen as {%v}: %v", name, last, err)
		}
		for _, host := range list.GetHosts() {
			if host.GetHost() == name {
				if last = host; condition(host) {
					return host
				}
			}
		}
		request.AfterRevision = list.GetRevision()
	}
}

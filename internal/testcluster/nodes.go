package testcluster

import (
	"context"
	"slices"
	"testing"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
)

// ElectionTimeout is shorter than the default, to keep the tests short.
const ElectionTimeout = 150 * time.Millisecond

// Context ends with the test, or after Patience.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Open opens a node, and closes it when the test ends.
func Open(t testing.TB, config cluster.Config) *cluster.Node {
	t.Helper()
	node, err := cluster.Open(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = node.Close() })
	return node
}

// Client returns a client that is closed when the test ends.
func Client(t testing.TB, servers ...string) *client.Client {
	t.Helper()
	c, err := client.New(client.Config{Servers: servers})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// Configs describes the nodes of a new cluster.
func Configs(t testing.TB, count int) []cluster.Config {
	addresses := Addresses(t, count)
	configs := make([]cluster.Config, count)
	for i := range configs {
		configs[i] = cluster.Config{DataDir: t.TempDir(), Bind: addresses[i], Join: addresses, Expect: count, ElectionTimeout: ElectionTimeout}
	}
	return configs
}

// OpenAll opens nodes in this process, and waits until each knows a leader.
func OpenAll(t testing.TB, configs []cluster.Config) []*cluster.Node {
	t.Helper()
	var nodes []*cluster.Node
	for _, config := range configs {
		nodes = append(nodes, Open(t, config))
	}
	for _, node := range nodes {
		WaitFor(t, "a leader", func() bool { return node.Status().GetLeader() != "" })
	}
	return nodes
}

// Leader waits for one of the nodes to lead, and returns its index.
func Leader(t testing.TB, nodes []*cluster.Node) (index int) {
	t.Helper()
	WaitFor(t, "a leader", func() bool {
		index = slices.IndexFunc(nodes, func(n *cluster.Node) bool { return n.Status().GetRole() == gavelv1.Role_ROLE_LEADER })
		return index >= 0
	})
	return index
}

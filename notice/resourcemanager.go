package notice

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

const (
	nodesPath = "/ws/v1/cluster/nodes"
	// unregisteredPort ends the id of a node that a ResourceManager expects, and has not heard from since it took over.
	unregisteredPort = ":-2"

	managerTimeout      = 10 * time.Second
	maxManagerBytes     = 64 << 20
	maxManagerRedirects = 3
)

// standing is what a node's state says about its host. YARN keeps entries for a host's earlier NodeManagers, so the
// highest counts: the live ones rank above the dead.
type standing int

const (
	nodeUnregistered standing = iota + 1
	nodeRebooted
	nodeGone
	nodeUnhealthy
	nodeDraining
	nodeRunning
)

var standings = map[string]standing{
	"REBOOTED":        nodeRebooted,
	"DECOMMISSIONED":  nodeGone,
	"LOST":            nodeGone,
	"SHUTDOWN":        nodeGone,
	"UNHEALTHY":       nodeUnhealthy,
	"DECOMMISSIONING": nodeDraining,
	"NEW":             nodeRunning,
	"RUNNING":         nodeRunning,
}

// ReadResourceManager asks YARN which hosts are leaving and which are running, and returns both sorted. Each address is
// HOST:PORT or a URL; they are tried in order until one gives a list.
//
// A host that is DECOMMISSIONING has no deadline, because YARN will end the drain; one that has gone has a Timeout of 0.
// UNHEALTHY and REBOOTED hosts often come back with their files, so they are in neither list, and best left as they are.
// So are those that a new ResourceManager lists as LOST only because they have yet to register.
func ReadResourceManager(ctx context.Context, urls ...string) (leaving []Leaving, running []string, err error) {
	if len(urls) == 0 {
		return nil, nil, errors.New("no ResourceManager address was given")
	}
	// Checking them all first finds a mistake in the second before a failover does.
	bases := make([]*url.URL, len(urls))
	for i, address := range urls {
		if bases[i], err = parseManagerURL(address); err != nil {
			return nil, nil, fmt.Errorf("cannot ask the ResourceManager: %w", err)
		}
	}
	var failures []error
	for _, base := range bases {
		hosts, err := readNodes(ctx, base)
		if err == nil {
			leaving, running = splitHosts(hosts)
			return leaving, running, nil
		}
		failures = append(failures, err)
	}
	return nil, nil, fmt.Errorf("cannot ask the ResourceManager: %w", errors.Join(failures...))
}

func parseManagerURL(address string) (*url.URL, error) {
	address = strings.TrimSpace(address)
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	base, err := parseURL(address)
	if err != nil {
		return nil, err
	}
	base.Path = strings.TrimSuffix(strings.TrimRight(base.Path, "/"), nodesPath)
	return base, nil
}

func readNodes(ctx context.Context, base *url.URL) (map[string]standing, error) {
	// With no filter YARN lists every state, while naming them all fails on a version that lacks one. The rest of the
	// query stays, for user.name.
	query := base.Query()
	query.Del("states")
	manager := service{
		base:         base,
		header:       http.Header{"Accept": {"application/json"}},
		timeout:      managerTimeout,
		maxBytes:     maxManagerBytes,
		maxRedirects: maxManagerRedirects,
	}
	body, err := manager.call(ctx, http.MethodGet, nodesPath, query.Encode())
	if err != nil {
		return nil, err
	}
	hosts, err := parseNodes([]byte(body))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", base.Redacted(), err)
	}
	return hosts, nil
}

func parseNodes(body []byte) (map[string]standing, error) {
	var (
		document map[string]json.RawMessage
		wrapper  map[string]json.RawMessage
		nodes    []struct{ ID, NodeHostName, State string }
	)
	// Taken a level at a time, because a missing key is another API's answer and null is YARN's empty list.
	if json.Unmarshal(body, &document) != nil || json.Unmarshal(document["nodes"], &wrapper) != nil ||
		(len(wrapper) > 0 && json.Unmarshal(wrapper["node"], &nodes) != nil) {
		return nil, fmt.Errorf("the answer %.100q is not YARN's list of nodes", body)
	}
	hosts := map[string]standing{}
	for _, node := range nodes {
		host := canonicalHost(node.NodeHostName)
		if host == "" {
			return nil, errors.New("a node has no nodeHostName")
		}
		if standings[node.State] == 0 {
			return nil, fmt.Errorf("node %.100q has the unknown state %.64q", host, node.State)
		}
		standing := standings[node.State]
		if node.State == "LOST" && strings.HasSuffix(node.ID, unregisteredPort) {
			standing = nodeUnregistered
		}
		hosts[host] = max(hosts[host], standing)
	}
	return hosts, nil
}

func splitHosts(hosts map[string]standing) (leaving []Leaving, running []string) {
	timeouts := map[string]time.Duration{}
	for host, standing := range hosts {
		switch standing {
		case nodeRunning:
			running = append(running, host)
		case nodeDraining:
			timeouts[host] = Never
		case nodeGone:
			timeouts[host] = 0
		}
	}
	slices.Sort(running)
	return sortedLeaving(timeouts), running
}

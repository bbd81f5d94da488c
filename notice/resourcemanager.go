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
	// onceExcludedPort ends the id of a node that was in the exclude file when the ResourceManager started or last became
	// a standby, and has not registered since. It may long have been taken off the file, and be running.
	onceExcludedPort = ":-1"

	managerTimeout      = 10 * time.Second
	maxManagerBytes     = 64 << 20
	maxManagerRedirects = 3
)

// standing is what a node's state says about its host. YARN keeps entries for a host's earlier NodeManagers, so a
// host's highest standing counts. Live nodes rank above dead ones.
type standing int

const (
	nodeUnregistered standing = iota + 1
	nodeOnceExcluded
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

// Nodes is what a ResourceManager says of its hosts. Each list is sorted.
//
// UNHEALTHY and REBOOTED hosts often come back with their files, so they are in no list, and best left as they are.
// So are those that a new ResourceManager lists only because they have yet to register.
type Nodes struct {
	// Leaving has no deadline for a host that is DECOMMISSIONING, because YARN will end the drain, and a Timeout of 0 for
	// one that has gone.
	Leaving []Leaving
	Running []string
	// OnceExcluded are listed as DECOMMISSIONED because of an old copy of the exclude file. Such a host that was draining
	// has gone, since a new ResourceManager turns excluded nodes away. Any other may be about to register.
	OnceExcluded []string
}

// ReadResourceManager gives two of the lists of ReadNodes.
func ReadResourceManager(ctx context.Context, urls ...string) (leaving []Leaving, running []string, err error) {
	nodes, err := ReadNodes(ctx, urls...)
	return nodes.Leaving, nodes.Running, err
}

// ReadNodes asks YARN about its hosts. Each address is HOST:PORT or a URL; they are tried in order until one gives a list.
func ReadNodes(ctx context.Context, urls ...string) (_ Nodes, err error) {
	if len(urls) == 0 {
		return Nodes{}, errors.New("no ResourceManager address was given")
	}
	// Check every address first, so that a mistake in the second one shows before a failover needs it.
	bases := make([]*url.URL, len(urls))
	for i, address := range urls {
		if bases[i], err = parseManagerURL(address); err != nil {
			return Nodes{}, fmt.Errorf("cannot ask the ResourceManager: %w", err)
		}
	}
	var failures []error
	for _, base := range bases {
		hosts, err := askManager(ctx, base)
		if err == nil {
			return splitHosts(hosts), nil
		}
		failures = append(failures, err)
	}
	return Nodes{}, fmt.Errorf("cannot ask the ResourceManager: %w", errors.Join(failures...))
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

func askManager(ctx context.Context, base *url.URL) (map[string]standing, error) {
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
	// The JSON is decoded a level at a time, because a missing key means that some other API answered, while null is
	// YARN's empty list.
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
		switch {
		case strings.HasSuffix(node.ID, unregisteredPort): // It is meant to be LOST, and a race in YARN often leaves it NEW.
			standing = nodeUnregistered
		case strings.HasSuffix(node.ID, onceExcludedPort):
			standing = nodeOnceExcluded
		}
		hosts[host] = max(hosts[host], standing)
	}
	return hosts, nil
}

func splitHosts(hosts map[string]standing) (nodes Nodes) {
	timeouts := map[string]time.Duration{}
	for host, standing := range hosts {
		switch standing {
		case nodeRunning:
			nodes.Running = append(nodes.Running, host)
		case nodeOnceExcluded:
			nodes.OnceExcluded = append(nodes.OnceExcluded, host)
		case nodeDraining:
			timeouts[host] = Never
		case nodeGone:
			timeouts[host] = 0
		}
	}
	nodes.Leaving = sortedLeaving(timeouts)
	slices.Sort(nodes.Running)
	slices.Sort(nodes.OnceExcluded)
	return nodes
}

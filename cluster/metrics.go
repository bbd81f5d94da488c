package cluster

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// metrics holds one node's metrics. No label has the name of a job, a host or a caller.
type metrics struct {
	registry      *prometheus.Registry
	leaderChanges prometheus.Counter
	logWrites     prometheus.Histogram
}

func newMetrics(n *Node) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(gauges{n}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	f := promauto.With(registry)
	return &metrics{
		registry:      registry,
		leaderChanges: f.NewCounter(prometheus.CounterOpts{Name: "gavel_leader_changes_total", Help: "Times that this server has learned of a leader."}),
		logWrites: f.NewHistogram(prometheus.HistogramOpts{
			Name: "gavel_log_write_duration_seconds", Help: "Time to write and sync entries.", Buckets: prometheus.ExponentialBuckets(0.0005, 2, 14),
		}),
	}
}

// gauges reads the node at each scrape.
type gauges struct{ node *Node }

// Describe says nothing, since the gauges differ with the node's role.
func (gauges) Describe(chan<- *prometheus.Desc) {}

func (g gauges) Collect(into chan<- prometheus.Metric) {
	labelled := func(name, help string, value float64, labels prometheus.Labels) {
		into <- prometheus.MustNewConstMetric(prometheus.NewDesc("gavel_"+name, help, nil, labels), prometheus.GaugeValue, value)
	}
	gauge := func(name, help string, value float64) { labelled(name, help, value, nil) }
	oneIf := map[bool]float64{true: 1}

	status := g.node.Status()
	leads := status.GetRole() == gavelv1.Role_ROLE_LEADER
	labelled("build_info", "The version, as a label.", 1, prometheus.Labels{"version": status.GetVersion()})
	gauge("has_leader", "1 if this server knows of a leader.", oneIf[status.GetLeader() != ""])
	gauge("is_leader", "1 if this server leads.", oneIf[leads])
	gauge("term", "Raft's term.", float64(status.GetTerm()))
	gauge("applied_index", "The last entry applied.", float64(status.GetAppliedIndex()))
	gauge("state_bytes", "The size of the state, as counted against the quota.", float64(status.GetStateBytes()))
	gauge("quota_bytes", "The quota.", float64(status.GetQuotaBytes()))
	gauge("feature_level", "The feature level in force.", float64(status.GetClusterLevel()))
	gauge("alarms", "The leader's alarms.", float64(len(status.GetAlarms())))
	if leads {
		all, healthy := g.node.member.Load().members.Health().Voters()
		gauge("voters", "The voters. Only the leader has this.", float64(all))
		gauge("healthy_voters", "The voters that have caught up. Only the leader has this.", float64(healthy))
	}
	if g.node.credentials != nil {
		gauge("certificate_expiry_timestamp_seconds", "When this server's certificate runs out.", float64(g.node.credentials.Expiry().Unix()))
		gauge("credentials_stale", "1 if the credentials on disk cannot be loaded.", oneIf[g.node.credentials.Stale()])
	}

	silent := 0
	for _, agent := range g.node.state.Agents() {
		if agent.GetState() == gavelv1.AgentState_AGENT_STATE_SILENT {
			silent++
		}
	}
	gauge("silent_agents", "Agents that fell silent with most others, and whose hosts are not yet lost.", float64(silent))

	census := g.node.state.Census()
	for state, count := range map[string]int{"running": census.Running, "waiting": census.Waiting, "finished": census.Finished} {
		labelled("jobs", "Jobs. One that is waiting has no driver, and has not finished.", float64(count), prometheus.Labels{"state": state})
	}
	for number, name := range gavelv1.HostState_name {
		if state := gavelv1.HostState(number); state != gavelv1.HostState_HOST_STATE_UNSPECIFIED {
			labelled("hosts", "Hosts.", float64(census.Hosts[state]), prometheus.Labels{"state": strings.ToLower(strings.TrimPrefix(name, "HOST_STATE_"))})
		}
	}
}

package transport

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

// metrics take their labels from the schema, and never from a caller's names.
type metrics struct {
	factory         promauto.Factory
	calls           *prometheus.CounterVec
	seconds         prometheus.Histogram
	overloaded      *prometheus.CounterVec
	unauthenticated prometheus.Counter
}

func newMetrics(registry *prometheus.Registry) *metrics {
	f := promauto.With(registry)
	return &metrics{
		factory: f,
		calls: f.NewCounterVec(prometheus.CounterOpts{
			Name: "gavel_calls_total", Help: "Calls that came to this server first, by method and status code.",
		}, []string{"method", "code"}),
		seconds: f.NewHistogram(prometheus.HistogramOpts{
			Name: "gavel_request_duration_seconds", Help: "Time to answer a call or a batch, apart from watches.", Buckets: prometheus.ExponentialBuckets(0.001, 2, 14),
		}),
		overloaded: f.NewCounterVec(prometheus.CounterOpts{
			Name: "gavel_overloaded_total", Help: "Requests refused at a limit.",
		}, []string{"resource"}),
		unauthenticated: f.NewCounter(prometheus.CounterOpts{Name: "gavel_unauthenticated_total", Help: "Requests refused for want of a good token."}),
	}
}

func (m *metrics) newAllowance(name string, limit int64) *allowance {
	a, labels := &allowance{name: name, limit: limit, refused: m.overloaded.WithLabelValues(name)}, prometheus.Labels{"resource": name}
	m.factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "gavel_in_use", Help: "How much of a limited resource is taken.", ConstLabels: labels},
		func() float64 { return float64(a.used.Load()) })
	m.factory.NewGauge(prometheus.GaugeOpts{Name: "gavel_limit", Help: "The limit of a resource.", ConstLabels: labels}).Set(float64(limit))
	return a
}

// count takes either results, or the error of the whole batch.
func (m *metrics) count(calls []*gavelv1.Call, results []*gavelv1.Result, err error, started time.Time, watched bool) {
	if !watched {
		m.seconds.Observe(time.Since(started).Seconds())
	}
	type labels struct{ method, code string }
	counts := map[labels]float64{}
	failure, _ := errors.AsType[*gavelv1.Error](err)
	for i, call := range calls {
		if err == nil {
			failure = results[i].GetError()
		}
		counts[labels{methodOf(call), cmp.Or(failure.GetCode(), "ok")}]++
	}
	for l, count := range counts {
		m.calls.WithLabelValues(l.method, l.code).Add(count)
	}
}

func methodOf(call *gavelv1.Call) string {
	if call.GetCommit() != nil { // Too frequent for reflection.
		return "Commit"
	} else if request := protocol.Unwrap(call); request != nil {
		return nameOf(request)
	}
	return "unknown"
}

func nameOf(request proto.Message) string {
	return strings.TrimSuffix(string(request.ProtoReflect().Descriptor().Name()), "Request")
}

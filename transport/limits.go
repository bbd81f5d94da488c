package transport

import (
	"io"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/internal/wire"
)

const (
	maxBackups = 2
	// freeBytes of each request count against no limit, so that large requests cannot starve the renewals of leases.
	freeBytes = 16 << 10
	// spareConnections are accepted past the limit, so that their callers can be told of the limit. Any more wait in the
	// system's queue.
	spareConnections = 256
	// A request can take many times its size while it is decoded, so only a few large requests are decoded at once.
	largeRequestBytes = 256 << 10
	largeDecodings    = 2
)

// Limits bound what one server takes on at once.
type Limits struct {
	// Requests includes Watchers, which are the requests that wait for a change.
	Connections, Requests, Watchers int64
	// Bytes bounds the total size of the requests and replies under way.
	Bytes int64
}

// DefaultLimits keep a server's memory for callers to about a gigabyte.
func DefaultLimits() Limits {
	return Limits{Connections: 8192, Requests: 8192, Watchers: 4096, Bytes: 128 << 20}
}

// allowance limits the use of one resource. At the limit it refuses at once, instead of making a queue.
type allowance struct {
	name    string
	limit   int64
	used    atomic.Int64
	refused prometheus.Counter
}

func (a *allowance) take(amount int64) *gavelv1.Error {
	if a.used.Add(amount) > a.limit {
		a.give(amount)
		return a.refuse()
	}
	return nil
}

func (a *allowance) give(amount int64) {
	a.used.Add(-amount)
}

func (a *allowance) refuse() *gavelv1.Error {
	a.refused.Inc()
	return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_OVERLOADED, "this server is at its limit of %d %s: retry after a pause", a.limit, a.name)
}

// share is one request's part of the allowance of bytes.
type share struct {
	of    *allowance
	bytes int64
}

// cover grows the share to suit a total size.
func (s *share) cover(total int64) *gavelv1.Error {
	more := min(total-freeBytes, s.of.limit) - s.bytes
	if more <= 0 {
		return nil
	} else if err := s.of.take(more); err != nil {
		return err
	}
	s.bytes += more
	return nil
}

// meteredBody counts a request's bytes against the allowance as they arrive, since gRPC does not give its length first.
type meteredBody struct {
	io.ReadCloser
	share *share
	read  int64
}

func (b *meteredBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	b.read += int64(n)
	if full := b.share.cover(min(b.read, fsm.MaxRequestBytes)); full != nil {
		return n, wire.ToConnect(full)
	}
	return n, err
}

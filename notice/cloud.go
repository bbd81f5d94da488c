package notice

import (
	"cmp"
	"context"
	"errors"
	"time"
)

const (
	// DefaultLead is how long before a scheduled event its notice begins.
	DefaultLead = time.Hour
	// DefaultPreemptionTimeout is how long GCE lets a preempted machine shut down, unless it was made with more.
	DefaultPreemptionTimeout = 30 * time.Second
)

// Cloud says how to read a cloud's metadata service. The zero value is ready to use.
type Cloud struct {
	// URL is the service's address. Empty means the cloud's real service.
	URL string
	// Lead is how long before an event with a date its notice begins. Some events are announced weeks ahead, and a host
	// takes no work once it has notice. The default is DefaultLead.
	Lead time.Duration
	// Rebalance makes EC2's rebalance recommendation a notice too, although the instance may never be interrupted.
	Rebalance bool
	// PreemptionTimeout is the length of a GCE preemption's notice, which the metadata does not tell.
	PreemptionTimeout time.Duration
}

// EC2 is [Cloud.EC2] with the defaults.
func EC2(baseURL string) (Source, error) { return Cloud{URL: baseURL}.EC2() }

// GCE is [Cloud.GCE] with the defaults.
func GCE(baseURL string) (Source, error) { return Cloud{URL: baseURL}.GCE() }

// Azure is [Cloud.Azure] with the defaults.
func Azure(baseURL string) (Source, error) { return Cloud{URL: baseURL}.Azure() }

// warning is a cloud's announcement that it will take the host.
type warning struct {
	id, reason string
	// date is when the host will be taken. If it is zero, timeout is used instead.
	date    time.Time
	timeout time.Duration
}

// item reads one kind of warning, and gives the soonest, or nil if there is certainly none.
type item func(ctx context.Context) (*warning, error)

// reading is an item and its last clear answer. The answer is kept through a failed request. Otherwise a Spot warning
// of two minutes, say, could be replaced by another item's warning of an hour.
type reading struct {
	item    item
	warning *warning
	err     error
}

func (r *reading) refresh(ctx context.Context) (isNew bool) {
	var found *warning
	if found, r.err = r.item(ctx); r.err == nil {
		isNew, r.warning = found != nil && (r.warning == nil || r.warning.id != found.id), found
	}
	return isNew
}

// source gives the soonest of the items' warnings. The first item is the urgent one, which may give only seconds of notice.
func (c Cloud) source(name string, interval time.Duration, items ...item) Source {
	readings := make([]*reading, len(items))
	for i, item := range items {
		readings[i] = &reading{item: item, err: errors.New("an item has yet to be read")}
	}
	poll := func(ctx context.Context) (soonest *Notice, unclear error) {
		refreshAll(ctx, interval, readings[0], readings[1:])
		for _, r := range readings {
			unclear = cmp.Or(unclear, r.err)
			if notice := c.noticeOf(r.warning); notice != nil && (soonest == nil || notice.Timeout < soonest.Timeout) {
				soonest = notice
			}
		}
		if soonest != nil {
			return soonest, nil
		}
		return nil, unclear
	}
	return Source{Name: name, Interval: interval, Poll: poll}
}

// refreshAll goes on reading the urgent item while a minor one hangs. A new urgent warning ends it at once, and leaves the
// minor items to the next poll.
func refreshAll(ctx context.Context, interval time.Duration, urgent *reading, minor []*reading) {
	if urgent.refresh(ctx) {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, r := range minor {
			r.refresh(ctx)
		}
	}()
	for {
		select {
		case <-done:
			return
		case <-time.After(interval):
			if urgent.refresh(ctx) {
				cancel()
			}
		}
	}
}

func (c Cloud) noticeOf(w *warning) *Notice {
	switch {
	case w == nil:
		return nil
	case w.date.IsZero():
		return &Notice{ID: w.id, Reason: w.reason, Timeout: w.timeout}
	case time.Until(w.date) > cmp.Or(c.Lead, DefaultLead):
		return nil
	}
	return &Notice{ID: w.id, Reason: w.reason, Timeout: timeLeft(w.date)}
}

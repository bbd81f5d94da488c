package s3test

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"
)

var errReplyLost = errors.New("connection reset: the test proxy lost the reply")

// Proxy is an http.RoundTripper for the requests to one bucket. Listen serves it to other processes.
type Proxy struct {
	bucket     *Bucket
	transport  *http.Transport
	precedence precedence
	initiated  initiated

	mu       sync.Mutex
	settings Settings
	matches  []int // For each rule.
	counts   Counts
}

// Counts say what a Proxy has seen and done.
type Counts struct {
	// Operations counts requests, including retries and those that met a fault.
	Operations map[string]int `json:"operations"`
	Faults     map[Fault]int  `json:"faults"`
	// Superseded counts the Completes that the precedence rule answered with 200 and no object.
	Superseded int `json:"superseded"`
}

// NewProxy uses the bucket's client to abort uploads, and its keys to sign the requests that it changes.
func NewProxy(bucket *Bucket) *Proxy {
	p := &Proxy{bucket: bucket, transport: newTransport()}
	p.ResetCounts()
	return p
}

func newTransport() *http.Transport {
	return &http.Transport{
		MaxIdleConnsPerHost:   1024,
		IdleConnTimeout:       15 * time.Second, // Less than a server's, which could close a connection just as it is reused.
		ResponseHeaderTimeout: 2 * time.Minute,
		DisableCompression:    true,
	}
}

// Set replaces the settings, and starts each rule from its first match.
func (p *Proxy) Set(settings Settings) error {
	for _, rule := range settings.Rules {
		if err := rule.validate(); err != nil {
			return err
		}
	}
	settings.Rules = slices.Clone(settings.Rules)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.settings, p.matches = settings, make([]int, len(settings.Rules))
	return nil
}

// Counts returns a copy of the counts since the last reset.
func (p *Proxy) Counts() Counts {
	p.mu.Lock()
	defer p.mu.Unlock()
	return Counts{maps.Clone(p.counts.Operations), maps.Clone(p.counts.Faults), p.counts.Superseded}
}

// ResetCounts sets the counts to zero, and leaves the settings alone.
func (p *Proxy) ResetCounts() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts = Counts{Operations: map[string]int{}, Faults: map[Fault]int{}}
}

// CloseIdleConnections closes the idle connections to the server.
func (p *Proxy) CloseIdleConnections() {
	p.transport.CloseIdleConnections()
}

// RoundTrip sends a request to the host in its URL.
func (p *Proxy) RoundTrip(r *http.Request) (*http.Response, error) {
	c, err := readCall(r, p.bucket.Name)
	if err != nil {
		return nil, err
	}
	settings, fault := p.admit(c)
	if err := delay(r.Context(), time.Duration(settings.DelayMillis)*time.Millisecond); err != nil {
		c.discard()
		return nil, err
	}
	switch fault {
	case Throttle:
		return c.replyError(http.StatusServiceUnavailable, "SlowDown"), nil
	case InternalError:
		return c.replyError(http.StatusInternalServerError, "InternalError"), nil
	case Conflict:
		return c.replyError(http.StatusConflict, "ConditionalRequestConflict"), nil
	case ErrorIn200:
		return c.replyError(http.StatusOK, "InternalError"), nil
	case Expire:
		if err := p.bucket.abort(r.Context(), c.Key, c.UploadID); err != nil {
			return nil, err
		}
	}
	response, err := p.forward(c, settings)
	if err == nil && fault == LoseReply {
		_ = response.Body.Close()
		return nil, errReplyLost
	} else if err == nil && settings.HideEmptyDirs && c.Operation == opListObjects {
		err = p.bucket.hideEmptyDirs(c, response)
	}
	return response, err
}

// admit counts a request, and picks its fault, if any.
func (p *Proxy) admit(c *call) (Settings, Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts.Operations[c.Operation]++
	for i, rule := range p.settings.Rules {
		if !rule.matches(c) {
			continue
		}
		if p.matches[i]++; rule.firesOn(p.matches[i]) {
			p.counts.Faults[rule.Fault]++
			return p.settings, rule.Fault
		}
	}
	return p.settings, ""
}

func delay(ctx context.Context, duration time.Duration) error {
	if duration > 0 {
		select {
		case <-time.After(duration):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (p *Proxy) forward(c *call, settings Settings) (*http.Response, error) {
	if dropConditions(c, settings) {
		if err := sign(c, p.bucket.Client.Options()); err != nil {
			return nil, err
		}
	}
	if settings.NoPrecedence || !ordered(c.Operation) {
		return p.send(c)
	}
	// The server may carry out a write whose client has gone, so the proxy waits for the outcome even then.
	c.http = c.http.WithContext(context.WithoutCancel(c.http.Context()))
	defer p.precedence.lock(c.keys)()
	if p.precedence.superseded(c) {
		if response, err := p.spend(c); response != nil || err != nil {
			return response, err
		}
	}
	response, err := p.send(c)
	if err != nil {
		return nil, err
	}
	if err := p.precedence.record(c, response); err != nil {
		return nil, err
	}
	return response, nil
}

func (p *Proxy) send(c *call) (*http.Response, error) {
	response, err := p.transport.RoundTrip(c.http)
	if err != nil {
		return nil, err
	}
	if err := p.initiated.observe(c, response); err != nil {
		return nil, err
	}
	return response, nil
}

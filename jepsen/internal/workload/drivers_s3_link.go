package workload

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/gavel/gavel/internal/s3test"
)

// S3's names for the operations that faults aim at, and that the ledger follows.
const (
	s3Put      = "PutObject"
	s3Delete   = "DeleteObject"
	s3Create   = "CreateMultipartUpload"
	s3Part     = "UploadPart"
	s3Complete = "CompleteMultipartUpload"
)

// s3Link is one driver's way to the proxy. The fault that holds or cuts its connections to Gavel does the same here.
type s3Link struct {
	store  *bucketStore
	driver *faultyDriver
}

// deadError keeps the SDK from trying a dead driver's request again.
type deadError struct{}

func (deadError) Error() string        { return errDied.Error() }
func (deadError) RetryableError() bool { return false }

// RoundTrip sends a request that was held even if its context has ended since. That models a request that was already on the
// network.
func (l s3Link) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	link, request := l.driver.link, s3test.Classify(r, l.store.server.Bucket.Name)
	fault, hit := link.countRequest(request.Operation)
	if hit {
		l.store.driversStruck.Add(1)
		if fault.dies {
			link.cut()
		}
	}
	if passes := hit && fault.delivered; !passes && link.await(link.woken) != nil {
		return nil, deadError{}
	}
	response, body, err := l.send(r)
	dead := link.await(link.woken) != nil
	l.store.uploads.note(exchange{
		Request: request, driver: l.driver, header: r.Header, reply: body,
		unanswered: err != nil, succeeded: err == nil && response.StatusCode == http.StatusOK, late: dead || r.Context().Err() != nil,
	})
	if dead {
		return nil, deadError{}
	}
	return response, err
}

// send takes in the whole reply, so that a driver which is held keeps no connection.
func (l s3Link) send(r *http.Request) (*http.Response, []byte, error) {
	response, err := l.store.proxy.RoundTrip(r.WithContext(context.WithoutCancel(r.Context())))
	if err != nil {
		return nil, nil, err
	}
	body, err := io.ReadAll(response.Body)
	if err := errors.Join(err, response.Body.Close()); err != nil {
		return nil, nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, body, nil
}

package s3test

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
)

// call is a request on its way through the proxy.
type call struct {
	Request
	// http is the proxy's own copy, which it may change.
	http *http.Request
	// payload is the body without its aws-chunked framing. It is nil for UploadPart, whose body is streamed.
	payload []byte
	// keys holds Key, or the keys of a batch delete.
	keys []string
}

// readCall reads the whole body first, so that a client that is paused while sending never holds a key's lock.
func readCall(r *http.Request, bucket string) (*call, error) {
	c := &call{Request: Classify(r, bucket), http: r.Clone(r.Context())}
	c.keys = []string{c.Key}
	if r.Body == nil || c.Operation == opUploadPart {
		return c, nil
	}
	defer r.Body.Close()
	var err error
	if c.payload, err = io.ReadAll(r.Body); err != nil {
		return nil, err
	}
	c.setBody(c.payload)
	if strings.HasPrefix(r.Header.Get("X-Amz-Content-Sha256"), "STREAMING-") {
		if c.payload, err = io.ReadAll(httputil.NewChunkedReader(bytes.NewReader(c.payload))); err != nil {
			return nil, err
		}
	}
	if c.Operation == opDeleteBatch {
		var batch struct {
			Keys []string `xml:"Object>Key"`
		}
		_ = xml.Unmarshal(c.payload, &batch) // The server refuses a malformed batch.
		c.keys = batch.Keys
	}
	return c, nil
}

func (c *call) setBody(body []byte) {
	c.http.ContentLength, c.http.TransferEncoding = int64(len(body)), nil
	c.http.GetBody = func() (io.ReadCloser, error) {
		if len(body) == 0 {
			return http.NoBody, nil
		}
		return io.NopCloser(bytes.NewReader(body)), nil
	}
	c.http.Body, _ = c.http.GetBody()
}

// discard reads a body that will not be forwarded. A client that is still sending would see a reset, not the reply.
func (c *call) discard() {
	if body := c.http.Body; body != nil {
		_, _ = io.Copy(io.Discard, body)
		_ = body.Close()
	}
}

// reply answers in the server's place.
func (c *call) reply(status int, body string) *http.Response {
	c.discard()
	response := &http.Response{
		Status: fmt.Sprint(status, " ", http.StatusText(status)), StatusCode: status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: http.Header{"Content-Type": {"application/xml"}}, Request: c.http,
	}
	setReplyBody(response, []byte(xml.Header+body))
	return response
}

func (c *call) replyError(status int, code string) *http.Response {
	return c.reply(status, "<Error><Code>"+code+"</Code><Message>The test proxy added this fault.</Message></Error>")
}

// peek returns a reply's body, and leaves it to be read again.
func peek(response *http.Response) ([]byte, error) {
	original := response.Body
	defer original.Close()
	body, err := io.ReadAll(original)
	response.Body = io.NopCloser(bytes.NewReader(body))
	return body, err
}

func setReplyBody(response *http.Response, body []byte) {
	response.Body, response.ContentLength, response.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	response.Header.Set("Content-Length", strconv.Itoa(len(body)))
}

func notFound(err error) bool {
	response, ok := errors.AsType[*awshttp.ResponseError](err)
	return ok && response.HTTPStatusCode() == http.StatusNotFound
}

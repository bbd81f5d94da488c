//go:build s3

package s3test

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// putChunked sends a conditional put as Java's SDKs do: in signed chunks, after waiting for 100 Continue.
func (f *fixture) putChunked(content string) int {
	const algorithm = "AWS4-HMAC-SHA256-PAYLOAD"
	chunks := []string{content, ""}
	r, err := http.NewRequest(http.MethodPut, f.endpoint+"/"+*f.bucket+"/"+f.prefix+"k", nil)
	require.NoError(f, err)
	for _, chunk := range chunks {
		r.ContentLength += int64(len(fmt.Sprintf("%x;chunk-signature=%64s\r\n%s\r\n", len(chunk), "", chunk)))
	}
	r.Header = http.Header{
		"If-None-Match": {"*"}, "Expect": {"100-continue"}, "Content-Encoding": {"aws-chunked"},
		"X-Amz-Content-Sha256": {"STREAMING-" + algorithm}, "X-Amz-Decoded-Content-Length": {fmt.Sprint(len(content))},
	}
	now, keys := time.Now().UTC(), aws.Credentials{AccessKeyID: AccessKey, SecretAccessKey: SecretKey}
	require.NoError(f, v4.NewSigner().SignHTTP(f.Context(), keys, r, "STREAMING-"+algorithm, "s3", Region, now))

	mac := func(key []byte, text string) []byte {
		h := hmac.New(sha256.New, key)
		h.Write([]byte(text))
		return h.Sum(nil)
	}
	scope, key := []string{now.Format("20060102"), Region, "s3", "aws4_request"}, []byte("AWS4"+SecretKey)
	for _, word := range scope {
		key = mac(key, word)
	}
	_, signature, _ := strings.Cut(r.Header.Get("Authorization"), "Signature=")
	var body bytes.Buffer
	for _, chunk := range chunks {
		signature = hex.EncodeToString(mac(key, fmt.Sprintf("%s\n%s\n%s\n%s\n%x\n%x", algorithm,
			r.Header.Get("X-Amz-Date"), strings.Join(scope, "/"), signature, sha256.Sum256(nil), sha256.Sum256([]byte(chunk)))))
		fmt.Fprintf(&body, "%x;chunk-signature=%s\r\n%s\r\n", len(chunk), signature, chunk)
	}
	r.Body = io.NopCloser(&body)
	response, err := (&http.Transport{ExpectContinueTimeout: time.Hour, DisableKeepAlives: true}).RoundTrip(r)
	require.NoError(f, err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestSignedChunks(t *testing.T) {
	f := newFixture(t, true)
	f.prefix = "chunked/" + f.prefix[:strings.Index(f.prefix, "/")+1] // putChunked escapes nothing.
	require.Equal(t, http.StatusOK, f.putChunked("old"))
	require.Equal(t, http.StatusPreconditionFailed, f.putChunked("refused"))
	require.Equal(t, map[string]string{"k": "old"}, f.objects())
	f.set(Settings{IgnoreIfNoneMatch: true, Rules: []Rule{{Fault: Throttle, Times: 1}}})
	require.Equal(t, http.StatusServiceUnavailable, f.putChunked("throttled"))
	require.Equal(t, http.StatusOK, f.putChunked("new"))
	assert.Equal(t, map[string]string{"k": "new"}, f.objects())
}

func (f *fixture) control(method, path, body string, status int) string {
	r, err := http.NewRequest(method, f.endpoint+"/_proxy/"+path, strings.NewReader(body))
	require.NoError(f, err)
	response, err := http.DefaultClient.Do(r)
	require.NoError(f, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(f, err)
	require.Equal(f, status, response.StatusCode, "%s", text)
	return string(text)
}

func TestControl(t *testing.T) {
	f := newFixture(t, true)
	for _, wrong := range []string{
		`{"delay": 1}`,
		`{"rules": [{"fault": "slow"}]}`,
		`{"rules": [{"fault": "error", "operation": "Put"}]}`,
		`{"rules": [{"fault": "expire", "operation": "PutObject"}]}`,
	} {
		f.control("PUT", "settings", wrong, http.StatusBadRequest)
	}
	f.control("PUT", "settings", `{"rules": [{"fault": "throttle", "operation": "PutObject"}]}`, http.StatusNoContent)
	require.ErrorContains(t, f.put("k", "", nil), "SlowDown")
	f.control("PUT", "settings", `{}`, http.StatusNoContent)
	require.NoError(t, f.put("k", "", nil))
	assert.JSONEq(t, `{"operations": {"PutObject": 2}, "faults": {"throttle": 1}, "superseded": 0}`, f.control("GET", "counts", "", http.StatusOK))
	f.control("DELETE", "counts", "", http.StatusNoContent)
	assert.JSONEq(t, `{"operations": {}, "faults": {}, "superseded": 0}`, f.control("GET", "counts", "", http.StatusOK))

	f.begin("aborted", "")
	kept, uploads := f.begin("kept", ""), "uploads?prefix="+url.QueryEscape(f.prefix)
	f.control("DELETE", uploads+"aborted", "", http.StatusNoContent)
	assert.JSONEq(t, fmt.Sprintf(`[{"key": %q, "uploadId": %q}]`, *kept.Key, *kept.UploadId), f.control("GET", uploads, "", http.StatusOK))
}

//go:build s3

package driver_test

import (
	"bytes"
	"crypto/rand"
	"encoding/xml"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/s3test"
	"github.com/gavel/gavel/internal/testcluster"
)

func TestScriptsOnS3(t *testing.T) {
	t.Parallel()
	playScripts(t, func(t *testing.T) site { return newPrefix(t, testBucket) }, strides{61, 97})
}

func TestScriptsOnS3InMemory(t *testing.T) {
	t.Parallel()
	playScripts(t, func(t *testing.T) site { return newPrefix(t, newMemoryBucket(t)) }, strides{7, 23})
}

// prefix is an output on S3, behind a proxy of its own.
type prefix struct {
	t      *testing.T
	bucket *s3test.Bucket
	proxy  *s3test.Proxy
	// key ends in a slash.
	key, workDir string

	mu sync.Mutex
	// begun has the uploads of scripts' drivers, by id.
	begun map[string]*upload
}

type upload struct {
	key, nonce         string
	by                 *scriptDriver
	recorded, hasParts bool
}

func newPrefix(t *testing.T, bucket *s3test.Bucket) *prefix {
	p := &prefix{t: t, bucket: bucket, proxy: s3test.NewProxy(bucket), key: testRoot + "/" + rand.Text() + "/", workDir: testcluster.MemoryDir(t), begun: map[string]*upload{}}
	p.set(s3test.Settings{})
	t.Cleanup(p.proxy.CloseIdleConnections)
	return p
}

func (p *prefix) isReal() bool { return *ownBucket != "" && p.bucket == testBucket }

func (p *prefix) set(settings s3test.Settings) {
	settings.NoPrecedence = p.isReal() // A real store applies its own precedence rule.
	require.NoError(p.t, p.proxy.Set(settings))
}

func (p *prefix) through(transport http.RoundTripper) driver.Output {
	return driver.Output{Dir: "s3://" + p.bucket.Name + "/" + p.key, Overwrite: true, S3: clientThrough(p.bucket, transport), WorkDir: p.workDir}
}

func (p *prefix) output(d *scriptDriver) driver.Output {
	return p.through(roundTripper(func(r *http.Request) (reply *http.Response, err error) {
		request := s3test.Classify(r, p.bucket.Name)
		step := request.Operation + " " + strings.TrimPrefix(request.Key, p.key)
		err = d.during("before "+step, func() (err error) {
			served, err := p.proxy.RoundTrip(r)
			if err != nil {
				return err
			}
			defer served.Body.Close()
			// Read the reply now, since a server would not wait for a held driver to read it.
			body, err := io.ReadAll(served.Body)
			reply = new(*served)
			reply.Body = io.NopCloser(bytes.NewReader(body))
			p.observe(d, request, r.Header, body)
			return err
		})
		if err == nil {
			err = d.step("after " + step)
		}
		if err != nil {
			return nil, err
		}
		return reply, nil
	}))
}

func (p *prefix) observe(d *scriptDriver, request s3test.Request, header http.Header, reply []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch request.Operation {
	case "CreateMultipartUpload":
		var result struct {
			ID string `xml:"UploadId"`
		}
		_ = xml.Unmarshal(reply, &result) // An error has no id.
		p.begun[result.ID] = &upload{key: request.Key, nonce: header.Get("X-Amz-Meta-Gavel-Nonce"), by: d}
	case "PutObject":
		for _, u := range p.begun {
			u.recorded = u.recorded || strings.HasSuffix(request.Key, u.nonce)
		}
	case "UploadPart":
		p.begun[request.UploadID].hasParts = true
	case "AbortMultipartUpload":
		assert.Equal(p.t, d.job.name, p.begun[request.UploadID].by.job.name, "it aborted another job's upload of %s", request.Key)
	}
}

func (p *prefix) keys(under string) (keys []string) {
	for pages := s3.NewListObjectsV2Paginator(p.bucket.Client, &s3.ListObjectsV2Input{Bucket: &p.bucket.Name, Prefix: new(p.key + under), EncodingType: types.EncodingTypeUrl}); pages.HasMorePages(); {
		page, err := pages.NextPage(p.t.Context())
		require.NoError(p.t, err)
		for _, object := range page.Contents {
			key, err := url.QueryUnescape(*object.Key)
			require.NoError(p.t, err)
			keys = append(keys, key)
		}
	}
	return keys
}

func (p *prefix) files() map[string]string {
	files := map[string]string{}
	for _, key := range p.keys("") {
		if name := strings.TrimPrefix(key, p.key); !strings.HasPrefix(name, driver.PrivateDir+"/") {
			object, err := p.bucket.Client.GetObject(p.t.Context(), &s3.GetObjectInput{Bucket: &p.bucket.Name, Key: &key})
			require.NoError(p.t, err)
			content, err := io.ReadAll(object.Body)
			require.NoError(p.t, errors.Join(err, object.Body.Close()))
			files[name] = string(content)
		}
	}
	return files
}

func (p *prefix) lose(job *scriptJob, name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, u := range p.begun {
		// Spare an upload that has no part yet, since losing that would only fail the attempt.
		if u.by.job == job && u.key == p.key+name && u.hasParts {
			// The abort fails if the upload is already completed, which is fine.
			_, _ = p.bucket.Client.AbortMultipartUpload(p.t.Context(), &s3.AbortMultipartUploadInput{Bucket: &p.bucket.Name, Key: &u.key, UploadId: &id})
		}
	}
}

func (p *prefix) uploads() []s3test.Upload {
	uploads, err := p.bucket.Uploads(p.t.Context(), p.key)
	require.NoError(p.t, err)
	return uploads
}

func (p *prefix) checkClean() {
	p.mu.Lock()
	defer p.mu.Unlock()
	require.Empty(p.t, slices.DeleteFunc(p.uploads(), func(left s3test.Upload) bool {
		u := p.begun[left.ID]
		return u != nil && u.by.dead && !u.recorded && !u.hasParts
	}), "uploads are left")
	p.checkNoStaging()
}

func (p *prefix) checkNoStaging() {
	require.Empty(p.t, p.keys("_gavel/staging/"), "staging is left")
	scratch, err := os.ReadDir(p.workDir)
	require.NoError(p.t, err)
	require.Empty(p.t, scratch, "local files are left")
	operations := slices.Collect(maps.Keys(p.proxy.Counts().Operations))
	require.NotContains(p.t, operations, "CopyObject")
	require.NotContains(p.t, operations, "UploadPartCopy")
}

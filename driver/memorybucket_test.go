//go:build s3

package driver_test

import (
	"crypto/md5"
	"crypto/rand"
	"encoding/xml"
	"fmt"
	"html"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gavel/gavel/internal/s3test"
)

// memoryBucket is as much of S3 as the scripts need: small files, and listings of one page. A real server is too slow for
// replaying the scripts at more than a few of their steps.
type memoryBucket struct {
	mu sync.Mutex
	// Objects are by key, and uploads by id.
	objects, uploads map[string]*memoryObject
}

type memoryObject struct {
	key     string
	content []byte
	header  http.Header
}

// As on S3, the same bytes have the same ETag.
func (o *memoryObject) etag() string { return fmt.Sprintf(`"%x"`, md5.Sum(o.content)) }

const memoryBucketName = "memory"

func newMemoryBucket(t *testing.T) *s3test.Bucket {
	server := httptest.NewServer(&memoryBucket{objects: map[string]*memoryObject{}, uploads: map[string]*memoryObject{}})
	t.Cleanup(server.Close)
	return &s3test.Bucket{Name: memoryBucketName, Client: (&s3test.Server{Endpoint: server.URL}).Client(server.Client().Transport)}
}

func (b *memoryBucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	status, reply := b.serve(s3test.Classify(r, memoryBucketName), r.Header, body, w.Header())
	if status != http.StatusOK {
		reply = "<Error><Code>" + reply + "</Code></Error>"
	}
	w.Header().Set("Content-Length", fmt.Sprint(len(reply)))
	w.WriteHeader(status)
	fmt.Fprint(w, reply)
}

func (b *memoryBucket) serve(r s3test.Request, header http.Header, body []byte, replyHeader http.Header) (status int, reply string) {
	object, upload := b.objects[r.Key], b.uploads[r.UploadID]
	switch ifMatch := header.Get("If-Match"); {
	case r.UploadID != "" && upload == nil:
		return http.StatusNotFound, "NoSuchUpload"
	case object == nil && (r.Operation == "GetObject" || r.Operation == "HeadObject" || ifMatch != ""):
		return http.StatusNotFound, "NoSuchKey"
	case object != nil && (header.Get("If-None-Match") != "" || ifMatch != "" && ifMatch != object.etag()):
		return http.StatusPreconditionFailed, "PreconditionFailed"
	}
	switch r.Operation {
	case "GetObject", "HeadObject":
		maps.Copy(replyHeader, object.header)
		replyHeader.Set("ETag", object.etag())
		return http.StatusOK, string(object.content)
	case "PutObject":
		b.objects[r.Key] = &memoryObject{key: r.Key, content: body}
	case "DeleteObject":
		delete(b.objects, r.Key)
	case "DeleteObjects":
		var batch struct {
			Keys []string `xml:"Object>Key"`
		}
		if xml.Unmarshal(body, &batch) != nil {
			return http.StatusBadRequest, "MalformedXML"
		}
		for _, key := range batch.Keys {
			delete(b.objects, key)
		}
	case "ListObjectsV2":
		reply = "<EncodingType>url</EncodingType>"
		for _, key := range slices.Sorted(maps.Keys(b.objects)) {
			if strings.HasPrefix(key, r.Key) {
				reply += "<Contents><Key>" + url.QueryEscape(key) + "</Key></Contents>"
			}
		}
	case "CreateMultipartUpload":
		id, metadata := rand.Text(), header.Clone()
		maps.DeleteFunc(metadata, func(name string, _ []string) bool { return !strings.HasPrefix(name, "X-Amz-Meta-") })
		b.uploads[id], reply = &memoryObject{key: r.Key, header: metadata}, "<UploadId>"+id+"</UploadId>"
	case "UploadPart":
		upload.content = body
		replyHeader.Set("ETag", upload.etag())
	case "ListParts":
		if upload.content != nil {
			reply = "<Part><ETag>" + upload.etag() + "</ETag></Part>"
		}
	case "CompleteMultipartUpload":
		b.objects[r.Key] = upload
		delete(b.uploads, r.UploadID)
	case "AbortMultipartUpload":
		delete(b.uploads, r.UploadID)
	case "ListMultipartUploads":
		for id, upload := range b.uploads {
			reply += "<Upload><Key>" + html.EscapeString(upload.key) + "</Key><UploadId>" + id + "</UploadId></Upload>"
		}
	default:
		return http.StatusNotImplemented, "NotImplemented"
	}
	return http.StatusOK, "<Result>" + reply + "</Result>"
}

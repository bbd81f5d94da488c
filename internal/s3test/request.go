package s3test

import (
	"cmp"
	"net/http"
	"strings"
)

// Request says what an HTTP request asks of S3.
type Request struct {
	// Operation is S3's name, such as PutObject, or Other for one that publishing has no use for.
	Operation string
	// Key is the object's key, or a listing's prefix. It is empty for DeleteObjects, whose keys are in the body.
	Key      string
	UploadID string
}

const (
	opPut         = "PutObject"
	opCopy        = "CopyObject"
	opDelete      = "DeleteObject"
	opDeleteBatch = "DeleteObjects"
	opCreate      = "CreateMultipartUpload"
	opUploadPart  = "UploadPart"
	opComplete    = "CompleteMultipartUpload"
	opListObjects = "ListObjectsV2"
	opListUploads = "ListMultipartUploads"
	opOther       = "Other"
)

type route struct {
	operation, method string
	object, copies    bool
	// parameter must be in the query, unless it is empty.
	parameter string
}

// The first route that fits a request names it.
var routes = []route{
	{"UploadPartCopy", http.MethodPut, true, true, "uploadId"},
	{opCopy, http.MethodPut, true, true, ""},
	{opUploadPart, http.MethodPut, true, false, "uploadId"},
	{opPut, http.MethodPut, true, false, ""},
	{opCreate, http.MethodPost, true, false, "uploads"},
	{opComplete, http.MethodPost, true, false, "uploadId"},
	{"AbortMultipartUpload", http.MethodDelete, true, false, "uploadId"},
	{opDelete, http.MethodDelete, true, false, ""},
	{"ListParts", http.MethodGet, true, false, "uploadId"},
	{"GetObject", http.MethodGet, true, false, ""},
	{"HeadObject", http.MethodHead, true, false, ""},
	{opDeleteBatch, http.MethodPost, false, false, "delete"},
	{opListUploads, http.MethodGet, false, false, "uploads"},
	{opListObjects, http.MethodGet, false, false, "list-type"},
	{"ListObjects", http.MethodGet, false, false, ""},
	{"HeadBucket", http.MethodHead, false, false, ""},
}

// Requests for these would otherwise pass for reads and writes of objects.
var subresources = []string{"acl", "attributes", "lifecycle", "location", "policy", "tagging", "versioning", "versions"}

// Classify reads no body. It needs the bucket's name to tell virtual-host addressing from path style.
func Classify(r *http.Request, bucket string) Request {
	key := strings.TrimPrefix(r.URL.Path, "/")
	if !strings.HasPrefix(cmp.Or(r.Host, r.URL.Host), bucket+".") {
		_, key, _ = strings.Cut(key, "/")
	}
	query := r.URL.Query()
	request := Request{Operation: opOther, Key: cmp.Or(key, query.Get("prefix")), UploadID: query.Get("uploadId")}
	for _, name := range subresources {
		if query.Has(name) {
			return request
		}
	}
	copies := r.Header.Get("X-Amz-Copy-Source") != ""
	for _, route := range routes {
		if route.method == r.Method && route.object == (key != "") && route.copies == copies && (route.parameter == "" || query.Has(route.parameter)) {
			request.Operation = route.operation
			break
		}
	}
	return request
}

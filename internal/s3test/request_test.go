package s3test

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestClassify(t *testing.T) {
	for line, want := range map[string]Request{
		"PUT /a%20b+c//d":                     {"PutObject", "a b+c//d", ""},
		"PUT /k copy":                         {"CopyObject", "k", ""},
		"PUT /k?partNumber=1&uploadId=u":      {"UploadPart", "k", "u"},
		"PUT /k?partNumber=1&uploadId=u copy": {"UploadPartCopy", "k", "u"},
		"PUT /k?tagging":                      {"Other", "k", ""},
		"POST /k?uploads":                     {"CreateMultipartUpload", "k", ""},
		"POST /k?uploadId=u":                  {"CompleteMultipartUpload", "k", "u"},
		"POST /?delete":                       {"DeleteObjects", "", ""},
		"DELETE /k?uploadId=u":                {"AbortMultipartUpload", "k", "u"},
		"DELETE /k/":                          {"DeleteObject", "k/", ""},
		"GET /k?uploadId=u":                   {"ListParts", "k", "u"},
		"GET /?uploads&prefix=p":              {"ListMultipartUploads", "p", ""},
		"GET /?list-type=2&prefix=p":          {"ListObjectsV2", "p", ""},
		"HEAD /k":                             {"HeadObject", "k", ""},
	} {
		for _, base := range []string{"http://store.test/bucket", "https://bucket.store.test"} {
			words := strings.Fields(line)
			r := httptest.NewRequest(words[0], base+words[1], nil)
			if len(words) > 2 {
				r.Header.Set("X-Amz-Copy-Source", "bucket/source")
			}
			assert.Equal(t, want, Classify(r, "bucket"), "%s at %s", line, base)
		}
	}
}

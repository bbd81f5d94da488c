package s3test

import (
	"encoding/xml"
	"net/http"
	"net/url"
	"regexp"

	"github.com/aws/aws-sdk-go-v2/service/s3"
)

var commonPrefixElement = regexp.MustCompile(`(?s)<CommonPrefixes>.*?</CommonPrefixes>`)

// hideEmptyDirs takes the directories that have no object out of a listing. SeaweedFS lists them for some seconds after
// their last object has gone, and Spark then refuses to create a table where it has just dropped one.
func (b *Bucket) hideEmptyDirs(c *call, response *http.Response) error {
	body, err := peek(response)
	encoded := c.http.URL.Query().Get("encoding-type") == "url"
	setReplyBody(response, commonPrefixElement.ReplaceAllFunc(body, func(element []byte) []byte {
		var dir struct{ Prefix string }
		if err == nil {
			err = xml.Unmarshal(element, &dir)
		}
		if err == nil && encoded {
			dir.Prefix, err = url.QueryUnescape(dir.Prefix)
		}
		if err != nil {
			return element
		}
		var under *s3.ListObjectsV2Output
		if under, err = b.Client.ListObjectsV2(c.http.Context(), &s3.ListObjectsV2Input{Bucket: &b.Name, Prefix: &dir.Prefix}); err == nil && len(under.Contents) == 0 {
			return nil
		}
		return element
	}))
	return err
}

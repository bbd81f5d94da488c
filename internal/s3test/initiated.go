package s3test

import (
	"bytes"
	"fmt"
	"net/http"
	"regexp"
	"sync"
	"time"
)

var uploadIDElement = regexp.MustCompile(`<UploadId>[^<]+</UploadId>`)

// initiated adds the time that each upload began to listings. SeaweedFS omits it, and S3A's committers crash without it.
type initiated struct {
	times sync.Map // Of time.Time, by UploadId element.
}

func (i *initiated) observe(c *call, response *http.Response) error {
	if c.Operation != opCreate && c.Operation != opListUploads {
		return nil
	}
	body, err := peek(response)
	if err != nil {
		return err
	}
	if c.Operation == opCreate {
		i.firstSeen(uploadIDElement.Find(body))
	} else if !bytes.Contains(body, []byte("<Initiated>")) {
		setReplyBody(response, uploadIDElement.ReplaceAllFunc(body, func(id []byte) []byte {
			return fmt.Appendf(nil, "%s<Initiated>%s</Initiated>", id, i.firstSeen(id).UTC().Format("2006-01-02T15:04:05.000Z"))
		}))
	}
	return nil
}

func (i *initiated) firstSeen(id []byte) time.Time {
	at, _ := i.times.LoadOrStore(string(id), time.Now())
	return at.(time.Time)
}

package s3test

import (
	"crypto/md5"
	"encoding/hex"
	"encoding/xml"
	"fmt"
	"html"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// precedence follows AWS's rule: a write or delete that is made after an upload began wins over that upload, whose
// Complete still answers 200. A completed upload counts as a write made when it began.
//
// Requests that change one key are forwarded one at a time, so that the proxy and the server agree on their order.
type precedence struct {
	keys sync.Map // Of *history, by key.
}

// history orders the events at one key.
type history struct {
	sync.Mutex
	clock   int
	changed int
	// began has the uploads that have not completed, by id.
	began map[string]int
}

func ordered(operation string) bool {
	return slices.Contains([]string{opPut, opCopy, opDelete, opDeleteBatch, opCreate, opComplete}, operation)
}

func (p *precedence) history(key string) *history {
	h, ok := p.keys.Load(key)
	if !ok {
		h, _ = p.keys.LoadOrStore(key, &history{began: map[string]int{}})
	}
	return h.(*history)
}

// lock takes the keys' locks in sorted order, so that two batch deletes cannot deadlock.
func (p *precedence) lock(keys []string) (unlock func()) {
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	for _, key := range keys {
		p.history(key).Lock()
	}
	return func() {
		for _, key := range keys {
			p.history(key).Unlock()
		}
	}
}

// superseded tells whether a Complete has lost to a later write or delete. The caller holds the key's lock.
func (p *precedence) superseded(c *call) bool {
	if c.Operation != opComplete {
		return false
	}
	h := p.history(c.Key)
	began, known := h.began[c.UploadID]
	return known && h.changed > began
}

// record notes a successful request in its keys' histories. The caller holds the keys' locks.
func (p *precedence) record(c *call, response *http.Response) error {
	body, err := peek(response)
	if err != nil {
		return err
	}
	var result struct {
		XMLName  xml.Name
		UploadID string   `xml:"UploadId"`
		Refused  []string `xml:"Error>Key"`
	}
	_ = xml.Unmarshal(body, &result) // Puts and deletes have no body.
	if response.StatusCode >= http.StatusMultipleChoices || result.XMLName.Local == "Error" {
		return nil
	}
	for _, key := range c.keys {
		h := p.history(key)
		h.clock++
		switch {
		case c.Operation == opCreate:
			h.began[result.UploadID] = h.clock
		case c.Operation == opComplete:
			h.changed = max(h.changed, h.began[c.UploadID])
			delete(h.began, c.UploadID)
		case !slices.Contains(result.Refused, key):
			h.changed = h.clock
		}
	}
	return nil
}

// spend aborts a superseded upload, and answers its Complete with success. It returns no reply if the server will refuse
// the Complete anyway, because the upload is gone or a condition fails.
func (p *Proxy) spend(c *call) (*http.Response, error) {
	ctx, b := c.http.Context(), p.bucket
	listed, err := b.Client.ListParts(ctx, &s3.ListPartsInput{Bucket: &b.Name, Key: &c.Key, UploadId: &c.UploadID})
	if notFound(err) || err == nil && len(listed.Parts) == 0 {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if holds, err := conditionsHold(c, b); !holds {
		return nil, err
	}
	if err := b.abort(ctx, c.Key, c.UploadID); err != nil {
		return nil, err
	}
	p.mu.Lock()
	p.counts.Superseded++
	p.mu.Unlock()
	return c.reply(http.StatusOK, fmt.Sprintf(
		`<CompleteMultipartUploadResult><Bucket>%s</Bucket><Key>%s</Key><ETag>"%s"</ETag></CompleteMultipartUploadResult>`,
		b.Name, html.EscapeString(c.Key), multipartETag(c.payload))), nil
}

func conditionsHold(c *call, b *Bucket) (bool, error) {
	ifMatch, ifNoneMatch := c.http.Header.Get("If-Match"), c.http.Header.Get("If-None-Match")
	if ifMatch == "" && ifNoneMatch == "" {
		return true, nil
	}
	object, err := b.Client.HeadObject(c.http.Context(), &s3.HeadObjectInput{Bucket: &b.Name, Key: &c.Key})
	if notFound(err) {
		return ifMatch == "", nil
	}
	return err == nil && ifNoneMatch == "" && strings.Trim(ifMatch, `"`) == strings.Trim(aws.ToString(object.ETag), `"`), err
}

// multipartETag is the one that the object would have had, so that the reply looks like any other.
func multipartETag(complete []byte) string {
	var parts struct {
		ETags []string `xml:"Part>ETag"`
	}
	_ = xml.Unmarshal(complete, &parts)
	digests, _ := hex.DecodeString(strings.ReplaceAll(strings.Join(parts.ETags, ""), `"`, ""))
	return fmt.Sprintf("%x-%d", md5.Sum(digests), len(parts.ETags))
}

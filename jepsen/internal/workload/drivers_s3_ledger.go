package workload

import (
	"encoding/xml"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/gavel/gavel/internal/s3test"
	"github.com/gavel/gavel/jepsen/internal/history"
)

// exchange is a request that went to the proxy, and what came of it.
type exchange struct {
	s3test.Request
	driver *faultyDriver
	header http.Header
	reply  []byte
	// late means that the driver had died, or stopped waiting, by the time of the reply.
	unanswered, succeeded, late bool
}

// uploadLedger follows a round's uploads through the drivers' requests, since S3 does not say whose an upload is.
type uploadLedger struct {
	mu      sync.Mutex
	uploads []*ledgerEntry
}

// ledgerEntry has no id if the proxy lost the reply that had it.
type ledgerEntry struct {
	history.Upload
	id, nonce string
	driver    *faultyDriver
	// afterMark means that it was recorded so late that the job's own sweep may have missed it.
	afterMark bool
}

func (l *uploadLedger) note(e exchange) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case e.Operation == s3Create && (e.succeeded || e.unanswered):
		var begun struct {
			ID string `xml:"UploadId"`
		}
		_ = xml.Unmarshal(e.reply, &begun) // A reply that was lost has no body.
		l.uploads = append(l.uploads, &ledgerEntry{
			Upload: history.Upload{Key: e.Key, Job: e.driver.job.name, ReplyLost: e.unanswered || e.late && !e.driver.died()},
			id:     begun.ID, nonce: e.header.Get("X-Amz-Meta-Gavel-Nonce"), driver: e.driver,
		})
	case e.Operation == s3Put && e.succeeded && !e.late:
		for _, u := range l.uploads {
			if u.id != "" && strings.HasSuffix(e.Key, "-"+u.nonce) {
				u.Recorded, u.afterMark = true, e.driver.job.marked.Load()
			}
		}
	case e.Operation == s3Part:
		for _, u := range l.uploads {
			u.HasPart = u.HasPart || u.id == e.UploadID
		}
	}
}

// settle gives what is known of each pending upload, and forgets the round.
func (l *uploadLedger) settle(pending []s3test.Upload) (told []history.Upload) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range pending {
		i := slices.IndexFunc(l.uploads, func(u *ledgerEntry) bool { return u.id == p.ID })
		if i < 0 {
			i = slices.IndexFunc(l.uploads, func(u *ledgerEntry) bool { return u.id == "" && u.Key == p.Key })
		}
		if i < 0 {
			told = append(told, history.Upload{Key: p.Key})
			continue
		}
		u := l.uploads[i]
		u.DriverDied = u.driver.died()
		u.NeverResumed = (u.DriverDied || u.driver.gaveUpSweep.Load()) && (u.driver.job.scenario.abandoned || u.afterMark)
		// One lost reply explains only one upload.
		told, l.uploads = append(told, u.Upload), slices.Delete(l.uploads, i, i+1)
	}
	l.uploads = nil
	return told
}

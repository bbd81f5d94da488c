package fsm

import (
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

// What each item counts against the quota, beyond its names and payloads. These decide which calls are refused, so
// they are part of the log's format: replicas that counted differently would diverge.
const (
	jobBytes           = 512
	stageBytes         = 512
	slotBytes          = 64
	failedAttemptBytes = 32
	formerDriverBytes  = 32
	hostBytes          = 512
	hostItemBytes      = 64
	eventBytes         = 256
)

// Bytes is the size of the state, as counted against the quota.
func (s *State) Bytes() int64 {
	return s.bytes
}

func (s *State) checkQuota(entry *Entry) *gavelv1.Error {
	if s.bytes < entry.GetQuotaBytes() {
		return nil
	}
	return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_QUOTA_EXCEEDED,
		"the state takes %d bytes and its quota is %d: finish or delete jobs, or raise the servers' --quota",
		s.bytes, entry.GetQuotaBytes())
}

// recharge replaces what an item was last counted as.
func (s *State) recharge(charged *int64, size int64) {
	s.bytes += size - *charged
	*charged = size
}

func (j *job) size() int64 {
	return int64(jobBytes+len(j.name)+len(j.driver)+proto.Size(j.settings)+proto.Size(j.status)) + j.formerDriversBytes
}

func (st *stage) size() int64 {
	return int64(stageBytes+len(st.name)+len(st.fingerprint)+len(st.plan)+len(st.result)+len(st.abortReason)) +
		st.slots.bytes + st.failed.bytes + 4*int64(len(st.fetchFailures.counted))
}

func eventSize(e *gavelv1.Event) int64 {
	return int64(eventBytes + proto.Size(e))
}

func (sl *slot) size() int64 {
	return int64(slotBytes + len(sl.host) + len(sl.manifest))
}

func (h *host) size() int64 {
	size := hostBytes + len(h.name) + proto.Size(h.agent) + hostItemBytes*h.drain.drainers.Len()
	for _, n := range h.notices.Scan {
		size += hostItemBytes + proto.Size(n)
	}
	for _, bar := range h.blacklist.Scan {
		size += hostItemBytes + proto.Size(bar)
	}
	for _, alias := range h.aliases {
		size += hostItemBytes + len(alias)
	}
	for _, key := range h.withdrawn {
		size += hostItemBytes + len(key)
	}
	return int64(size)
}

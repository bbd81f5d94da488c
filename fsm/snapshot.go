package fsm

import (
	"bufio"
	"encoding/binary"
	"hash/crc32"
	"io"

	"google.golang.org/protobuf/proto"

	"github.com/gavel/gavel/internal/codec"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// A snapshot is snapshotMagic, the format in one byte, and frames. A frame is a length, a CRC-32 and a Record.
const (
	snapshotMagic    = "gavel snapshot\n"
	frameHeaderBytes = 4 + crc32.Size
	// No record comes near this. It keeps a damaged length from causing a huge allocation.
	maxRecordBytes = 2 * MaxPayloadBytes
)

// Snapshot is a State at one moment. It may be saved from another goroutine while that State applies later entries.
type Snapshot struct {
	jobs           []frozenJob
	hosts          []host
	removedServers []string
	counters       *storedv1.Counters
}

type frozenJob struct {
	job    job
	stages []stage
}

// Snapshot takes time in proportion to the jobs, stages and hosts, however many slots they have.
func (s *State) Snapshot() *Snapshot {
	snapshot := &Snapshot{jobs: make([]frozenJob, 0, s.jobs.Len()), removedServers: s.removedServers.Keys(), counters: &storedv1.Counters{
		Epoch: s.epoch, FencingToken: s.fencingToken, Revision: s.revision, Level: s.level, HostForgottenRevision: s.hostForgotten,
	}}
	for _, j := range s.jobs.Scan {
		frozen := frozenJob{job: *j}
		frozen.job.formerDrivers = *j.formerDrivers.Copy()
		for _, st := range j.authorizedCommittersByStage.Scan {
			copied := *st
			copied.slots, copied.failed = st.slots.freeze(), st.failed.freeze()
			frozen.stages = append(frozen.stages, copied)
		}
		snapshot.jobs = append(snapshot.jobs, frozen)
	}
	snapshot.hosts = make([]host, 0, s.hosts.Len())
	for _, h := range s.hosts.Scan {
		frozen := *h
		frozen.notices, frozen.blacklist = *h.notices.Copy(), *h.blacklist.Copy()
		frozen.drain.drainers = *h.drain.drainers.Copy()
		snapshot.hosts = append(snapshot.hosts, frozen)
	}
	return snapshot
}

// Save writes the snapshot. Equal states give equal bytes.
func (s *Snapshot) Save(to io.Writer) error {
	w := &recordWriter{to: bufio.NewWriter(to), frame: make([]byte, frameHeaderBytes)}
	_, w.err = w.to.Write(append([]byte(snapshotMagic), Format))
	for i := range s.jobs {
		w.writeJob(&s.jobs[i].job)
		for k := range s.jobs[i].stages {
			w.writeStage(&s.jobs[i].stages[k])
		}
	}
	for i := range s.hosts {
		w.writeHost(&s.hosts[i])
	}
	for _, id := range s.removedServers {
		w.write(&storedv1.Record{Item: &storedv1.Record_RemovedServer{RemovedServer: id}})
	}
	counters := proto.CloneOf(s.counters)
	counters.Records = w.records
	w.write(&storedv1.Record{Item: &storedv1.Record_Counters{Counters: counters}})
	if w.err != nil {
		return w.err
	}
	return w.to.Flush()
}

// recordWriter keeps its first error, and writes nothing after it.
type recordWriter struct {
	to      *bufio.Writer
	frame   []byte
	records uint64
	err     error
}

func (w *recordWriter) write(record *storedv1.Record) {
	if w.err != nil {
		return
	}
	w.frame, w.err = proto.MarshalOptions{Deterministic: true}.MarshalAppend(w.frame[:frameHeaderBytes], record)
	w.writeFrame()
}

func (w *recordWriter) writeFrame() {
	if w.err != nil {
		return
	}
	body := w.frame[frameHeaderBytes:]
	binary.BigEndian.PutUint32(w.frame, uint32(len(body)))
	binary.BigEndian.PutUint32(w.frame[4:], crc32.ChecksumIEEE(body))
	_, w.err = w.to.Write(w.frame)
	w.records++
}

func (w *recordWriter) writeJob(j *job) {
	stored := &storedv1.Job{
		Name: j.name, RunId: j.runID, Epoch: j.epoch, Driver: j.driver, Settings: j.settings,
		Lease: j.lease, TtlNanos: int64(j.ttl), Renewal: j.renewal, Outcome: j.outcome,
		CreatedUnixNanos: j.createdUnixNanos, FinishedUnixNanos: j.finishedUnixNanos, Revision: j.revision, Idleness: j.idleness.describe(),
		GraceDeadlineUnixNanos: j.graceDeadline, Status: j.status,
	}
	w.write(&storedv1.Record{Item: &storedv1.Record_Job{Job: stored}})
	for driver := range j.formerDrivers.Scan {
		w.write(&storedv1.Record{Item: &storedv1.Record_FormerDriver{FormerDriver: driver}})
	}
	w.writeHistory(&j.history)
}

func (w *recordWriter) writeHistory(h *history) {
	for _, event := range h.inOrder() {
		w.write(&storedv1.Record{Item: &storedv1.Record_Event{Event: event}})
	}
}

func (w *recordWriter) writeStage(st *stage) {
	w.write(&storedv1.Record{Item: &storedv1.Record_Stage{Stage: &storedv1.Stage{
		Name: st.name, State: st.state, Partitions: st.partitions, Fingerprint: st.fingerprint, Shuffle: st.shuffle,
		StartedEpoch: st.started.epoch, StartedStageAttempt: st.started.stageAttempt,
		ResetEpoch: st.resetAt.epoch, ResetStageAttempt: st.resetAt.stageAttempt,
		Plan: st.plan, Result: st.result, AbortReason: st.abortReason, CommittedAtStop: st.committedAtStop, Revision: st.revision,
		FetchFailuresEpoch: st.fetchFailures.epoch, FetchFailuresCounted: st.fetchFailures.counted, FetchFailuresClearedBelow: st.fetchFailures.clearedBelow,
		OpenedUnixNanos: st.openedUnixNanos, StoppedUnixNanos: st.stoppedUnixNanos,
	}}})
	var message slotMessage
	for sl := range st.slots.all() {
		if w.err != nil {
			return
		}
		w.frame = codec.AppendSlotRecord(w.frame[:frameHeaderBytes], sl.describeIn(&message), sl.revision)
		w.writeFrame()
	}
	for failed := range st.failed.all() {
		w.write(&storedv1.Record{Item: &storedv1.Record_FailedAttempt{FailedAttempt: &storedv1.FailedAttempt{
			Partition: failed.partition, Attempt: failed.attempt.describe(), Host: failed.host, Planned: failed.planned,
		}}})
	}
}

func (w *recordWriter) writeHost(h *host) {
	w.write(&storedv1.Record{Item: &storedv1.Record_Host{Host: &storedv1.Host{
		Name: h.name, State: h.state, Generation: h.generation, Revision: h.revision, Notices: h.notices.Values(),
		DrainId: h.drain.id, DrainStartedUnixNanos: h.drain.startedUnixNanos, Agent: h.agent, Idleness: h.idleness.describe(),
		DrainAgeNanos: int64(h.drain.age), Aliases: h.aliases,
	}}})
	for _, key := range h.withdrawn {
		source, id := splitPairKey(key)
		w.write(&storedv1.Record{Item: &storedv1.Record_WithdrawnNotice{WithdrawnNotice: &storedv1.WithdrawnNotice{Source: source, Id: id}}})
	}
	for _, bar := range h.blacklist.Scan {
		w.write(&storedv1.Record{Item: &storedv1.Record_Bar{Bar: bar}})
	}
	for _, drainer := range h.drain.drainers.Scan {
		w.write(&storedv1.Record{Item: &storedv1.Record_Drainer{Drainer: drainer}})
	}
	w.writeHistory(&h.history)
}

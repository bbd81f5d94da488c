package fsm

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"time"

	"github.com/gavel/gavel/internal/codec"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// Restore reads what [Snapshot.Save] wrote. It returns the whole state or an error, never a part.
func Restore(from io.Reader) (*State, error) {
	r := &restorer{from: bufio.NewReader(from), state: &State{}}
	header := make([]byte, len(snapshotMagic)+1)
	if _, err := io.ReadFull(r.from, header); err != nil || string(header[:len(snapshotMagic)]) != snapshotMagic {
		return nil, errors.New("this is not a Gavel snapshot")
	}
	if err := checkFormat("snapshot", header[len(snapshotMagic)]); err != nil {
		return nil, err
	}
	for !r.done {
		if err := r.next(); err != nil {
			return nil, fmt.Errorf("the snapshot is damaged at record %d: %w", r.records, err)
		}
		r.records++
	}
	if _, err := r.from.ReadByte(); !errors.Is(err, io.EOF) {
		return nil, errors.New("the snapshot is damaged: it goes on after its last record")
	}
	r.state.indexHosts()
	return r.state, nil
}

func (s *State) indexHosts() {
	s.hostsRevision = s.hostForgotten
	for _, h := range s.hosts.Scan {
		s.hostsRevision = max(s.hostsRevision, h.revision)
		s.indexHost(h)
	}
	for _, j := range s.jobs.Scan {
		for _, st := range j.authorizedCommittersByStage.Scan {
			for sl := range st.slots.all() {
				if !st.shuffle {
					break
				} else if sl.state != free {
					s.indexOutput(j, st, sl)
				}
			}
		}
	}
	for _, h := range s.draining.Scan {
		s.awaitSomeJob(h)
	}
}

type restorer struct {
	from    *bufio.Reader
	frame   []byte
	records uint64
	done    bool
	slots   codec.SlotDecoder

	state *State
	job   *job
	stage *stage
	host  *host
}

func (r *restorer) next() error {
	header, err := r.read(frameHeaderBytes)
	if err != nil {
		return err
	}
	size, checksum := binary.BigEndian.Uint32(header), binary.BigEndian.Uint32(header[4:])
	if size > maxRecordBytes {
		return fmt.Errorf("its length is %d", size)
	}
	body, err := r.read(int(size))
	if err != nil {
		return err
	}
	if crc32.ChecksumIEEE(body) != checksum {
		return errors.New("its checksum is wrong")
	}
	if stored, revision := r.slots.Peek(body); stored != nil && r.stage != nil {
		r.stage.slots.put(slotOf(stored, revision))
		r.state.recharge(&r.stage.chargedBytes, r.stage.size())
		return nil
	}
	record := &storedv1.Record{}
	if err := unmarshalStored(body, record); err != nil {
		return err
	}
	return r.add(record)
}

func (r *restorer) read(size int) ([]byte, error) {
	r.frame = slices.Grow(r.frame[:0], size)[:size]
	_, err := io.ReadFull(r.from, r.frame)
	return r.frame, err
}

func (r *restorer) add(record *storedv1.Record) error {
	switch {
	case record.GetJob() != nil:
		r.job, r.stage = restoreJob(record.GetJob()), nil
		r.state.jobs.Set(r.job.name, r.job)
		r.state.setGrace(r.job, record.GetJob().GetGraceDeadlineUnixNanos())
		r.state.countBlacklistFor(r.job.policy(), 1)
		r.state.indexJob(r.job)
	case record.GetFormerDriver() != "" && r.job != nil:
		r.job.retire(record.GetFormerDriver())
		r.state.indexJob(r.job)
	case record.GetStage() != nil && r.job != nil:
		r.stage = restoreStage(record.GetStage())
		r.job.authorizedCommittersByStage.Set(r.stage.name, r.stage)
	case record.GetFailedAttempt() != nil && r.stage != nil:
		m := record.GetFailedAttempt()
		r.stage.failed.add(failure{partition: m.GetPartition(), attempt: attemptOf(m.GetAttempt()), host: m.GetHost(), planned: m.GetPlanned()})
	case record.GetHost() != nil:
		r.host = restoreHost(record.GetHost())
		r.state.hosts.Set(r.host.name, r.host)
		r.state.setAliases(r.host, record.GetHost().GetAliases())
	case record.GetWithdrawnNotice() != nil && r.host != nil:
		r.host.rememberWithdrawn(record.GetWithdrawnNotice().GetSource(), record.GetWithdrawnNotice().GetId())
	case record.GetBar() != nil && r.host != nil:
		r.host.blacklist.Set(pairKey(record.GetBar().GetExecutor(), record.GetBar().GetJob()), record.GetBar())
		if j, ok := r.state.jobs.Get(record.GetBar().GetJob()); ok {
			j.excludedHosts.Insert(r.host.name)
		}
	case record.GetDrainer() != nil && r.host != nil:
		r.host.drain.drainers.Set(record.GetDrainer().GetJob(), record.GetDrainer())
		if j, ok := r.state.jobs.Get(record.GetDrainer().GetJob()); ok {
			j.noteDrainerOn(r.host)
		}
	case record.GetEvent() != nil && r.host != nil:
		r.state.appendEvent(&r.host.history, record.GetEvent())
	case record.GetEvent() != nil && r.job != nil:
		r.state.appendEvent(&r.job.history, record.GetEvent())
	case record.GetRemovedServer() != "":
		r.state.removedServers.Insert(record.GetRemovedServer())
	case record.GetCounters() != nil:
		counters := record.GetCounters()
		if counters.GetRecords() != r.records {
			return fmt.Errorf("it should be record %d", counters.GetRecords())
		}
		r.state.epoch, r.state.fencingToken, r.state.revision = counters.GetEpoch(), counters.GetFencingToken(), counters.GetRevision()
		r.state.level, r.state.hostForgotten = counters.GetLevel(), counters.GetHostForgottenRevision()
		r.done = true
	default:
		return errors.New("it is out of place, or of an unknown kind")
	}
	if r.stage != nil {
		r.state.recharge(&r.stage.chargedBytes, r.stage.size())
	}
	return nil
}

func restoreJob(m *storedv1.Job) *job {
	return &job{
		name: m.GetName(), runID: m.GetRunId(), epoch: m.GetEpoch(), driver: m.GetDriver(), settings: m.GetSettings(),
		lease: m.GetLease(), ttl: time.Duration(m.GetTtlNanos()), renewal: m.GetRenewal(), outcome: m.GetOutcome(),
		createdUnixNanos: m.GetCreatedUnixNanos(), finishedUnixNanos: m.GetFinishedUnixNanos(),
		idleness: idlenessOf(m.GetIdleness()), revision: m.GetRevision(), status: m.GetStatus(),
	}
}

func restoreStage(m *storedv1.Stage) *stage {
	return &stage{
		name: m.GetName(), state: m.GetState(),
		shape:   shape{partitions: m.GetPartitions(), fingerprint: m.GetFingerprint(), shuffle: m.GetShuffle()},
		started: round{epoch: m.GetStartedEpoch(), stageAttempt: m.GetStartedStageAttempt()},
		resetAt: round{epoch: m.GetResetEpoch(), stageAttempt: m.GetResetStageAttempt()},
		plan:    m.GetPlan(), result: m.GetResult(), abortReason: m.GetAbortReason(),
		committedAtStop: m.GetCommittedAtStop(), revision: m.GetRevision(),
		openedUnixNanos: m.GetOpenedUnixNanos(), stoppedUnixNanos: m.GetStoppedUnixNanos(),
		fetchFailures: fetchFailures{epoch: m.GetFetchFailuresEpoch(), counted: m.GetFetchFailuresCounted(), clearedBelow: m.GetFetchFailuresClearedBelow()},
	}
}

func restoreHost(m *storedv1.Host) *host {
	h := &host{
		name: m.GetName(), state: m.GetState(), generation: m.GetGeneration(), revision: m.GetRevision(), agent: m.GetAgent(), idleness: idlenessOf(m.GetIdleness()),
		drain: drain{id: m.GetDrainId(), startedUnixNanos: m.GetDrainStartedUnixNanos(), age: time.Duration(m.GetDrainAgeNanos())},
	}
	for _, n := range m.GetNotices() {
		h.notices.Set(n.GetSource(), n)
	}
	return h
}

package fsm

import (
	"fmt"
	"time"

	"github.com/tidwall/btree"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/codec"
)

// State is every job, stage, slot and host. The zero value is the empty state.
type State struct {
	jobs btree.Map[string, *job]
	// leased holds the jobs whose lease is live, so that the leader need not walk finished ones.
	leased btree.Map[string, *job]
	// graces holds the jobs that are in their grace, the soonest to end first.
	graces             btree.Map[string, *job]
	jobsByBlacklistFor btree.Map[time.Duration, int]

	hosts        btree.Map[string, *host]
	hostsByAlias btree.Map[string, *host]
	// draining holds the hosts that are decommissioning, and timers those that time will change, the soonest first.
	draining      btree.Map[string, *host]
	timers        btree.Map[string, *host]
	hostsRevision uint64
	// hostForgotten is the revision at which a host was last forgotten.
	hostForgotten uint64
	// mentioned is the host of the last grant, as the call spelt it. It saves a look-up, since the next grant most likely
	// names the same host.
	mentioned string
	// searches counts the searches for a job to await. It affects no outcome.
	searches uint64

	// These are the timestamp and the quota of the entry being applied.
	now, quota int64

	// The last of each that was given out. They only rise.
	epoch, fencingToken, revision uint64

	// level is the feature level in force, or zero for the first.
	level          uint32
	removedServers btree.Set[string]

	bytes int64
}

// Apply carries out an entry from [EncodeEntry], and returns an answer for each of its calls.
// After an error the replica must stop: skipping an entry would make it diverge.
func (s *State) Apply(data []byte) ([]Answer, error) {
	entry, calls, err := splitEntry(data)
	if err != nil {
		return nil, err
	}
	s.quota = entry.GetQuotaBytes()
	s.advance(entry.GetUnixNanos())
	answers := make([]Answer, len(calls))
	decoder := &codec.CallDecoder{}
	for i := range calls {
		call, err := decodeCall(decoder, calls[i])
		if err != nil {
			return nil, fmt.Errorf("the log entry cannot be read: %w", err)
		}
		answers[i] = s.apply(entry, call)
	}
	s.lapse(entry.GetLapsed())
	for _, report := range entry.GetAgents() {
		s.reportAgent(report)
	}
	if aging := entry.GetAging(); aging != nil {
		s.ageJobs(aging)
		s.ageHosts(aging)
	}
	s.changeServers(entry)
	return answers, nil
}

func (s *State) apply(entry *Entry, call *gavelv1.Call) Answer {
	switch request := call.GetRequest().(type) {
	case *gavelv1.Call_Commit:
		return s.commit(entry, request.Commit)
	case *gavelv1.Call_CanCommit:
		return s.canCommit(entry, request.CanCommit)
	case *gavelv1.Call_AcquireJob:
		return answer(s.acquireJob(entry, request.AcquireJob))
	case *gavelv1.Call_RenewJob:
		return answer(s.renewJob(request.RenewJob))
	case *gavelv1.Call_ReleaseJob:
		return answer(s.releaseJob(request.ReleaseJob))
	case *gavelv1.Call_FinishJob:
		return answer(s.finishJob(entry, request.FinishJob))
	case *gavelv1.Call_DeleteJob:
		return answer(s.deleteJob(request.DeleteJob))
	case *gavelv1.Call_StartStage:
		return answer(s.startStage(entry, request.StartStage))
	case *gavelv1.Call_TaskCompleted:
		return answer(s.taskCompleted(request.TaskCompleted))
	case *gavelv1.Call_DiscardOutput:
		return answer(s.discardOutput(request.DiscardOutput))
	case *gavelv1.Call_MoveOutput:
		return answer(s.moveOutput(entry, request.MoveOutput))
	case *gavelv1.Call_SealStage:
		return answer(s.sealStage(request.SealStage))
	case *gavelv1.Call_EndStage:
		return answer(s.endStage(entry, request.EndStage))
	case *gavelv1.Call_AbortStage:
		return answer(s.abortStage(entry, request.AbortStage))
	case *gavelv1.Call_DecommissionHost:
		return answer(s.decommissionHost(request.DecommissionHost))
	case *gavelv1.Call_RecommissionHost:
		return answer(s.recommissionHost(request.RecommissionHost))
	case *gavelv1.Call_ReleaseHost:
		return answer(s.releaseHost(entry, request.ReleaseHost))
	case *gavelv1.Call_ExcludeHost:
		return answer(s.excludeHost(entry, request.ExcludeHost))
	case *gavelv1.Call_IncludeHost:
		return answer(s.includeHost(entry, request.IncludeHost))
	case *gavelv1.Call_ReportFetchFailure:
		return answer(s.reportFetchFailure(request.ReportFetchFailure))
	case *gavelv1.Call_ReportJob:
		return answer(s.reportJob(request.ReportJob))
	default:
		return s.Read(call)
	}
}

// jobChanged must be called after every change of a job's driver, lease or outcome.
func (s *State) jobChanged(j *job) {
	s.noteJobChange(j)
	s.reviewDrainsAwaiting(j)
}

func (s *State) noteJobChange(j *job) {
	_, wasLive := s.leased.Get(j.name)
	s.updateGrace(j, wasLive)
	s.revision++
	j.revision = s.revision
	s.indexJob(j)
	if s.atFirstLevel() {
		s.changeEveryDrainingHost()
	}
}

// indexJob brings up to date all that is derived from a job.
func (s *State) indexJob(j *job) {
	s.recharge(&j.chargedBytes, j.size())
	if j.lease == gavelv1.LeaseState_LEASE_STATE_LIVE {
		s.leased.Set(j.name, j)
	} else {
		s.leased.Delete(j.name)
	}
}

// stageChanged must be called after every change that GetStage shows.
func (s *State) stageChanged(j *job, st *stage) {
	s.revision++
	j.revision, st.revision = s.revision, s.revision
	s.recharge(&st.chargedBytes, st.size())
}

// setSlot stores a slot under a new revision, and returns it as stored.
func (s *State) setSlot(j *job, st *stage, sl slot) slot {
	sl.revision = s.revision + 1
	sl = st.slots.put(sl)
	if st.shuffle && sl.state != free {
		s.indexOutput(j, st, &sl)
	}
	if st.slots.count[committed] == st.partitions {
		st.fetchFailures.clear()
	}
	s.stageChanged(j, st)
	return sl
}

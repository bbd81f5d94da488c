package fsm

import (
	"cmp"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

// Limits on a call.
const (
	// MaxNameBytes bounds the name of a job, stage, driver, host, executor or source, and a notice's id and reason.
	MaxNameBytes = 512
	// MaxPartitions bounds one stage.
	MaxPartitions = 10_000_000
	// MaxPayloadBytes bounds a manifest or a plan. A longer list goes in a file that the payload names.
	MaxPayloadBytes = 1 << 20
	// MaxNoteBytes bounds a fingerprint, a stage's result and the reason for an abort.
	MaxNoteBytes = 64 << 10
	// MaxReportBytes bounds each text of a ReportJob, and MaxReportItems its failures and notes together.
	MaxReportBytes = 2 << 10
	MaxReportItems = 100
	// MaxWait bounds how long one read blocks.
	MaxWait = time.Hour
	// MaxRequestBytes bounds a request, and so a batch.
	MaxRequestBytes = 8 << 20
	// MaxBatchCalls bounds the calls in a batch.
	MaxBatchCalls = 4096
	// MaxHosts bounds the hosts that notices, bars and agents can add.
	MaxHosts = 100_000
	// MaxSources bounds the notices on one host.
	MaxSources = 32
	// MaxAliases bounds a host's other names and addresses.
	MaxAliases = 8
	// MaxNamedHosts bounds the hosts that one ListHosts names.
	MaxNamedHosts = 100
	// MaxBars bounds the bars on one host. Jobs' bars and operators' bars are counted separately.
	MaxBars = 256
	// MaxStageAttempts bounds a job's two limits on a stage's attempts.
	MaxStageAttempts = 10_000

	maxPageSize = 2000
)

// Validate checks all that can be checked of a call without the state.
func Validate(call *gavelv1.Call) *gavelv1.Error {
	if err := checkKnown(call); err != nil {
		return err
	}
	switch request := call.GetRequest().(type) {
	case *gavelv1.Call_Commit:
		r := request.Commit
		return cmp.Or(checkStage(r), checkAttempt(r.GetAttempt()), checkText("host", r.GetHost(), MaxNameBytes),
			checkSize("manifest", len(r.GetManifest()), MaxPayloadBytes))
	case *gavelv1.Call_CanCommit:
		r := request.CanCommit
		return cmp.Or(checkStage(r), checkAttempt(r.GetAttempt()), checkText("host", r.GetHost(), MaxNameBytes))
	case *gavelv1.Call_AcquireJob:
		r := request.AcquireJob
		return cmp.Or(checkName("job", r.GetJob()), checkName("driver", r.GetDriver()), checkTTL(r.GetTtl()), checkSettings(r.GetSettings()))
	case *gavelv1.Call_RenewJob:
		return checkName("job", request.RenewJob.GetJob())
	case *gavelv1.Call_AttendJob:
		return cmp.Or(checkName("job", request.AttendJob.GetJob()), checkWait(request.AttendJob.GetWait()))
	case *gavelv1.Call_ReleaseJob:
		return checkName("job", request.ReleaseJob.GetJob())
	case *gavelv1.Call_FinishJob:
		r := request.FinishJob
		return cmp.Or(checkName("job", r.GetJob()), checkEnum("outcome", int32(r.GetOutcome()), gavelv1.Outcome_name))
	case *gavelv1.Call_DeleteJob:
		if request.DeleteJob.GetRunId() == 0 {
			return badRequest("runId is missing")
		}
		return checkName("job", request.DeleteJob.GetJob())
	case *gavelv1.Call_GetJob:
		return cmp.Or(checkName("job", request.GetJob.GetJob()), checkWait(request.GetJob.GetWait()))
	case *gavelv1.Call_ListJobs:
		return cmp.Or(checkText("prefix", request.ListJobs.GetPrefix(), MaxNameBytes), checkText("search", request.ListJobs.GetSearch(), MaxNameBytes),
			checkPage(request.ListJobs))
	case *gavelv1.Call_StartStage:
		r := request.StartStage
		return cmp.Or(checkStage(r), checkCount("stageAttempt", r.GetStageAttempt()), checkPartitions(r.GetPartitions()),
			checkText("fingerprint", r.GetFingerprint(), MaxNoteBytes))
	case *gavelv1.Call_TaskCompleted:
		r := request.TaskCompleted
		return cmp.Or(checkStage(r), checkAttempt(r.GetAttempt()), checkEnum("reason", int32(r.GetReason()), gavelv1.Reason_name))
	case *gavelv1.Call_DiscardOutput:
		return cmp.Or(checkStage(request.DiscardOutput), checkAttempt(request.DiscardOutput.GetAttempt()))
	case *gavelv1.Call_MoveOutput:
		r := request.MoveOutput
		return cmp.Or(checkStage(r), checkAttempt(r.GetAttempt()), checkOriginal(r), checkText("host", r.GetHost(), MaxNameBytes),
			checkSize("manifest", len(r.GetManifest()), MaxPayloadBytes))
	case *gavelv1.Call_SealStage:
		return cmp.Or(checkStage(request.SealStage), checkSize("plan", len(request.SealStage.GetPlan()), MaxPayloadBytes))
	case *gavelv1.Call_EndStage:
		return cmp.Or(checkStage(request.EndStage), checkSize("result", len(request.EndStage.GetResult()), MaxNoteBytes))
	case *gavelv1.Call_AbortStage:
		return cmp.Or(checkStage(request.AbortStage), checkText("reason", request.AbortStage.GetReason(), MaxNoteBytes))
	case *gavelv1.Call_GetStage:
		return cmp.Or(checkStage(request.GetStage), checkWait(request.GetStage.GetWait()), checkPage(request.GetStage))
	case *gavelv1.Call_GetStageMap:
		r := request.GetStageMap
		return cmp.Or(checkStage(r), checkCount("start", r.GetStart()), checkCount("end", r.GetEnd()), checkCount("maxCells", r.GetMaxCells()))
	case *gavelv1.Call_ListStages:
		return cmp.Or(checkName("job", request.ListStages.GetJob()), checkPage(request.ListStages))
	case *gavelv1.Call_DecommissionHost:
		r := request.DecommissionHost
		if strings.HasPrefix(r.GetSource(), AgentSourcePrefix) {
			return badRequest("sources that start with %q are kept for agents", AgentSourcePrefix)
		}
		return cmp.Or(checkNotice(r), checkTimeout(r.GetTimeout()), checkText("reason", r.GetReason(), MaxNameBytes))
	case *gavelv1.Call_RecommissionHost:
		return checkNotice(request.RecommissionHost)
	case *gavelv1.Call_ReleaseHost:
		return cmp.Or(checkName("job", request.ReleaseHost.GetJob()), checkHost(request.ReleaseHost.GetHost()))
	case *gavelv1.Call_ExcludeHost:
		r := request.ExcludeHost
		return cmp.Or(checkBar(r), checkTimeout(r.GetTimeout()), checkText("reason", r.GetReason(), MaxNameBytes))
	case *gavelv1.Call_IncludeHost:
		return checkBar(request.IncludeHost)
	case *gavelv1.Call_ListHosts:
		r := request.ListHosts
		return cmp.Or(checkText("job", r.GetJob(), MaxNameBytes), checkWait(r.GetWait()), checkPage(r), checkNamedHosts(r.GetHosts()))
	case *gavelv1.Call_ReportFetchFailure:
		r := request.ReportFetchFailure
		return cmp.Or(checkStage(r), checkCount("stageAttempt", r.GetStageAttempt()), checkName("sourceStage", r.GetSourceStage()), checkAttempt(r.GetAttempt()))
	case *gavelv1.Call_ReportJob:
		return checkReport(request.ReportJob)
	case *gavelv1.Call_GetHistory:
		r := request.GetHistory
		if (r.GetJob() == "") == (r.GetHost() == "") {
			return badRequest("give either job or host")
		}
		return cmp.Or(checkText("job", r.GetJob(), MaxNameBytes), checkText("host", r.GetHost(), MaxNameBytes))
	}
	return badRequest("the call is empty")
}

func checkReport(r *gavelv1.ReportJobRequest) *gavelv1.Error {
	if items := len(r.GetFailures()) + len(r.GetNotes()); items > MaxReportItems {
		return pastLimit("the report has %d failures and notes, and the limit is %d", items, MaxReportItems)
	} else if r.GetSequence() == 0 {
		return badRequest("sequence is missing: count a driver's reports from 1")
	}
	err := cmp.Or(checkName("job", r.GetJob()), checkText("output", r.GetOutput(), MaxReportBytes), checkText("failure", r.GetFailure(), MaxReportBytes),
		checkText("wait.text", r.GetWait().GetText(), MaxReportBytes), checkDuration("wait.waited", r.GetWait().GetWaited()))
	for _, f := range r.GetFailures() {
		err = cmp.Or(err, checkName("failures.stage", f.GetStage()), checkText("failures.host", f.GetHost(), MaxNameBytes),
			checkText("failures.input", f.GetInput(), MaxReportBytes), checkText("failures.error", f.GetError(), MaxReportBytes))
	}
	for _, note := range r.GetNotes() {
		err = cmp.Or(err, checkText("notes", note, MaxReportBytes))
	}
	return err
}

func badRequest(format string, args ...any) *gavelv1.Error {
	return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_BAD_REQUEST, format, args...)
}

func pastLimit(format string, args ...any) *gavelv1.Error {
	return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_LIMIT_EXCEEDED, format, args...)
}

func checkStage(r interface {
	GetJob() string
	GetStage() string
},
) *gavelv1.Error {
	return cmp.Or(checkName("job", r.GetJob()), checkName("stage", r.GetStage()))
}

func checkName(field, name string) *gavelv1.Error {
	if name == "" {
		return badRequest("%s is empty", field)
	}
	return checkText(field, name, MaxNameBytes)
}

func checkText(field, text string, limit int) *gavelv1.Error {
	if !utf8.ValidString(text) {
		return badRequest("%s is not UTF-8", field)
	}
	return checkSize(field, len(text), limit)
}

func checkSize(field string, size, limit int) *gavelv1.Error {
	if size > limit {
		return pastLimit("%s has %d bytes, and the limit is %d", field, size, limit)
	}
	return nil
}

func checkCount(field string, count int32) *gavelv1.Error {
	if count < 0 {
		return badRequest("%s is negative", field)
	}
	return nil
}

func checkPartitions(partitions int32) *gavelv1.Error {
	if partitions > MaxPartitions {
		return pastLimit("partitions is %d, and the limit is %d", partitions, MaxPartitions)
	}
	return checkCount("partitions", partitions)
}

func checkAttempt(a *gavelv1.Attempt) *gavelv1.Error {
	if a == nil {
		return badRequest("attempt is missing")
	}
	return cmp.Or(checkCount("attempt.stageAttempt", a.GetStageAttempt()), checkCount("attempt.number", a.GetNumber()))
}

func checkOriginal(r *gavelv1.MoveOutputRequest) *gavelv1.Error {
	if r.GetOriginal() == nil {
		return badRequest("original is missing")
	} else if attemptOf(r.GetOriginal()) == attemptOf(r.GetAttempt()) {
		return badRequest("attempt is the original: give the copy an attempt of its own")
	}
	return nil
}

func checkEnum(field string, value int32, names map[int32]string) *gavelv1.Error {
	if _, known := names[value]; value == 0 || !known {
		return badRequest("%s is missing or unknown: give a value such as %s", field, names[1])
	}
	return nil
}

func checkDuration(field string, d *durationpb.Duration) *gavelv1.Error {
	if d != nil && (!d.IsValid() || d.AsDuration() < 0) {
		return badRequest("%s is negative or malformed", field)
	}
	return nil
}

func checkTTL(ttl *durationpb.Duration) *gavelv1.Error {
	if ttl != nil && ttl.AsDuration() == 0 {
		return badRequest("ttl is zero")
	}
	return checkDuration("ttl", ttl)
}

func checkWait(wait *durationpb.Duration) *gavelv1.Error {
	if wait.AsDuration() > MaxWait {
		return pastLimit("wait is %v, and the limit is %v", wait.AsDuration(), MaxWait)
	}
	return checkDuration("wait", wait)
}

func checkPage(r interface {
	GetPageSize() int32
	GetPageToken() string
},
) *gavelv1.Error {
	return cmp.Or(checkCount("pageSize", r.GetPageSize()), checkText("pageToken", r.GetPageToken(), 2*MaxNameBytes))
}

func checkSettings(s *gavelv1.JobSettings) *gavelv1.Error {
	if s == nil {
		return nil
	}
	return cmp.Or(
		checkDuration("settings.blacklistDecommissioningTimeout", s.GetBlacklistDecommissioningTimeout()),
		checkDuration("settings.decommissioningTimeoutThreshold", s.GetDecommissioningTimeoutThreshold()),
		checkDuration("settings.drainGrace", s.GetDrainGrace()),
		checkAttemptLimit("settings.maxConsecutiveStageAttempts", s.MaxConsecutiveStageAttempts),
		checkAttemptLimit("settings.maxStageAttempts", s.MaxStageAttempts),
	)
}

func checkAttemptLimit(field string, limit *int32) *gavelv1.Error {
	if limit != nil && (*limit < 1 || *limit > MaxStageAttempts) {
		return badRequest("%s is %d, and must be from 1 to %d", field, *limit, MaxStageAttempts)
	}
	return nil
}

func checkHost(name string) *gavelv1.Error {
	return cmp.Or(checkText("host", name, MaxNameBytes), checkName("host", protocol.HostName(name)))
}

func checkNamedHosts(names []string) (err *gavelv1.Error) {
	if len(names) > MaxNamedHosts {
		return pastLimit("hosts has %d names, and the limit is %d", len(names), MaxNamedHosts)
	}
	for _, name := range names {
		err = cmp.Or(err, checkHost(name))
	}
	return err
}

// checkKeyPart is for the first part of a pairKey.
func checkKeyPart(field, text string) *gavelv1.Error {
	if strings.ContainsRune(text, 0) {
		return badRequest("%s has a NUL", field)
	}
	return checkText(field, text, MaxNameBytes)
}

func checkTimeout(timeout *durationpb.Duration) *gavelv1.Error {
	if timeout != nil && !timeout.IsValid() {
		return badRequest("timeout is malformed")
	}
	return nil
}

func checkNotice(r interface {
	GetHost() string
	GetSource() string
	GetNoticeId() string
},
) *gavelv1.Error {
	return cmp.Or(checkHost(r.GetHost()), checkKeyPart("source", r.GetSource()), checkText("noticeId", r.GetNoticeId(), MaxNameBytes))
}

func checkBar(r interface {
	GetHost() string
	GetJob() string
	GetExecutor() string
	GetEpoch() uint64
},
) *gavelv1.Error {
	if r.GetEpoch() != 0 && r.GetJob() == "" {
		return badRequest("job is empty, though an epoch is given")
	}
	return cmp.Or(checkHost(r.GetHost()), checkText("job", r.GetJob(), MaxNameBytes), checkKeyPart("executor", r.GetExecutor()))
}

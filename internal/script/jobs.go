package script

import (
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

// jobRequest gives nil unless the step is about a job or its stages.
func (s *Script) jobRequest(w words) proto.Message {
	job, epoch := s.job(w), s.epoch(w)
	host, generation := w.options["host"], uint64(number(w.options["generation"]))
	stage, partitionText, _ := strings.Cut(w.at(1), "/")
	partition := number(partitionText)
	attempt := s.attempt(w.at(2))

	switch w.at(0) {
	case "acquire":
		return &gavelv1.AcquireJobRequest{Job: job, Driver: w.at(1), Ttl: durationpb.New(time.Hour), ReplaceEpoch: s.epochs[w.options["replace"]], Settings: w.settings()}
	case "takeover":
		return &gavelv1.AcquireJobRequest{Job: job, Driver: w.at(1), Ttl: durationpb.New(time.Hour), ReplaceEpoch: epoch, Settings: w.settings()}
	case "renew":
		return &gavelv1.RenewJobRequest{Job: job, Epoch: epoch}
	case "release":
		return &gavelv1.ReleaseJobRequest{Job: job, Epoch: epoch}
	case "finish":
		if w.has("FAILED") {
			return &gavelv1.FinishJobRequest{Job: job, Epoch: epoch, Outcome: gavelv1.Outcome_OUTCOME_FAILED}
		}
		return &gavelv1.FinishJobRequest{Job: job, Epoch: epoch, Outcome: gavelv1.Outcome_OUTCOME_SUCCEEDED}
	case "delete":
		if w.has("run") {
			return &gavelv1.DeleteJobRequest{Job: job, RunId: s.epochs[w.options["run"]]}
		}
		return &gavelv1.DeleteJobRequest{Job: job, RunId: s.epochs["A"]}
	case "start":
		return &gavelv1.StartStageRequest{
			Job: job, Epoch: epoch, Stage: stage, Partitions: number(w.at(2)), StageAttempt: number(w.options["attempt"]),
			Fingerprint: w.options["print"], Shuffle: w.has("shuffle"), Reset_: w.has("reset"),
		}
	case "ask":
		return &gavelv1.CanCommitRequest{Job: job, Stage: stage, Partition: partition, Attempt: attempt, Host: host, HostGeneration: generation}
	case "commit":
		return &gavelv1.CommitRequest{
			Job: job, Stage: stage, Partition: partition, Attempt: attempt, Host: host, HostGeneration: generation, Manifest: []byte(w.options["manifest"]),
		}
	case "done":
		reason := gavelv1.Reason(gavelv1.Reason_value["REASON_"+w.at(3)])
		return &gavelv1.TaskCompletedRequest{Job: job, Epoch: epoch, Stage: stage, Partition: partition, Attempt: attempt, Reason: reason}
	case "discard":
		return &gavelv1.DiscardOutputRequest{Job: job, Epoch: epoch, Stage: stage, Partition: partition, Attempt: attempt}
	case "move":
		return &gavelv1.MoveOutputRequest{
			Job: job, Stage: stage, Partition: partition, Original: s.attempt(w.options["from"]), Attempt: attempt,
			Host: host, HostGeneration: generation, Manifest: []byte(w.options["manifest"]),
		}
	case "fetch":
		return &gavelv1.ReportFetchFailureRequest{
			Job: job, Epoch: epoch, Stage: w.options["reader"], StageAttempt: number(w.options["attempt"]),
			SourceStage: stage, Partition: partition, Attempt: attempt,
		}
	case "seal":
		return &gavelv1.SealStageRequest{Job: job, Epoch: epoch, Stage: stage, Plan: []byte(w.options["plan"])}
	case "end":
		return &gavelv1.EndStageRequest{Job: job, Epoch: epoch, Stage: stage, Result: []byte(w.options["result"])}
	case "abort":
		return &gavelv1.AbortStageRequest{Job: job, Epoch: epoch, Stage: stage, Reason: "scripted"}
	case "slots":
		return &gavelv1.GetStageRequest{Job: job, Stage: stage}
	}
	return nil
}

func (s *Script) attempt(text string) *gavelv1.Attempt {
	parts := append(strings.Split(text, "."), "", "")
	return &gavelv1.Attempt{Epoch: s.epochs[parts[0]], StageAttempt: number(parts[1]), Number: number(parts[2])}
}

func (w words) settings() *gavelv1.JobSettings {
	settings := &gavelv1.JobSettings{
		BlacklistDecommissioning: w.toggle("blacklist"), BlacklistDecommissioningTimeout: w.duration("blacklist-for"),
		CleanupExpiredHost: w.toggle("cleanup"), DecommissioningTimeoutThreshold: w.duration("threshold"),
		IgnoreDecommissionFetchFailure: w.toggle("excuse"), DrainGrace: w.duration("grace"),
		MaxConsecutiveStageAttempts: w.count("consecutive"), MaxStageAttempts: w.count("attempts"),
	}
	if proto.Size(settings) == 0 {
		return nil
	}
	return settings
}

func (s *Script) outcome(result *gavelv1.Result) string {
	yesNo := map[bool]string{true: "yes", false: "no"}
	switch response := protocol.Unwrap(result).(type) {
	case *gavelv1.Error:
		return response.GetCode()
	case *gavelv1.AcquireJobResponse:
		return yesNo[response.GetAcquired()]
	case *gavelv1.DeleteJobResponse:
		return yesNo[response.GetDeleted()]
	case *gavelv1.SealStageResponse:
		return strings.TrimSpace("ok " + string(response.GetPlan()))
	case *gavelv1.ReportFetchFailureResponse:
		if response.GetExhausted() {
			return fmt.Sprint(response.GetFailures(), " exhausted")
		}
		return fmt.Sprint(response.GetFailures())
	case *gavelv1.GetStageResponse:
		return s.describe(response)
	case interface{ GetVerdict() gavelv1.Verdict }:
		return strings.TrimPrefix(response.GetVerdict().String(), "VERDICT_")
	case interface{ GetState() gavelv1.StageState }:
		return strings.TrimPrefix(response.GetState().String(), "STAGE_STATE_")
	case nil:
		return "no answer"
	}
	return "ok"
}

func (s *Script) describe(stage *gavelv1.GetStageResponse) string {
	text := strings.TrimSpace(strings.TrimPrefix(stage.GetState().String(), "STAGE_STATE_") + " " + string(stage.GetResult()))
	for _, slot := range stage.GetSlots() {
		a, sign, driver := slot.GetAttempt(), "?", ""
		if slot.GetCommitted() {
			sign = "="
		}
		for name, epoch := range s.epochs {
			if epoch == a.GetEpoch() {
				driver = name
			}
		}
		text += strings.TrimSuffix(fmt.Sprintf(" %d%s%s.%d.%d:%s", slot.GetPartition(), sign, driver, a.GetStageAttempt(), a.GetNumber(), slot.GetManifest()), ":")
	}
	return text
}

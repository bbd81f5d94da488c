// Package script runs the test scripts in fsm/testdata against anything that answers calls.
//
// A script starts at a line "== title", on a new job held by driver A. Each step is "command -> outcome". The outcome
// is a verdict, a stage state, "ok", an error's code or an error's reason. s/0 is partition 0 of stage s, and A.1.2 is
// the attempt of driver A's epoch with stage attempt 1 and number 2. A driver's call comes from the driver that last
// acquired the job, or from the one in by=.
//
//	acquire B [replace=A]      -> yes or no
//	takeover B                    acquire, replacing the current driver; it must succeed
//	renew, release, finish [FAILED]
//	delete [run=A]             -> yes or no; the run is the first driver's unless given
//	start s PARTITIONS [attempt=N] [print=TEXT] [shuffle] [reset]
//	ask s/0 A.0.0                 CanCommit
//	commit s/0 A.0.0 [manifest=TEXT]
//	done s/0 A.0.0 REASON         TaskCompleted
//	discard s/0 A.0.0
//	seal s [plan=TEXT]         -> ok, followed by the plan if there is one
//	end s [result=TEXT], abort s
//	slots s                    -> the state, the result if any, and each slot as 0=A.0.0:manifest, or 0?A.0.0 if held
package script

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/wire"
)

// Script is one scenario, and how far it has run.
type Script struct {
	Title string
	steps []step

	epochs  map[string]uint64
	current string
}

type step struct {
	place, command, want string
}

// Load reads a file of scripts.
func Load(path string) ([]*Script, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var scripts []*Script
	for i, line := range strings.Split(string(data), "\n") {
		place := fmt.Sprintf("%s:%d", path, i+1)
		line, _, _ = strings.Cut(line, "#")
		command, want, hasOutcome := strings.Cut(strings.TrimSpace(line), " -> ")
		switch title, isTitle := strings.CutPrefix(command, "== "); {
		case isTitle:
			scripts = append(scripts, &Script{Title: title, steps: []step{{place, "acquire A", "yes"}}, epochs: map[string]uint64{}})
			continue
		case command == "":
			continue
		case strings.HasPrefix(command, "takeover "):
			want = "yes"
		case !hasOutcome || len(scripts) == 0:
			return nil, fmt.Errorf("%s: a step needs a script and an outcome", place)
		}
		last := scripts[len(scripts)-1]
		last.steps = append(last.steps, step{place, command, want})
	}
	return scripts, nil
}

// Done tells whether every step has run.
func (s *Script) Done() bool {
	return len(s.steps) == 0
}

// Step runs the next step, on the job named by the script's title.
func (s *Script) Step(answer func(*gavelv1.Call) *gavelv1.Result) error {
	next := s.steps[0]
	s.steps = s.steps[1:]
	words := parse(next.command)
	request := s.request(words)
	if request == nil {
		return fmt.Errorf("%s: unknown command %q", next.place, next.command)
	}
	result := answer(wire.NewCall(request))
	if result.GetAcquireJob().GetAcquired() {
		s.current = words.at(1)
		s.epochs[s.current] = result.GetAcquireJob().GetEpoch()
	}
	got := s.outcome(result)
	if failure := result.GetError(); got != next.want && (failure == nil || failure.GetReason().String() != "ERROR_REASON_"+next.want) {
		return fmt.Errorf("%s: %s -> %s, want %s (%v)", next.place, next.command, got, next.want, result)
	}
	return nil
}

type words struct {
	plain   []string
	options map[string]string
}

func parse(command string) words {
	w := words{options: map[string]string{}}
	for word := range strings.FieldsSeq(command) {
		key, value, _ := strings.Cut(word, "=")
		w.plain, w.options[key] = append(w.plain, word), value
	}
	return w
}

func (w words) at(i int) string {
	return append(w.plain, "", "", "")[i]
}

func (w words) has(option string) bool {
	_, ok := w.options[option]
	return ok
}

func number(text string) int32 {
	n, _ := strconv.ParseInt(text, 10, 32) // A number that is left out is 0.
	return int32(n)
}

func (s *Script) request(w words) proto.Message {
	job, epoch := s.Title, s.epochs[s.current]
	if w.has("by") {
		epoch = s.epochs[w.options["by"]]
	}
	stage, partitionText, _ := strings.Cut(w.at(1), "/")
	partition := number(partitionText)
	parts := append(strings.Split(w.at(2), "."), "", "")
	attempt := &gavelv1.Attempt{Epoch: s.epochs[parts[0]], StageAttempt: number(parts[1]), Number: number(parts[2])}

	switch w.at(0) {
	case "acquire":
		return &gavelv1.AcquireJobRequest{Job: job, Driver: w.at(1), Ttl: durationpb.New(time.Hour), ReplaceEpoch: s.epochs[w.options["replace"]]}
	case "takeover":
		return &gavelv1.AcquireJobRequest{Job: job, Driver: w.at(1), Ttl: durationpb.New(time.Hour), ReplaceEpoch: epoch}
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
		return &gavelv1.CanCommitRequest{Job: job, Stage: stage, Partition: partition, Attempt: attempt}
	case "commit":
		return &gavelv1.CommitRequest{Job: job, Stage: stage, Partition: partition, Attempt: attempt, Manifest: []byte(w.options["manifest"])}
	case "done":
		reason := gavelv1.Reason(gavelv1.Reason_value["REASON_"+w.at(3)])
		return &gavelv1.TaskCompletedRequest{Job: job, Epoch: epoch, Stage: stage, Partition: partition, Attempt: attempt, Reason: reason}
	case "discard":
		return &gavelv1.DiscardOutputRequest{Job: job, Epoch: epoch, Stage: stage, Partition: partition, Attempt: attempt}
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

func (s *Script) outcome(result *gavelv1.Result) string {
	yesNo := map[bool]string{true: "yes", false: "no"}
	switch response := wire.Unwrap(result).(type) {
	case *gavelv1.Error:
		return response.GetCode()
	case *gavelv1.AcquireJobResponse:
		return yesNo[response.GetAcquired()]
	case *gavelv1.DeleteJobResponse:
		return yesNo[response.GetDeleted()]
	case *gavelv1.SealStageResponse:
		return strings.TrimSpace("ok " + string(response.GetPlan()))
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

package script

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

// Script is one scenario, and how far it has run.
type Script struct {
	Title string
	// Leader may be nil if no step needs it.
	Leader Leader
	steps  []step

	// epochs is by driver, and current has each job's driver.
	epochs  map[string]uint64
	current map[string]string
	drains  []uint64
	watched uint64
	// lastEvents has the sequence of the last event shown, by the first argument of the step "events".
	lastEvents map[string]uint64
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
			scripts = append(scripts, &Script{
				Title: title, steps: []step{{place, "acquire A", "yes"}}, epochs: map[string]uint64{}, current: map[string]string{}, lastEvents: map[string]uint64{},
			})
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

// Step runs the next step. The script's own job is named by its title.
func (s *Script) Step(answer func(*gavelv1.Call) *gavelv1.Result) error {
	next := s.steps[0]
	s.steps = s.steps[1:]
	got, result, err := s.run(next.command, answer)
	if err != nil {
		return fmt.Errorf("%s: %w", next.place, err)
	}
	if failure := result.GetError(); got != next.want && (failure == nil || failure.GetReason().String() != "ERROR_REASON_"+next.want) {
		return fmt.Errorf("%s: %s -> %s, want %s (%v)", next.place, next.command, got, next.want, result)
	}
	return nil
}

func (s *Script) run(command string, answer func(*gavelv1.Call) *gavelv1.Result) (string, *gavelv1.Result, error) {
	w, err := parse(command)
	if err != nil {
		return "", nil, err
	}
	if got := s.lead(w); got != "" {
		return got, nil, nil
	}
	request := cmp.Or(s.jobRequest(w), s.hostRequest(w), s.historyRequest(w))
	if request == nil {
		return "", nil, fmt.Errorf("unknown command %q, or one that needs a leader", command)
	}
	result := answer(protocol.NewCall(request))
	if result.GetAcquireJob().GetAcquired() {
		s.current[s.job(w)], s.epochs[w.at(1)] = w.at(1), result.GetAcquireJob().GetEpoch()
	}
	if history := result.GetGetHistory(); history != nil {
		return s.describeEvents(w.at(1), history.GetEvents()), result, nil
	}
	if got := s.hostOutcome(w, result); got != "" {
		return got, result, nil
	}
	return s.outcome(result), result, nil
}

func (s *Script) job(w words) string {
	switch {
	case w.has("all"):
		return ""
	case w.has("job"):
		return s.Title + "/" + w.options["job"]
	}
	return s.Title
}

// shortName undoes job.
func (s *Script) shortName(job string) string {
	if job == s.Title {
		return "main"
	}
	return strings.TrimPrefix(job, s.Title+"/")
}

func (s *Script) epoch(w words) uint64 {
	if w.has("by") {
		return s.epochs[w.options["by"]]
	}
	return s.epochs[s.current[s.job(w)]]
}

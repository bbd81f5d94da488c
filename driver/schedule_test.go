package driver_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/driver"
)

// schedule is one replay of a script.
type schedule struct {
	t       *testing.T
	cluster *client.Client
	site    site
	steps   []int
	held    []bool
	jobs    map[string]*scriptJob
	drivers map[string]*scriptDriver
	// files is the output after the last command.
	files, noted map[string]string
}

func newSchedule(t *testing.T, c *client.Client, site site, steps []int) *schedule {
	return &schedule{t: t, cluster: c, site: site, steps: steps, jobs: map[string]*scriptJob{}, drivers: map[string]*scriptDriver{}}
}

// play tells, for each start, whether its driver was held.
func (s *schedule) play(commands [][]string) []bool {
	var story []string
	defer func() {
		if s.t.Failed() {
			s.t.Log("\n" + strings.Join(story, "\n"))
		}
	}()
	for _, words := range commands {
		story = append(story, strings.Join(words, " "))
		if remark := s.do(words[0], words[1:]); remark != nil {
			story[len(story)-1] += fmt.Sprint("  # ", remark)
		}
		if !slices.Contains([]string{"job", "kill", "lose", "expect", "note", "unchanged"}, words[0]) {
			s.files = s.site.files()
			s.checkWhole()
		}
	}
	s.site.checkClean()
	return s.held
}

func (s *schedule) do(command string, args []string) (remark any) {
	switch command {
	case "job":
		job := &scriptJob{name: args[0], id: args[0] + "-" + rand.Text(), files: args[2:], winners: map[string]string{}}
		if s.jobs[job.name] = job; args[1] == "repeat" {
			job.repeats = s.jobs[args[2]]
			job.files = job.repeats.files
		}
	case "run":
		require.NoError(s.t, s.start(s.jobs[args[0]], -1).wait())
	case "try":
		return s.checkClear(s.start(s.jobs[args[0]], -1).wait())
	case "start":
		d := s.start(s.jobs[args[1]], s.steps[len(s.held)])
		s.drivers[args[0]] = d
		select {
		case <-d.held:
			d.inFlight.Wait()
			s.held = append(s.held, true)
			return "held " + d.at
		case <-d.ended:
			s.held = append(s.held, false)
			return s.checkClear(d.err)
		}
	case "kill":
		s.drivers[args[0]].kill()
	case "wake":
		s.drivers[args[0]].open()
		return s.checkClear(s.drivers[args[0]].wait())
	case "lose":
		s.site.lose(s.jobs[args[0]], args[1])
	case "expect":
		require.True(s.t, slices.ContainsFunc(args, s.isOutcome), "the output is %q", s.files)
	case "note":
		s.noted = s.files
	case "unchanged":
		require.Equal(s.t, s.noted, s.files)
	default:
		s.t.Fatalf("there is no command %q", command)
	}
	return nil
}

// checkClear allows only the errors that tell a user what happened.
func (s *schedule) checkClear(err error) error {
	for _, clear := range []error{nil, driver.ErrFenced, driver.ErrOccupied, driver.ErrOutputMissing} {
		if errors.Is(err, clear) {
			return err
		}
	}
	s.t.Errorf("an unclear error: %v", err)
	return err
}

func (s *schedule) isOutcome(outcome string) bool {
	data := maps.Clone(s.files)
	delete(data, driver.SuccessFile)
	if marked := len(data) < len(s.files); outcome == "unmarked" || !marked {
		return outcome == "unmarked" && !marked
	}
	job := s.jobs[outcome]
	return len(data) == len(job.files) && maps.Equal(data, job.won())
}

func (s *schedule) checkWhole() {
	if !s.isOutcome("unmarked") {
		require.True(s.t, slices.ContainsFunc(slices.Collect(maps.Keys(s.jobs)), s.isOutcome), "_SUCCESS is over %q", s.files)
		checkListing(s.t, s.files)
	}
}
